"""MACs, bytes moved and an estimate of cycles, from a compiled file's command streams alone."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npu_core.estimate.stream.memory import memory_of
from npu_core.estimate.stream.timeline import replay
from npu_core.estimate.stream.work import compute_accesses, count_macs, transfer_accesses
from npu_core.hardware.decode import decode
from npu_core.hardware.operations import Branch, Compute, Dma, Program
from npu_core.support.errors import InputError
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel


@dataclass(frozen=True)
class StreamEstimate:
    """The work, traffic and cycles of the NPU alone, in one inference."""

    macs: int
    output_values: int
    """All that is computed, intermediate results and recomputed halos included."""
    operations: int
    """Computations and transfers."""
    read_bytes: Mapping[str, int]
    """By the target's name for the memory, counting a byte each time that it is fetched."""
    written_bytes: Mapping[str, int]
    estimated_cycles: int
    """With the cautious assumptions of Arm's compiler about traffic. This is the figure to set beside Vela's."""
    counted_cycles: int
    """An estimate too, but from only the traffic that is counted here. A gain with a physical cause shows in it."""
    has_branches: bool
    """Each operation was counted once, so if one is in a loop, the figures are too low."""


def estimate_streams(compiled: CompiledModel, target: Target) -> StreamEstimate:
    """The counts of a compiled file, if each Ethos-U operator runs once in the target's memory mode."""
    return estimate_programs([decode(call.payload) for call in compiled.calls], target)


def count_cycles(compiled: CompiledModel, target: Target) -> int:
    """`StreamEstimate.counted_cycles` alone, which takes under half as long as all the figures."""
    return math.ceil(sum(replay(decode(call.payload), target, cautious=False) for call in compiled.calls))


def estimate_programs(programs: Sequence[Program], target: Target) -> StreamEstimate:
    macs = values = operations = 0
    moved: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for program in programs:
        if program.config.name != target.npu.name:
            raise InputError(
                f"The model was compiled for {program.config.name}, but the target has {target.npu.name}. "
                "Choose a target with that NPU."
            )
        for operation in program.operations:
            if isinstance(operation, Compute):
                macs, values = macs + count_macs(operation), values + operation.shape.elements
                accesses = compute_accesses(program.config, operation)
            elif isinstance(operation, Dma):
                accesses = transfer_accesses(operation)
            else:
                continue
            operations += 1
            for access in accesses:
                moved[access.is_write][memory_of(target, access.region)] += access.size_bytes
    return StreamEstimate(
        macs,
        values,
        operations,
        read_bytes=dict(moved[False]),
        written_bytes=dict(moved[True]),
        estimated_cycles=math.ceil(sum(replay(program, target, cautious=True) for program in programs)),
        counted_cycles=math.ceil(sum(replay(program, target, cautious=False) for program in programs)),
        has_branches=any(isinstance(operation, Branch) for program in programs for operation in program.operations),
    )
