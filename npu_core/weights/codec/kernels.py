"""The encoder's two sequential loops. They allocate nothing, which keeps numba's first compilation short."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from npu_core.arithmetic.jit import compiled
from npu_core.weights.codec.palette import WEIGHT_CODES
from npu_core.weights.codec.syntax import MAX_LEAD

Array = NDArray[Any]

RUN_CODES = 4
GROUP = 8  # Slices start at multiples of this many codes.


@compiled
def find_slices(values: Array, runs: Array, costs: Array, header_bits: int, work: Array, best: Array) -> None:
    """Finds the cheapest way to cut the codes into slices. `costs[value]` has the bits of each weight code.

    `best[group]` receives the first group and the codes (run code * WEIGHT_CODES + weight code) of the last slice of
    the cheapest way to end at that group. `runs` is empty, or has the zeros after each value. `work` is 3 × 64.
    """
    sums, excess, firsts = work[0], work[1], work[2]
    run_codes = RUN_CODES if len(runs) else 1
    for state in range(len(excess)):
        excess[state], firsts[state] = header_bits, 0
    for group in range(len(best)):
        start, stop = group * GROUP, min(group * GROUP + GROUP, len(values))
        for code in range(WEIGHT_CODES):
            sums[code] = 0
        for place in range(start, stop):
            row = costs[values[place]]
            for code in range(WEIGHT_CODES):
                sums[code] += row[code]
        least = 1 << 62
        for shift in range(run_codes):
            run_bits = 0
            if len(runs):
                for place in range(start, stop):
                    run_bits += (runs[place] >> shift) + 1 + shift
            for code in range(WEIGHT_CODES):
                state = shift * WEIGHT_CODES + code
                excess[state] += sums[code] + run_bits
                least = min(least, excess[state] << 6 | state)
        best[group, 0], best[group, 1] = firsts[least & 63], least & 63
        # A state that has fallen a whole header behind does better to start a new slice.
        for state in range(run_codes * WEIGHT_CODES):
            behind = excess[state] - (least >> 6)
            firsts[state] = group + 1 if behind > header_bits else firsts[state]
            excess[state] = min(behind, header_bits)


@compiled
def put(words: Array, position: int, value: int, bits: int) -> int:
    """Writes up to 32 bits into zeroed int64 `words`, of which each holds 32. Returns the next position."""
    shifted = value << (position & 31)
    words[position >> 5] |= shifted & 0xFFFFFFFF
    words[(position >> 5) + 1] |= shifted >> 32
    return position + bits


@compiled
def put_slice(
    words: Array, position: int, header: Array, indices: Array, shift: int, slots: int, first_bits: int, truncated: int,
    runs: Array, run_shift: int, run_slots: int,
) -> int:  # fmt: skip
    """Writes the header (values, widths) and chunks. `first_bits` is 0 without quotients. Returns the position."""
    for field in range(header.shape[1]):
        position = put(words, position, header[0, field], header[1, field])
    weights_done = runs_done = weights_paid = runs_paid = 0  # codes whose quotients, and remainders, are written
    weight_part = run_part = 0  # how much of the current quotient earlier slots hold
    lead = MAX_LEAD if len(runs) else len(indices)
    while weights_paid < len(indices) or runs_paid < len(runs):
        has_weights = weights_done < len(indices) and weights_done - runs_done < lead
        has_runs = runs_done < len(runs) and runs_done <= weights_done
        weights_owed, runs_owed = weights_done, runs_done
        first = second = second_bits = unary = 0
        if has_weights:
            for slot in range(slots):
                if weights_done == len(indices):
                    break
                left = (indices[weights_done] >> shift) - weight_part
                first |= (left > 0) << slot
                second |= (left > 1) << second_bits
                second_bits += left > 0
                ends = (left < 2) | truncated
                weights_done += ends
                weight_part = (weight_part + 2) * (1 - ends)
            position = put(words, position, first, first_bits)
        if has_runs:
            for slot in range(run_slots):
                if runs_done == len(runs):
                    break
                more = runs[runs_done] >> run_shift > run_part
                unary |= more << slot
                runs_done += 1 - more
                run_part = (run_part + 1) * more
            position = put(words, position, unary, run_slots)
        position = put(words, position, second, second_bits)
        for place in range(weights_paid, weights_owed):
            position = put(words, position, indices[place] & (1 << shift) - 1, shift)
        for place in range(runs_paid, runs_owed):
            position = put(words, position, runs[place] & (1 << run_shift) - 1, run_shift)
        weights_paid, runs_paid = weights_owed, runs_owed
    return position
