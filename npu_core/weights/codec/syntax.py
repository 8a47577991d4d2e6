"""The syntax of a standard Ethos-U weight stream, shared by its encoder and its decoder.

A stream is a run of slices, read from the least significant bit of each byte. A slice is a header and up to 32,768
Golomb-Rice codes. Each code is an index: the first few name entries of a palette, and the others count up through the
folded weights. A slice may also count the zeros after each weight instead of coding them one by one.

Codes come in chunks. A chunk has twelve slots for the quotients of weights and twelve (or eight) for those of zero
runs, followed by the remainders of the codes that ended in the chunk before it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.support.errors import InputError

MAX_WEIGHT = 255  # Eight bits of magnitude and a sign.
INDICES = 512
MAX_PALETTE = 32
MAX_DIRECT_OFFSET = 31
MAX_SLICE = 1 << 15
MAX_WEIGHT_SHIFT = 5
MAX_RUN_SHIFT = 3
MAX_QUOTIENT = 31

SLOTS = 12
NARROW_SLOTS = 8  # With wide remainders, a chunk holds fewer codes.
MAX_LEAD = 8  # Weights wait while they are this many codes ahead of their zero runs.

# Values of the header's two shift fields that are not shifts.
NO_RUNS = 6
END_OF_STREAM = 7
FIXED_WIDTH = 7

HEADER_FIELDS = (3, 15, 3, 1, 1)  # run shift, length - 1, weight shift, truncated quotients, new palette
PALETTE_FIELDS = (5, 5, 3)  # direct offset, entries - 1 (0 for none), bits per entry - 2
ALIGNMENT_BYTES = 16


class StreamError(InputError):
    """An encoded weight or scale stream is damaged, or does not belong to the operation that reads it."""


def fold(weights: NDArray[np.integer[Any]]) -> NDArray[np.int16]:
    """Sign and magnitude, with the sign in the lowest bit: 0, 1, -1, 2, -2 become 0, 2, 3, 4, 5."""
    values = weights.astype(np.int16, copy=False)
    return (np.abs(values) << 1) | (values < 0)


def unfold(folded: NDArray[np.integer[Any]]) -> NDArray[np.int16]:
    values = folded.astype(np.int16, copy=False)
    return np.where(values & 1, -(values >> 1), values >> 1)


def weight_slots(shift: int) -> int:
    return NARROW_SLOTS if shift > MAX_WEIGHT_SHIFT else SLOTS


def run_slots(shift: int) -> int:
    return NARROW_SLOTS if shift == MAX_RUN_SHIFT else SLOTS


def fixed_width(palette_entries: int, entry_bits: int) -> int:
    """Bits per index in a slice without quotients."""
    return (palette_entries - 1).bit_length() if palette_entries else entry_bits


def checked_weights(weights: NDArray[Any]) -> NDArray[np.int16]:
    """The weights as int16, if the NPU can hold them."""
    if not np.issubdtype(weights.dtype, np.integer):
        raise InputError(f"Weights must be integers, not {weights.dtype}. Quantise them first.")
    low, high = int(weights.min(initial=0)), int(weights.max(initial=0))
    if low < -MAX_WEIGHT or high > MAX_WEIGHT:
        raise InputError(f"Weights run from {low} to {high}, but the NPU holds only -{MAX_WEIGHT} to {MAX_WEIGHT}.")
    return weights.astype(np.int16, copy=False)
