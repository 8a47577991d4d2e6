"""Transfers and compute operations run side by side, so only waits keep one off the bytes of the other.

The simulator finishes each operation before it starts the next, which would hide a missing wait. This keeps the
operations that the hardware might still be running, and reports any that shares bytes with a new one.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from npu_core.hardware.operations import Wait
from npu_core.simulate.errors import Fault
from npu_core.simulate.memory import Extent
from npu_core.target.npu import Npu

_OUTSTANDING_COMPUTES = 2


class Footprint(NamedTuple):
    """The bytes that an operation or a transfer reads and writes."""

    offset: int
    reads: Sequence[Extent]
    writes: Sequence[Extent]


class InFlight:
    """The operations and transfers that may still be running.

    A full queue stalls the stream until its oldest entry is done. A U85 chain is one entry.
    """

    def __init__(self, config: Npu) -> None:
        self._transfers: deque[Footprint] = deque(maxlen=config.outstanding_dmas)
        self._chains: deque[list[Footprint]] = deque(maxlen=_OUTSTANDING_COMPUTES)

    def wait(self, wait: Wait) -> None:
        queue = self._transfers if wait.for_dma else self._chains
        while len(queue) > wait.outstanding:
            queue.popleft()

    def start_transfer(self, footprint: Footprint) -> None:
        self._transfers.append(footprint)
        _check(footprint, list(self._transfers)[:-1], "transfer", "OP_DMA_WAIT")
        _check(footprint, (step for chain in self._chains for step in chain), "operation", "OP_KERNEL_WAIT")

    def start_compute(self, footprint: Footprint, continues_chain: bool) -> None:
        _check(footprint, self._transfers, "transfer", "OP_DMA_WAIT")
        if continues_chain and self._chains:
            self._chains[-1].append(footprint)
        else:
            self._chains.append([footprint])


def _check(new: Footprint, running: Iterable[Footprint], what: str, wait: str) -> None:
    for old in running:
        for verb, ours, their_verb, theirs in (
            ("reads", new.reads, "writing", old.writes),
            ("writes", new.writes, "reading", old.reads),
            ("writes", new.writes, "writing", old.writes),
        ):
            for extent in ours:
                if any(extent.overlaps(other) for other in theirs):
                    raise Fault(
                        f"it {verb} {extent}, which the {what} at offset {old.offset:#x} may still be "
                        f"{their_verb}: an {wait} is missing"
                    )
