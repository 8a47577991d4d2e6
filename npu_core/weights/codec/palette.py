"""Choosing which index stands for which weight, from how often each weight occurs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from npu_core.weights.codec import syntax
from npu_core.weights.codec.syntax import INDICES

SHIFTS = syntax.MAX_WEIGHT_SHIFT + 1
# Weight codes 0 to 5 are the shifts, 6 to 11 the same with truncated quotients, and 12 has no quotient at all.
FIXED_CODE = 2 * SHIFTS
WEIGHT_CODES = 16  # The others fill out a vector.
IMPOSSIBLE = 1 << 10  # bits: far dearer than starting a new slice


def _code_costs() -> NDArray[np.int32]:
    """Bits by fixed width, index and weight code. The last index stands for all that are out of range."""
    indices, shifts, widths = np.arange(INDICES + 1)[:, None], np.arange(SHIFTS), np.arange(10)[:, None]
    quotients = indices >> shifts
    costs = np.full((len(widths), INDICES + 1, WEIGHT_CODES), IMPOSSIBLE, np.int32)
    costs[..., :SHIFTS] = np.where(quotients <= syntax.MAX_QUOTIENT, quotients + 1 + shifts, IMPOSSIBLE)
    costs[..., SHIFTS:FIXED_CODE] = np.where(quotients <= 2, np.minimum(quotients + 1, 2) + shifts, IMPOSSIBLE)
    costs[..., FIXED_CODE] = np.where(indices.T >> widths == 0, widths, IMPOSSIBLE)
    costs[:, INDICES] = IMPOSSIBLE
    return costs


_COSTS = _code_costs()


@dataclass(frozen=True)
class Palette:
    entries: NDArray[np.intp]  # folded weights
    entry_bits: int
    direct_offset: int
    indices: NDArray[np.intp]  # for each folded weight

    @property
    def fixed_width(self) -> int:
        return syntax.fixed_width(len(self.entries), self.entry_bits)

    @property
    def bits(self) -> int:
        return sum(syntax.PALETTE_FIELDS) + len(self.entries) * self.entry_bits

    @property
    def costs(self) -> NDArray[np.int32]:
        """Bits by folded weight and weight code."""
        costs: NDArray[np.int32] = _COSTS[self.fixed_width].take(self.indices, axis=0)
        return costs


def _palette(commonest_first: NDArray[np.intp], size: int) -> Palette | None:
    entries, others = commonest_first[:size], commonest_first[size:]
    offset = int(others.min(initial=syntax.MAX_DIRECT_OFFSET))
    indices = np.arange(size - offset, size - offset + INDICES).clip(0, INDICES)
    indices[entries] = np.arange(size)
    if indices[others].max(initial=0) >= INDICES:
        return None
    largest = entries.max() if size else others.max() - offset
    return Palette(entries, max(int(largest).bit_length(), 2), offset, indices)


def choose_palette(counts: NDArray[np.intp]) -> tuple[Palette, int]:
    """The best palette for folded weights that occur this often, and the bits it would take as a single slice."""
    used = np.flatnonzero(counts)
    used = used[np.argsort(-counts[used], kind="stable")]
    if len(used) == 1:
        used = used.repeat(2) ^ [0, 1]  # A palette cannot have just one entry.
    largest = min(len(used), syntax.MAX_PALETTE)
    priced = []
    for size in {0, min(8, largest), largest}:
        if palette := _palette(used, size):
            costs = _COSTS[palette.fixed_width, palette.indices[used]]
            # A rare weight that a code cannot hold costs only a slice of its own.
            priced.append((palette, palette.bits + int((counts[used] @ np.minimum(costs, 64)).min())))
    return min(priced, key=lambda choice: (choice[1], len(choice[0].entries)))
