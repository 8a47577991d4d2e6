"""Writes a standard weight stream.

The stream is cut into sections, each with one palette. For a section the encoder tries coding zeros as weights and as
runs, and finds the cheapest cut into slices by dynamic programming over the ways of coding a slice.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.weights.codec import syntax
from npu_core.weights.codec.palette import FIXED_CODE, SHIFTS, WEIGHT_CODES, Palette, choose_palette

_SECTION = 1 << 17
_FILLER_BITS = syntax.SLOTS // 2  # On average, half of a slice's last chunk goes unused.
_LEAST_ZEROS_FOR_RUNS = 0.1


@dataclass(frozen=True)
class _Section:
    values: NDArray[np.int16]  # folded
    runs: NDArray[np.int32]  # zeros before the first value and after each, or nothing
    palette: Palette
    last_slices: NDArray[np.int32]
    estimated_bits: int

    def slices(self, group: int) -> Iterator[tuple[int, int, int, int]]:
        """The start, stop, run shift and weight code of each slice."""
        cuts, stop = [], len(self.values)
        while stop:
            first, codes = self.last_slices[(stop - 1) // group].tolist()
            cuts.append((first * group, stop, codes))
            stop = first * group
        for start, stop, codes in reversed(cuts):
            for part in range(start, stop, syntax.MAX_SLICE):
                yield part, min(part + syntax.MAX_SLICE, stop), *divmod(codes, WEIGHT_CODES)


def _plan(values: NDArray[np.int16], runs: NDArray[np.int32], counts: NDArray[np.intp]) -> _Section:
    from npu_core.weights.codec import kernels

    palette, _ = choose_palette(counts)
    header_bits = sum(syntax.HEADER_FIELDS) + _FILLER_BITS * (2 if len(runs) else 1)
    best = np.empty((-(-len(values) // kernels.GROUP), 2), np.int32)
    work = np.empty((3, kernels.RUN_CODES * WEIGHT_CODES), np.int32)
    bits = kernels.cheapest_slices(values.view(np.uint16), runs[1:], palette.costs, header_bits, work, best)
    return _Section(values, runs, palette, best, bits + palette.bits + int(runs[:1].sum()) // 4)


def _plan_section(folded: NDArray[np.int16]) -> _Section:
    counts = np.bincount(folded, minlength=syntax.INDICES)
    plans = [_plan(folded, np.zeros(0, np.int32), counts)]
    if counts[0] >= _LEAST_ZEROS_FOR_RUNS * len(folded):
        # A slice needs a weight, so a section of nothing but zeros codes its first.
        places = np.flatnonzero(folded != 0) if counts[0] < len(folded) else np.zeros(1, np.intp)
        counts[0] -= len(folded) - len(places)
        runs = np.diff(np.concatenate(([-1], places, [len(folded)]), dtype=np.int32)) - 1
        plans.append(_plan(folded[places], runs, counts))
    return min(plans, key=lambda plan: plan.estimated_bits)


def _write(section: _Section, words: NDArray[np.int64], position: int) -> int:
    from npu_core.weights.codec import kernels

    palette, has_runs = section.palette, len(section.runs) > 0
    indices = palette.indices.astype(np.int16).take(section.values)
    for start, stop, run_shift, code in section.slices(kernels.GROUP):
        fixed = code == FIXED_CODE
        truncated, shift = (0, palette.fixed_width) if fixed else divmod(code, SHIFTS)
        header = (
            run_shift if has_runs else syntax.NO_RUNS,
            stop - start - 1,
            syntax.FIXED_WIDTH if fixed else shift,
            truncated,
            int(start == 0),
        )
        fields = list(zip(header, syntax.HEADER_FIELDS, strict=True))
        if start == 0:
            sizes = (palette.direct_offset, max(len(palette.entries) - 1, 0), palette.entry_bits - 2)
            fields += zip(sizes, syntax.PALETTE_FIELDS, strict=True)
            fields += [(entry, palette.entry_bits) for entry in palette.entries.tolist()]
        for value, bits in fields:
            position = kernels.put(words, position, value, bits)
        position = kernels.put_chunks(
            words, position, indices[start:stop], shift, syntax.weight_slots(shift), 0 if fixed else syntax.SLOTS, truncated,
            section.runs[start + (start > 0) : stop + 1], run_shift, syntax.run_slots(run_shift),
        )  # fmt: skip
    return position


def encode_stream(weights: NDArray[Any]) -> bytes:
    """A standard stream of weights that are already in the NPU's order. Its length is a multiple of 16."""
    folded = syntax.fold(syntax.checked_weights(np.asarray(weights)).ravel())
    # The plan is never dearer than 21 bits a weight, a shift of 5 throughout, but for headers and palettes.
    words = np.zeros(len(folded) + 64, np.int64)
    position = 0
    for start in range(0, len(folded), _SECTION):
        position = _write(_plan_section(folded[start : start + _SECTION]), words, position)
    # The end marker and all the filler after it are ones.
    size = -(-(position + syntax.HEADER_FIELDS[0]) // (8 * syntax.ALIGNMENT_BYTES)) * syntax.ALIGNMENT_BYTES
    stream = words[: size // 4].astype("<u4").view(np.uint8)
    stream[position // 8] |= 0xFF << position % 8 & 0xFF
    stream[position // 8 + 1 :] = 0xFF
    return stream.tobytes()
