"""Shares a distortion budget out among rounding and changes of shape, so that it buys the most.

In the best allocation every choice trades distortion for cost at one rate, the Lagrange multiplier. The planner finds
the best allocation for a multiplier, and bisects the multiplier. Arrays have an entry for each operator.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_core.graph import Array

PRICES = np.append(0, np.geomspace(1e-12, 1e-2, 161))
"""What a bit may be worth, in distortion. At zero, a layer is left as it is."""
_PEAK_POWER = 8  # a soft maximum, so that narrowing one of two equal peaks shows a gain


class ModelCosts(NamedTuple):
    """A number for each of the three things that compression saves."""

    flash_bytes: float = 0.0
    cycles: float = 0.0
    sram_bytes: float = 0.0


@dataclass(frozen=True)
class Objective:
    """What the planner minimises, and when it may stop early."""

    weights: ModelCosts
    """What a unit of each cost counts."""
    enough: ModelCosts | None = None
    """Costs at or below which nothing more is wanted."""

    def value(self, costs: ModelCosts) -> float:
        return float(np.dot(self.weights, costs))

    def is_met(self, costs: ModelCosts) -> bool:
        return self.enough is not None and all(cost <= most for cost, most in zip(costs, self.enough, strict=True))


@dataclass(frozen=True)
class Shares:
    """The factors by which a change of shape scales each operator's costs."""

    compute: Array
    weights: Array
    scales: Array
    live: Array

    @classmethod
    def whole(cls, count: int) -> Shares:
        return cls(*np.ones((4, count)))

    def __mul__(self, other: Shares) -> Shares:
        return Shares(*(mine * theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Option:
    """A change that the planner may choose, with what it loses and what it gains."""

    change: object
    distortion: float
    shares: Shares
    saved: ModelCosts = ModelCosts()  # noqa: RUF009 (a tuple)
    """A gain that does not depend on the other options."""


@dataclass(frozen=True)
class CostTable:
    """What the model costs in its present shape."""

    stream_bytes: Array
    """[operators, prices], as is `distortions`."""
    distortions: Array
    scale_bytes: Array
    other_bytes: float
    compute_cycles: Array
    cycles_per_byte: Array
    """To read weights."""
    exposed: Array
    """The share of that reading which is never hidden behind computing."""
    hidden: Array
    """The share of computing behind which the rest can hide."""
    live_bytes: Array
    growth: Array
    """[operators, prices]: infinite where a layer would take more bytes than it came with, else zero."""

    def costs(self, shares: Shares) -> tuple[Array, Array, float]:
        """Flash and cycles by operator and price, and SRAM."""
        stream, compute = self.stream_bytes * shares.weights[:, None], (self.compute_cycles * shares.compute)[:, None]
        reading = stream * self.cycles_per_byte[:, None]
        waiting = np.maximum(reading * self.exposed[:, None], reading - compute * self.hidden[:, None])
        peak = float(np.linalg.norm(self.live_bytes * shares.live, _PEAK_POWER))
        return stream + (self.scale_bytes * shares.scales)[:, None], compute + waiting, peak


@dataclass(frozen=True)
class Allocation:
    """The options to take and the price of a bit in each operator, with their forecast."""

    options: tuple[Option, ...]
    prices: Array
    rounding_distortion: float
    costs: ModelCosts

    @property
    def option_distortion(self) -> float:
        return sum(option.distortion for option in self.options)

    @property
    def distortion(self) -> float:
        return self.option_distortion + self.rounding_distortion


def allocate(
    table: CostTable, choices: Sequence[Sequence[Option]], objective: Objective, distortion_budget: float
) -> Allocation:
    """The cheapest allocation within the budget, or the mildest that meets the objective.

    At most one option of each choice is taken.
    """

    def bisect(choose: Callable[[float], tuple[Option, ...]]) -> Allocation:
        def at(multiplier: float) -> Allocation:
            return _priced(table, choose(multiplier), objective, multiplier)

        low, high = 1e-9, 1e4
        for _ in range(14):
            found = at(middle := (low * high) ** 0.5)
            too_far = found.distortion > distortion_budget or objective.is_met(found.costs)
            low, high = (low, middle) if too_far else (middle, high)
        stronger = at(high)
        return stronger if stronger.distortion <= distortion_budget else at(low)

    tried: dict[float, tuple[Option, ...]] = {}
    first = bisect(lambda multiplier: tried.setdefault(multiplier, _choose(table, choices, objective, multiplier)))
    # Changes of shape come in lumps. Rounding takes up the slack, which may also make room for the next lump.
    affordable = (o for o in (first.options, *tried.values()) if sum(x.distortion for x in o) <= distortion_budget)
    shapes = {tuple(map(id, options)): options for options in affordable}
    found = [bisect(lambda _, options=options: options) for options in shapes.values()]  # type: ignore[misc]
    sufficient = [allocation for allocation in found if objective.is_met(allocation.costs)]
    if sufficient:
        return min(sufficient, key=lambda allocation: allocation.distortion)
    return min(found or [first], key=lambda allocation: objective.value(allocation.costs))


def _combined(options: Sequence[Option], count: int) -> Shares:
    shares = Shares.whole(count)
    for option in options:
        shares *= option.shares
    return shares


def _lagrangian(table: CostTable, shares: Shares, weights: ModelCosts, multiplier: float) -> tuple[Array, float]:
    """Distortion plus weighted cost: by operator and price, and the part that is SRAM."""
    flash, cycles, sram = table.costs(shares)
    weighted = weights.flash_bytes * flash + weights.cycles * cycles
    by_price = table.distortions * shares.weights[:, None] + multiplier * weighted + table.growth
    return by_price, multiplier * weights.sram_bytes * sram


def _choose(
    table: CostTable, choices: Sequence[Sequence[Option]], objective: Objective, multiplier: float
) -> tuple[Option, ...]:
    """Coordinate descent over the choices."""
    count = len(table.compute_cycles)
    taken: dict[int, Option] = {}

    def total(shares: Shares) -> float:
        by_price, rest = _lagrangian(table, shares, objective.weights, multiplier)
        return float(by_price.min(axis=1).sum()) + rest

    for _ in range(2):
        for index, options in enumerate(choices):
            taken.pop(index, None)
            others = _combined(list(taken.values()), count)
            totals = [total(others * o.shares) + o.distortion - multiplier * objective.value(o.saved) for o in options]
            if min(totals, default=np.inf) < total(others):
                taken[index] = options[int(np.argmin(totals))]
    return tuple(taken[index] for index in sorted(taken))


def _priced(table: CostTable, options: tuple[Option, ...], objective: Objective, multiplier: float) -> Allocation:
    shares = _combined(options, len(table.compute_cycles))
    best = _lagrangian(table, shares, objective.weights, multiplier)[0].argmin(axis=1)
    flash, cycles, sram = table.costs(shares)
    picked = np.arange(len(best)), best
    totals = np.array([flash[picked].sum() + table.other_bytes, cycles[picked].sum(), sram])
    costs = ModelCosts(*(totals - np.sum([option.saved for option in options], axis=0)).tolist())
    return Allocation(options, PRICES[best], float(table.distortions[picked] @ shares.weights), costs)
