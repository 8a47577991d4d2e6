"""The ways to run a segment that are worth having: none needs both more memory and more cycles than another."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import reduce
from operator import iadd

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.schedule.tiling.choices import FIRST, LAST, MIDDLE, Choice, Choices
from npu_core.schedule.tiling.footprint import Footprint
from npu_core.schedule.tiling.nodes import COLUMNS, ROWS
from npu_core.schedule.tiling.parameters import TilingParameters
from npu_core.support.pareto import pareto_indices

_STEPS_TO_JOIN_A_PART = 2


class Style(IntEnum):
    """A class of tilings within which the fast model's errors are alike."""

    UNTILED = 0
    TILED = 1
    CASCADED = 2


@dataclass(frozen=True)
class ParetoSet:
    """Ways to run segments that end at one node, as arrays with an entry for each."""

    first: Array
    """The segment's first node."""
    peak_bytes: Array
    """It counts the parts of the output only if the tiling is `nonuniform`."""
    cycles: Array
    steps: Array
    gap_bytes: Array
    styles: Array
    nonuniform: Array
    choices: Sequence[tuple[Choice, ...]]

    @classmethod
    def joined(cls, sets: Sequence["ParetoSet"]) -> "ParetoSet":
        arrays = {
            f.name: np.concatenate([getattr(s, f.name) for s in sets]) for f in fields(cls) if f.name != "choices"
        }
        return cls(**arrays, choices=reduce(iadd, (s.choices for s in sets), []))


def uniform_pareto_set(footprint: Footprint, choices: Choices, price: float, parameters: TilingParameters) -> ParetoSet:
    """The untiled segment, then its best tilings with equal tiles. `price` is that of a step, in cycles."""
    peaks, cycles, steps = footprint.peak_bytes.ravel(), footprint.cycles.ravel(), np.tile(footprint.steps, 2)
    tiled = np.tile(choices.tiled, 2)
    cost = np.where(tiled & (steps <= parameters.most_segment_steps), cycles + price * steps, np.inf)
    best = np.append(np.flatnonzero(~tiled), pareto_indices(peaks, cost))
    which = best % footprint.steps.size
    return ParetoSet(
        np.full(best.size, footprint.first),
        peaks[best],
        cycles[best],
        steps[best],
        footprint.gap_bytes[which],
        tiled[best] * (1 + choices.cascaded[which]),
        np.zeros(best.size, bool),
        [(choices.entries[index],) for index in which],
    )


def nonuniform_pareto_set(
    footprint: Footprint, choices: Choices, output: Tensor, price: float, parameters: TilingParameters
) -> ParetoSet:
    """Tilings whose tiles shrink as the finished parts of the output pile up, so that memory stays level."""
    families: dict[object, list[int]] = {}
    for index, (tiling, axis, _) in enumerate(choices.entries):
        if axis is not None and tiling.tile[axis] < choices.sizes[axis]:
            # The bands of one stream must agree on how they keep halos, but strips are independent.
            families.setdefault(replace(tiling, tile=()) if axis == ROWS else COLUMNS, []).append(index)
    count = parameters.nonuniform_memory_limits
    found = [path for family in families.values() for path in _paths(footprint, choices, family, output, price, count)]
    peaks, cycles, steps, gaps = (np.array([entry[field] for entry in found], float) for field in range(4))
    best = pareto_indices(peaks, np.where(steps <= parameters.most_segment_steps, cycles + price * steps, np.inf))
    sequences = [found[index][4] for index in best]
    styles = np.array([1 + any(choice.tiling.cascaded for choice in sequence) for sequence in sequences], int)
    first, flags = np.full(best.size, footprint.first), np.ones(best.size, bool)
    return ParetoSet(first, peaks[best], cycles[best], steps[best], gaps[best], styles, flags, sequences)


def _paths(
    footprint: Footprint, choices: Choices, family: list[int], output: Tensor, price: float, limit_count: int
) -> list[tuple[float, float, float, float, tuple[Choice, ...]]]:
    """The peak, cycles, steps, gaps and tiles of the shortest path along the axis, under each of many limits."""
    axis = choices.entries[family[0]].nonuniform_axis or ROWS
    size, which = choices.sizes[axis], np.tile(family, 2)
    peaks, cycles = footprint.peak_bytes[:, family].ravel(), footprint.cycles[:, family].ravel()
    steps, lengths = footprint.steps[which] + _STEPS_TO_JOIN_A_PART, choices.tile[axis, which]
    places = np.array([choices.entries[index].place for index in which])
    cycles = cycles + output.nbytes * lengths / size / 4
    cost = cycles + price * steps
    groups = (np.flatnonzero((lengths == n) & (places == p)) for n in np.unique(lengths) for p in np.unique(places))
    useful = np.concatenate([group[pareto_indices(peaks[group], cost[group])] for group in groups])
    limits = output.nbytes + np.geomspace(peaks.min() + 1, peaks[useful].max() + 1, limit_count)
    remaining = np.zeros((size + 1, limit_count))
    taken = np.zeros((size, limit_count), int)
    for done in range(size - 1, -1, -1):
        stops = np.minimum(done + lengths[useful], size)
        suits = places[useful] == (FIRST if done == 0 else np.where(stops == size, LAST, MIDDLE))
        offered, stops = useful[suits], stops[suits]
        fits = (peaks[offered] + output.nbytes * stops / size)[:, None] <= limits
        totals = np.where(fits, cost[offered, None] + remaining[stops], np.inf)
        remaining[done], taken[done] = totals.min(axis=0), offered[totals.argmin(axis=0)]
    found = []
    for column in np.flatnonzero(remaining[0] < np.append(np.inf, remaining[0, :-1])):
        done, peak, path = 0, 0.0, []
        while done < size:
            path.append(taken[done, column])
            done = min(done + lengths[path[-1]], size)
            peak = max(peak, peaks[path[-1]] + output.nbytes * done / size)
        gap, sequence = footprint.gap_bytes[which[path]].max(), tuple(choices.entries[i] for i in which[path])
        found.append((peak, cycles[path].sum(), steps[path].sum(), gap, sequence))
    return found
