"""What one run of Vela gives."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_core.vela.options import VelaOptions

_REFUSAL = re.compile(r"Warning \(supported operators\) operator: [^\n]*?, ofm: '(.*?)'\n(.*?)(?=\n\n|\Z)", re.DOTALL)


@dataclass(frozen=True)
class ScheduledOperation:
    """One operation of Vela's schedule. An operator of the model may become several, or none."""

    operator_index: int | None
    """Of the operator that it came from, in the model that Vela was given."""
    kind: str
    """Vela's name for it."""
    output: str
    cycles: int
    compute_cycles: int
    """The rest of `cycles` is spent waiting for memory."""
    macs: int
    sram_bytes: int
    time: int
    cascade: int
    weight_bytes: int
    scale_bytes: int
    input_layout: str
    output_layout: str
    unstalled_cycles: int = 0
    """What it would take if its weights were already in SRAM."""

    @property
    def on_cpu(self) -> bool:
        """Whether Vela left it to the CPU."""
        return self.kind == "Passthrough"


@dataclass(frozen=True)
class Allocation:
    """Where a tensor lives, and between which values of `ScheduledOperation.time`."""

    name: str
    memory: str
    layout: str
    first_time: int
    last_time: int
    address: int
    size_bytes: int

    @property
    def is_weight_buffer(self) -> bool:
        """Whether it is SRAM that weights are fetched into ahead of their use."""
        return self.name.startswith("WB_")


@dataclass(frozen=True)
class Build:
    """A model, what Vela compiled it to, and Vela's own figures for that."""

    model: bytes = field(repr=False)
    compiled: bytes = field(repr=False)
    options: VelaOptions
    cycles: int
    """Vela's estimate, which leaves out the CPU's operators."""
    compute_cycles: int
    macs: int
    constant_bytes: int
    encoded_weight_bytes: int
    peak_bytes: Mapping[str, int]
    """By memory, constants included."""
    steps: tuple[ScheduledOperation, ...] = field(default=(), repr=False)
    allocations: tuple[Allocation, ...] = field(default=(), repr=False)
    refusals: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Why an operator is left on the CPU, by the name of its output."""


def refusals_in(log: str) -> dict[str, str]:
    return {
        name: " ".join(text.removeprefix("Reason: ").replace("\n", ". ").split())
        for name, text in _REFUSAL.findall(log)
    }


def build_from_reply(model: bytes, options: VelaOptions, reply: Sequence[Any], log: str) -> Build:
    compiled, (cycles, compute_cycles, macs, constant_bytes, weight_bytes), peaks, tables = reply
    sources = {key: int(index) for key, index in tables["source"] if int(index) >= 0}
    details = {key: rest for key, *rest in tables["perf_debug"]}
    steps = []
    for key, source, kind, output, *figures in tables["perf"]:
        *more, input_layout, output_layout = details[key]
        total, compute, step_macs, sram, sram_cycles = (int(text or 0) for text in figures)
        time, cascade, weights, scales, run_cycles = (int(text or 0) for text in more)
        steps.append(
            ScheduledOperation(
                sources.get(source),
                kind,
                output,
                total,
                compute,
                step_macs,
                sram,
                time,
                cascade,
                weights,
                scales,
                input_layout,
                output_layout,
                min(max(run_cycles, sram_cycles), total) if weights else total,
            )
        )
    allocations = tuple(
        Allocation(name, memory, layout, int(first), int(last), int(address, 16), int(size, 16))
        for name, memory, layout, first, last, address, size in tables["tensors"]
    )
    return Build(
        model,
        compiled,
        options,
        cycles,
        compute_cycles,
        macs,
        constant_bytes,
        weight_bytes,
        peaks,
        tuple(steps),
        allocations,
        refusals_in(log),
    )
