"""Reads a standard weight stream.

Only finding the chunks is sequential, at one step of Python per dozen weights. numpy then expands all of them at
once. So verifying a build, which every run does, needs no compiled code and no time to compile it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from npu_core.weights.codec import syntax
from npu_core.weights.codec.syntax import SLOTS, StreamError

_HALF = SLOTS // 2
_SLOT_MASK = (1 << SLOTS) - 1
# By a chunk's first bits: the length of its first and second bits together, and a mask for them.
_CHUNK_SIZES = [(bits := SLOTS + first.bit_count(), (1 << bits) - 1) for first in range(1 << SLOTS)]
_UNFOLDED = syntax.unfold(np.arange(syntax.INDICES))


@dataclass
class _Chunks:
    """Where the codes of one kind, weights or zero runs, lie in the stream."""

    slots: list[int] = field(default_factory=list)  # a bit per slot; for weights, the second bits above them
    counts: list[int] = field(default_factory=list)  # codes that end in each chunk
    remainders: list[int] = field(default_factory=list)  # bit position of each chunk's remainders
    slices: list[tuple[int, int, bool]] = field(default_factory=list)  # chunks so far, shift, truncated


@dataclass(frozen=True)
class _Slice:
    length: int
    meanings: NDArray[np.int16]  # the weight that each index stands for
    runs: int  # how many zero runs it codes


class _Scanner:
    def __init__(self, stream: bytes) -> None:
        self.end = 8 * len(stream)
        # The 32 bits from each byte on: one look-up gives any 25 bits.
        self.windows = np.ndarray(len(stream) + 1, "<u4", stream + bytes(4), strides=(1,)).astype(np.uint32)
        self._windows = self.windows.data
        self.position = 0
        self.weights = _Chunks()
        self.runs = _Chunks()
        self.slices: list[_Slice] = []

    def scan(self) -> None:
        meanings, width, had_runs = None, 0, False
        while self.end - self.position >= syntax.HEADER_FIELDS[0]:
            run_shift = self._read(syntax.HEADER_FIELDS[0])
            if run_shift == syntax.END_OF_STREAM:
                self.position += -self.position % 8
                meanings = None
                continue
            last, shift, truncated, new_palette = map(self._read, syntax.HEADER_FIELDS[1:])
            has_runs = run_shift != syntax.NO_RUNS
            fixed = shift == syntax.FIXED_WIDTH
            if (has_runs and run_shift > syntax.MAX_RUN_SHIFT) or (not fixed and shift > syntax.MAX_WEIGHT_SHIFT):
                raise StreamError(f"The weight stream has a reserved Golomb-Rice divisor near bit {self.position}.")
            if new_palette:
                meanings, width = self._read_palette()
            elif meanings is None or has_runs != had_runs:
                raise StreamError(f"The weight stream lacks a palette near bit {self.position}.")
            had_runs = has_runs
            # The first slice of a palette also counts the zeros before its first weight.
            runs = last + 1 + new_palette if has_runs else 0
            if runs or fixed:
                self._scan_slice(last + 1, width if fixed else shift, fixed, bool(truncated), runs, run_shift)
            else:
                self._scan_plain_slice(last + 1, shift, bool(truncated))
            self.slices.append(_Slice(last + 1, meanings, runs))
        if self.position > self.end:
            raise IndexError

    def _read(self, bits: int) -> int:
        value: int = self._windows[self.position >> 3] >> (self.position & 7) & ((1 << bits) - 1)
        self.position += bits
        return value

    def _read_palette(self) -> tuple[NDArray[np.int16], int]:
        offset, last, entry_bits = map(self._read, syntax.PALETTE_FIELDS)
        entries, entry_bits = last + 1 if last else 0, entry_bits + 2
        palette = _UNFOLDED[[self._read(entry_bits) for _ in range(entries)]]
        meanings = np.concatenate([palette, _UNFOLDED[offset:]])[: syntax.INDICES]
        return meanings, syntax.fixed_width(entries, entry_bits)

    def _scan_plain_slice(self, length: int, shift: int, truncated: bool) -> None:
        """`_scan_slice` for quotients without zero runs, which is nearly all of most models, in half the time."""
        windows, position, chunks = self._windows, self.position, self.weights
        slots, counts, remainders = chunks.slots, chunks.counts, chunks.remainders
        first_chunk, owed = len(remainders), 0
        while length > 0:
            word = windows[position >> 3] >> (position & 7)
            bits, mask = _CHUNK_SIZES[word & _SLOT_MASK]
            word &= mask
            position += bits
            remainders.append(position)
            position += owed * shift
            owed = SLOTS if truncated else SLOTS - (word >> SLOTS).bit_count()
            length -= owed
            slots.append(word)
            counts.append(owed)
        counts[-1] += length
        del remainders[first_chunk]
        remainders.append(position)
        self.position = position + counts[-1] * shift
        chunks.slices.append((len(slots), shift, truncated))

    def _scan_slice(self, length: int, shift: int, fixed: bool, truncated: bool, runs: int, run_shift: int) -> None:
        windows, position, weights, zeros = self._windows, self.position, self.weights, self.runs
        slots, run_slots = syntax.weight_slots(shift), syntax.run_slots(run_shift)
        run_mask, lead = (1 << run_slots) - 1, syntax.MAX_LEAD if runs else length
        first_bits = 0 if fixed else SLOTS
        first_mask = (1 << first_bits) - 1
        weights_done = runs_done = 0
        weights_owed = runs_owed = -1  # codes of the last chunk whose remainders are still to come
        while True:
            has_weights = weights_done < length and weights_done - runs_done < lead
            has_runs = runs_done < runs and runs_done <= weights_done
            new_weights = new_runs = -1
            if has_weights:
                first = windows[position >> 3] >> (position & 7) & first_mask
                position += first_bits
            if has_runs:
                unary = windows[position >> 3] >> (position & 7) & run_mask
                position += run_slots
                new_runs = min(run_slots - unary.bit_count(), runs - runs_done)
                runs_done += new_runs
                zeros.slots.append(unary)
                zeros.counts.append(new_runs)
            if has_weights:
                second_bits = first.bit_count()
                second = windows[position >> 3] >> (position & 7) & ((1 << second_bits) - 1)
                position += second_bits
                new_weights = slots if truncated else slots - second.bit_count()
                weights_done += new_weights
                if weights_done > length:
                    new_weights, weights_done = new_weights - (weights_done - length), length
                weights.slots.append(first | second << SLOTS)
                weights.counts.append(new_weights)
            if weights_owed >= 0:
                weights.remainders.append(position)
                position += weights_owed * shift
            if runs_owed >= 0:
                zeros.remainders.append(position)
                position += runs_owed * run_shift
            if not (has_weights or has_runs):
                break
            weights_owed, runs_owed = new_weights, new_runs
        self.position = position
        weights.slices.append((len(weights.slots), shift, truncated))
        if runs:
            zeros.slices.append((len(zeros.slots), run_shift, False))


def _half_chunks() -> NDArray[np.uint8]:
    """What six slots add to their quotients, by their second bits and their first. A set first bit takes a second."""
    first = np.arange(1 << _HALF)[:, None] >> np.arange(_HALF) & 1
    second = np.arange(1 << _HALF)[:, None, None] >> (first.cumsum(axis=1) - first) & first
    steps: NDArray[np.uint8] = (first + second).astype(np.uint8).reshape(-1, _HALF)
    return steps


_HALF_CHUNKS = _half_chunks()


def _steps(words: NDArray[np.int32]) -> NDArray[np.uint8]:
    mask = (1 << _HALF) - 1
    low, high, second = words & mask, words >> _HALF & mask, words >> SLOTS
    halves = [low | (second & mask) << _HALF, high | (second >> np.bitwise_count(low) & mask) << _HALF]
    return _HALF_CHUNKS.take(np.stack(halves, axis=1), axis=0).reshape(-1, SLOTS)


def _expand(chunks: _Chunks, windows: NDArray[np.uint32], slot_capacity: int) -> NDArray[np.int32]:
    """Every code of these chunks. A slot adds up to `slot_capacity` to a quotient, and ends it unless it is full."""
    if not chunks.slots:
        return np.zeros(0, np.int32)
    words, counts = np.array(chunks.slots, np.int32), np.array(chunks.counts, np.int32)
    stops, shifts, truncated = np.array(chunks.slices, np.int32).T
    lengths = np.diff(stops, prepend=0)
    shifts = shifts.repeat(lengths)

    steps = _steps(words)
    ends = steps < (slot_capacity + truncated).astype(np.uint8).repeat(lengths)[:, None]
    ends[
        shifts > (syntax.MAX_WEIGHT_SHIFT if slot_capacity > 1 else syntax.MAX_RUN_SHIFT - 1), syntax.NARROW_SLOTS :
    ] = 0
    # Whatever follows a slice's last code in its last chunk is filler.
    last = stops - 1
    real = ends[last].cumsum(axis=1) - ends[last] < counts[last, None]
    ends[last] &= real
    steps[last] *= real
    codes: NDArray[np.int32] = np.diff(steps.cumsum(dtype=np.int32).take(np.flatnonzero(ends)), prepend=np.int32(0))

    widths = shifts.repeat(counts)
    positions = np.arange(len(widths)) * widths
    positions += (np.array(chunks.remainders) - (counts.cumsum() - counts) * shifts).repeat(counts)
    remainders = windows.view(np.int32).take(positions >> 3)
    remainders >>= positions.astype(np.int32) & 7
    remainders &= ((1 << shifts) - 1).repeat(counts)
    codes <<= widths
    codes |= remainders
    return codes


def decode_stream(stream: bytes) -> NDArray[np.int16]:
    """The weights of one standard stream, in the order in which the NPU takes them, padding included."""
    scanner = _Scanner(bytes(stream))
    try:
        scanner.scan()
    except IndexError:
        raise StreamError(f"The weight stream of {len(stream)} bytes ends in the middle of a slice.") from None
    indices = _expand(scanner.weights, scanner.windows, slot_capacity=2)
    runs = _expand(scanner.runs, scanner.windows, slot_capacity=1)

    weights = np.zeros(len(indices) + int(runs.sum()), np.int16)
    index = run = position = 0
    for piece in scanner.slices:
        try:
            values = piece.meanings.take(indices[index : index + piece.length])
        except IndexError:
            raise StreamError("The weight stream holds a weight of more than nine bits.") from None
        index += piece.length
        if not piece.runs:
            weights[position : position + piece.length] = values
            position += piece.length
            continue
        if piece.runs > piece.length:
            position += runs[run]
        run += piece.runs
        strides = runs[run - piece.length : run] + 1
        stops = position + strides.cumsum()
        weights[stops - strides] = values
        position = stops[-1]
    return weights
