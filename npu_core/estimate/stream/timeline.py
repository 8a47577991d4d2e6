"""Replays a command stream against the clock.

The compute pipeline and the DMA engine each do one thing at a time. They overlap wherever the stream does not wait,
and they share each memory's bandwidth.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from npu_core.estimate.stream.memory import Memories
from npu_core.estimate.stream.units import mac_cycles, output_cycles
from npu_core.estimate.stream.work import Access, Channel, block_counts, compute_accesses, transfer_accesses
from npu_core.hardware.operations import Compute, Dma, FeatureMap, Program, Storage, Wait
from npu_core.target import Target

_OPERATIONS_IN_FLIGHT = 2
_BLOCKS_IN_FLIGHT = 4
_SCALE_BUFFER_BYTES = 256


class _Phases(NamedTuple):
    """Cycles until the first block is loaded, while blocks stream through, and until the last is written."""

    fill: float
    busy: float
    drain: float


class _Timeline:
    def __init__(self, program: Program, target: Target, cautious: bool) -> None:
        self._config, self._memories, self._cautious = program.config, Memories(target), cautious
        self._now = 0.0  # when the next command is read
        self._pipeline_free = self._engine_free = 0.0
        self._transfers: deque[float] = deque()  # when each one in flight ends
        self._operations: deque[float] = deque()
        self._layers: set[object] = set()
        self._last_input: FeatureMap | None = None

    def wait(self, for_dma: bool, outstanding: int) -> float:
        running = self._transfers if for_dma else self._operations
        while len(running) > outstanding:
            self._now = max(self._now, running.popleft())
        return self._now

    def transfer(self, transfer: Dma) -> None:
        now, accesses = self.wait(True, self._config.outstanding_dmas - 1), transfer_accesses(transfer)
        self._engine_free = self._memories.move(accesses, max(now, self._engine_free))
        self._transfers.append(self._engine_free + max(map(self._memories.latency, accesses), default=0))

    def compute(self, chain: Sequence[Compute]) -> None:
        """One operation, or on U85 a chain of them that pass blocks to each other on the chip."""
        now = self.wait(False, _OPERATIONS_IN_FLIGHT - 1)
        accesses = [access for link in chain for access in compute_accesses(self._config, link, self._cautious)]
        fill, busy, drain = self._phases(chain, accesses)
        start = max(now, self._pipeline_free, *([] if self._overlaps(chain[0]) else self._operations))
        moved = self._memories.move(accesses, start)
        self._pipeline_free = max(start + busy, moved)
        self._operations.append(max(start + fill + busy + drain, moved, *self._operations))

    def _overlaps(self, operation: Compute) -> bool:
        """Whether the operation starts to load while the one before it drains."""
        # Arm's compiler counts on that only between the depth slices of a layer, or the stripes of a convolution.
        ifm, ofm = operation.ifm, operation.ofm
        layer = (operation.mode, operation.weights, operation.scale, ifm.zero_point, ofm.zero_point, ofm.stride_y)
        continues = ifm == self._last_input or (operation.weights is not None and layer in self._layers)
        self._last_input = ifm
        self._layers.add(layer)
        return operation.block_dependency > 0 and (continues or not self._cautious)

    def _phases(self, chain: Sequence[Compute], accesses: Sequence[Access]) -> _Phases:
        first, memories = chain[0], self._memories
        macs, outputs = (sum(cycles(self._config, link) for link in chain) for cycles in (mac_cycles, output_cycles))
        fill = max((memories.block_cycles(a) for a in accesses if a.block_bytes and not a.is_write), default=0)
        drain = sum(memories.block_cycles(access) for access in accesses if access.is_write)
        if not macs:
            waiting = max(fill, drain) * first.shape.elements / first.block.elements
            busy = max(outputs, (outputs + waiting) / _BLOCKS_IN_FLIGHT)
            # Arm's compiler gives an elementwise operation no time to start or to finish.
            return _Phases(0, busy, 0) if self._cautious else _Phases(fill, busy, drain)
        counts = block_counts(first)
        if first.scales:
            # The output unit stalls for the memory's latency each time that it has used up its scales.
            refills = sum(span.length for span in first.scales) * counts.height * counts.width / _SCALE_BUFFER_BYTES
            outputs = max(outputs, refills * memories.latency(Access(first.scales[0].region, Channel.SCALES, 0)))
        # Only a few blocks are under way at once, so no stage can be much quicker than all of them together.
        waiting = abs(fill - drain) * counts.elements if counts.elements > 1 else 0
        quickest = (macs + outputs + waiting) / _BLOCKS_IN_FLIGHT
        lesser, greater = sorted((max(macs, quickest), max(outputs, quickest)))
        return _Phases(fill, greater, drain + lesser / counts.elements)


def replay(program: Program, target: Target, cautious: bool) -> float:
    """The cycles from the stream's first command until all its work is done."""
    timeline, chain = _Timeline(program, target, cautious), []
    for operation in program.operations:
        if isinstance(operation, Compute):
            chain.append(operation)
            if operation.ofm.storage is not Storage.CHAINED:
                timeline.compute(chain)
                chain = []
        elif isinstance(operation, Dma):
            timeline.transfer(operation)
        elif isinstance(operation, Wait):
            timeline.wait(operation.for_dma, operation.outstanding)
    if chain:
        timeline.compute(chain)
    return max(timeline.wait(True, 0), timeline.wait(False, 0))
