"""Writes a standard weight stream.

It is Vela's stream that ships, and this one is for knowing its size. So it settles the large choices as Vela does:
the length of a section, which has one palette, when to have a palette, and when to count zeros as runs. Searching
over those too would be about 5% smaller, and as far from the truth. Slices are cut by dynamic programming.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.support.integers import ceil_div
from npu_core.weights.codec import syntax
from npu_core.weights.codec.palette import FIXED_CODE, SHIFTS, WEIGHT_CODES, Palette, choose_palette

_SECTION = 1 << 17
# What a new slice must save. Its header and filler take about 40 bits, but Vela cuts greedily and misses small gains.
_SLICE_BITS = 220
_ZERO_DOMINANCE = 5


def _has_runs(folded: NDArray[np.int16], counts: NDArray[np.intp]) -> bool:
    """Whether zero is far commoner than any other weight, and half of the zeros have another beside them."""
    if counts[0] <= _ZERO_DOMINANCE * counts[1:].max():
        return False
    zeros = np.concatenate(([False], folded == 0, [False]))
    return bool(np.count_nonzero(zeros[1:-1] & (zeros[:-2] | zeros[2:])) >= counts[0] // 2)


def _slices(values: NDArray[np.int16], runs: NDArray[np.int32], palette: Palette) -> Iterator[tuple[int, ...]]:
    """The start, stop, run shift and weight code of each slice."""
    from npu_core.weights.codec import kernels

    best = np.empty((ceil_div(len(values), kernels.GROUP), 2), np.int32)
    work = np.empty((3, kernels.RUN_CODES * WEIGHT_CODES), np.int32)
    kernels.find_slices(values.view(np.uint16), runs[1:], palette.costs, _SLICE_BITS, work, best)
    cuts, stop = [], len(values)
    while stop:
        first, codes = best[(stop - 1) // kernels.GROUP].tolist()
        cuts.append((first * kernels.GROUP, stop, codes))
        stop = first * kernels.GROUP
    for start, stop, codes in reversed(cuts):
        for part in range(start, stop, syntax.MAX_SLICE):
            yield part, min(part + syntax.MAX_SLICE, stop), *divmod(codes, WEIGHT_CODES)


def _write_section(values: NDArray[np.int16], words: NDArray[np.int64], position: int) -> int:
    from npu_core.weights.codec import kernels

    counts, runs = np.bincount(values, minlength=syntax.INDICES), np.zeros(0, np.int32)
    if _has_runs(values, counts):
        # A slice needs a weight, so a section of nothing but zeros codes its first.
        places = np.flatnonzero(values != 0) if counts[0] < len(values) else np.zeros(1, np.intp)
        counts[0] -= len(values) - len(places)
        # The zeros before the first weight, and after each.
        edges = np.concatenate(([-1], places, [len(values)])).astype(np.int32)
        values, runs = values[places], edges[1:] - edges[:-1] - 1
    palette = choose_palette(counts)
    indices = palette.indices.astype(np.uint16).take(values)
    for start, stop, run_shift, code in _slices(values, runs, palette):
        fixed = code == FIXED_CODE
        truncated, shift = (0, palette.fixed_width) if fixed else divmod(code, SHIFTS)
        shifts = run_shift if len(runs) else syntax.NO_RUNS, syntax.FIXED_WIDTH if fixed else shift
        header = [shifts[0], stop - start - 1, shifts[1], truncated, int(start == 0)]
        widths = [*syntax.HEADER_FIELDS]
        if start == 0:
            entries = palette.entries.tolist()
            header += [palette.direct_offset, max(len(entries) - 1, 0), palette.entry_bits - 2, *entries]
            widths += [*syntax.PALETTE_FIELDS, *[palette.entry_bits] * len(entries)]
        position = kernels.put_slice(
            words, position, np.array([header, widths]),
            indices[start:stop], shift, syntax.weight_slots(shift), 0 if fixed else syntax.SLOTS, truncated,
            runs[start + (start > 0) : stop + 1], run_shift, syntax.run_slots(run_shift),
        )  # fmt: skip
    return position


def encode_stream(weights: NDArray[Any]) -> bytes:
    """A standard stream of weights that are already in the NPU's order. Its length is a multiple of 16."""
    folded = syntax.fold(syntax.checked_weights(np.asarray(weights)).ravel())
    # Room for 32 bits a weight. One slice with the largest shifts would take 25, and the cheapest cut takes no more.
    words = np.zeros(len(folded) + 64, np.int64)
    position = 0
    for start in range(0, len(folded), _SECTION):
        position = _write_section(folded[start : start + _SECTION], words, position)
    # The end marker and all the filler after it are ones.
    size = ceil_div(position + syntax.HEADER_FIELDS[0], 8 * syntax.ALIGNMENT_BYTES) * syntax.ALIGNMENT_BYTES
    stream = words[: size // 4].astype("<u4").view(np.uint8)
    stream[position // 8] |= 0xFF << position % 8 & 0xFF
    stream[position // 8 + 1 :] = 0xFF
    return stream.tobytes()
