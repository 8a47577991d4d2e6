"""Shares one set of budgets among models that run one after another on one chip.

Their time, flash and CPU operators add up. Of a memory, each model holds some for good, and they take turns in the
rest. Choosing a build for each is a multiple-choice knapsack problem, which a beam search solves.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npu_core.estimate.goal import Goal, Limits

MEMORIES = ("sram_bytes", "dram_bytes")
TIMES = ("cycles", "latency_ms")
_BEAM_WIDTH = 2048


@dataclass(frozen=True)
class Demand:
    """What one build of one model takes of a chip."""

    figures: Mapping[str, float]
    """Of one inference, alone, by the names that `Limits` has."""
    lasting_bytes: Mapping[str, int]
    """The part of each memory that no other model can use."""
    runs: int = 1

    def turn_bytes(self, memory: str) -> float:
        return self.figures[memory] - self.lasting_bytes[memory]


def joint_figures(demands: Sequence[Demand]) -> dict[str, float]:
    totals = {
        name: sum(d.figures[name] * (d.runs if name in TIMES else 1) for d in demands) for name in demands[0].figures
    }
    for memory in MEMORIES:
        totals[memory] = max(d.turn_bytes(memory) for d in demands) + sum(d.lasting_bytes[memory] for d in demands)
    return totals


def excess(demands: Sequence[Demand], limits: Limits) -> float:
    """The sum of the shares by which the models together pass the limits."""
    totals = joint_figures(demands)
    return sum(max(totals[name] - limit, 0) / (limit or 1) for name, limit in limits.given().items())


def choose_builds(options: Sequence[Sequence[Demand]], goal: Goal) -> list[Demand]:
    """One of each model's builds: those that are best by the objective within the limits, or else the nearest."""
    objective = goal.minimise if goal.minimise == "cycles" else f"{goal.minimise}_bytes"

    def rank(chosen: list[Demand]) -> tuple[float, ...]:
        # The models that are still to come count with the least of each figure, so the rank is a lower bound.
        whole = [*chosen, *least[len(chosen) :]]
        totals = joint_figures(whole)
        return excess(whole, goal.limits), totals[objective], totals["cycles"], totals["sram_bytes"]

    least = [_least(builds) for builds in options]
    beam: list[list[Demand]] = [[]]
    for builds in options:
        beam = sorted(([*chosen, build] for chosen in beam for build in builds), key=rank)[:_BEAM_WIDTH]
    return beam[0]


def share_out(demands: Sequence[Demand], limits: Limits) -> list[Limits]:
    """Limits for each model alone, within which they meet `limits` together. Slack and excess go in proportion."""
    totals = joint_figures(demands)

    def share(demand: Demand, name: str, limit: float) -> float:
        if name in MEMORIES:
            return max(limit - sum(d.lasting_bytes[name] for d in demands) + demand.lasting_bytes[name], 0)
        amount = demand.figures[name] * limit / totals[name] if totals[name] else 0
        return amount if name == "latency_ms" else math.floor(amount)

    return [
        Limits(**{name: share(demand, name, limit) for name, limit in limits.given().items()})  # type: ignore[arg-type]
        for demand in demands
    ]


def _least(builds: Sequence[Demand]) -> Demand:
    lasting = {memory: min(build.lasting_bytes[memory] for build in builds) for memory in MEMORIES}
    figures = {name: min(build.figures[name] for build in builds) for name in builds[0].figures}
    figures |= {memory: lasting[memory] + min(build.turn_bytes(memory) for build in builds) for memory in MEMORIES}
    return Demand(figures, lasting, builds[0].runs)
