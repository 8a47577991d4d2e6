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
    def costs(self) -> NDArray[np.int32]:
        """Bits by folded weight and weight code."""
        costs: NDArray[np.int32] = _COSTS[self.fixed_width].take(self.indices, axis=0)
        return costs


def choose_palette(counts: NDArray[np.intp]) -> Palette:
    """The commonest weights, if they make up half of all, for folded weights that occur this often."""
    used = counts.nonzero()[0]
    offset, largest = min(int(used[0]), syntax.MAX_DIRECT_OFFSET), int(used[-1])
    commonest = used[(counts[used] * INDICES + used).argsort()[::-1]]
    # Indices that follow the palette must still reach the largest weight.
    room = syntax.MAX_PALETTE if len(used) <= syntax.MAX_PALETTE else min(syntax.MAX_PALETTE, INDICES - 1 - largest)
    entries = commonest[:room]
    if room < 2 or counts[entries].sum() < counts.sum() // 2:
        entries = entries[:0]
    elif len(entries) == 1:
        entries = entries.repeat(2)  # A palette cannot have just one entry.
    indices = np.minimum(np.arange(len(entries) - offset, len(entries) - offset + INDICES), INDICES)
    indices[entries] = np.arange(len(entries))
    entry_bits = max((int(entries.max()) if len(entries) else largest).bit_length(), 2)
    return Palette(entries, entry_bits, offset, indices)
