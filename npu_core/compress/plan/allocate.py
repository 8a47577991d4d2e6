"""Shares out a given distortion among rounding and changes of shape, so that it buys the most.

At the best plan every choice trades distortion for cost at one rate. The planner finds the best plan for a rate,
and bisects the rate. Arrays have an entry for each operator.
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


class Costs(NamedTuple):
    flash_bytes: float = 0.0
    cycles: float = 0.0
    sram_bytes: float = 0.0


@dataclass(frozen=True)
class Shares:
    """How a change of shape scales each operator's costs."""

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
    change: object
    distortion: float
    shares: Shares


@dataclass(frozen=True)
class Ledger:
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

    def costs(self, shares: Shares) -> tuple[Array, Array, float]:
        """Flash and cycles by operator and price, and SRAM."""
        stream, compute = self.stream_bytes * shares.weights[:, None], (self.compute_cycles * shares.compute)[:, None]
        reading = stream * self.cycles_per_byte[:, None]
        waiting = np.maximum(reading * self.exposed[:, None], reading - compute * self.hidden[:, None])
        peak = float(np.linalg.norm(self.live_bytes * shares.live, _PEAK_POWER))
        return stream + (self.scale_bytes * shares.scales)[:, None], compute + waiting, peak


@dataclass(frozen=True)
class Plan:
    options: tuple[Option, ...]
    prices: Array
    rounding_distortion: float
    costs: Costs

    @property
    def shape_distortion(self) -> float:
        return sum(option.distortion for option in self.options)


def make_plan(
    ledger: Ledger, choices: Sequence[Sequence[Option]], worth: Costs, room: float, enough: Callable[[Costs], bool]
) -> Plan:
    """The cheapest plan within `room` of distortion, or the mildest whose costs are `enough`.

    At most one option of each choice is taken. `worth` weighs the three costs against each other.
    """

    def bisect(choose: Callable[[float], tuple[Option, ...]]) -> Plan:
        def plan(rate: float) -> Plan:
            return _priced(ledger, choose(rate), worth, rate)

        low, high = 1e-9, 1e4
        for _ in range(14):
            found = plan(middle := (low * high) ** 0.5)
            too_far = found.shape_distortion + found.rounding_distortion > room or enough(found.costs)
            low, high = (low, middle) if too_far else (middle, high)
        bolder = plan(high)
        return bolder if bolder.shape_distortion + bolder.rounding_distortion <= room else plan(low)

    rates: dict[float, tuple[Option, ...]] = {}
    first = bisect(lambda rate: rates.setdefault(rate, _choose(ledger, choices, worth, rate)))
    # Changes of shape come in lumps. Rounding takes up the slack, which may also make room for the next lump.
    shapes = {tuple(map(id, o)): o for o in (first.options, *rates.values()) if sum(x.distortion for x in o) <= room}
    plans = [bisect(lambda _, options=options: options) for options in shapes.values()]  # type: ignore[misc]
    sufficient = [plan for plan in plans if enough(plan.costs)]
    if sufficient:
        return min(sufficient, key=lambda plan: plan.shape_distortion + plan.rounding_distortion)
    return min(plans or [first], key=lambda plan: float(np.dot(worth, plan.costs)))


def _combined(options: Sequence[Option], count: int) -> Shares:
    shares = Shares.whole(count)
    for option in options:
        shares *= option.shares
    return shares


def _totals(ledger: Ledger, shares: Shares, worth: Costs, rate: float) -> tuple[Array, float]:
    flash, cycles, sram = ledger.costs(shares)
    table = ledger.distortions * shares.weights[:, None] + rate * (worth.flash_bytes * flash + worth.cycles * cycles)
    return table, rate * worth.sram_bytes * sram


def _choose(ledger: Ledger, choices: Sequence[Sequence[Option]], worth: Costs, rate: float) -> tuple[Option, ...]:
    count = len(ledger.compute_cycles)
    taken: dict[int, Option] = {}

    def total(shares: Shares, distortion: float) -> float:
        table, rest = _totals(ledger, shares, worth, rate)
        return float(table.min(axis=1).sum()) + rest + distortion

    for _ in range(2):
        for index, options in enumerate(choices):
            taken.pop(index, None)
            others = _combined(list(taken.values()), count)
            totals = [total(others * option.shares, option.distortion) for option in options]
            if min(totals, default=np.inf) < total(others, 0):
                taken[index] = options[int(np.argmin(totals))]
    return tuple(taken[index] for index in sorted(taken))


def _priced(ledger: Ledger, options: tuple[Option, ...], worth: Costs, rate: float) -> Plan:
    shares = _combined(options, len(ledger.compute_cycles))
    best = _totals(ledger, shares, worth, rate)[0].argmin(axis=1)
    flash, cycles, sram = ledger.costs(shares)
    picked = np.arange(len(best)), best
    costs = Costs(float(flash[picked].sum()) + ledger.other_bytes, float(cycles[picked].sum()), sram)
    return Plan(options, PRICES[best], float(ledger.distortions[picked] @ shares.weights), costs)
