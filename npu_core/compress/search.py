"""The search for smaller weights: the most gain, or just enough to fit, for the accuracy that can be spared."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from npu_core.accuracy import Accuracy
from npu_core.compress.accuracy_bound import Ladder
from npu_core.compress.compressor import FINE_TUNING, Compressor, Effort, Version
from npu_core.compress.float_model.network import Twin
from npu_core.compress.plan.allocate import Costs
from npu_core.data import Dataset
from npu_core.estimate import Candidate, Figures, Goal, Judge
from npu_core.graph import read_model
from npu_core.schedule.search import search as schedule
from npu_core.support.threads import serial_algebra
from npu_core.target import Target
from npu_core.vela import VelaOptions

logger = logging.getLogger(__name__)

Mode = Literal["fit", "max"]

_AIM_INSIDE = 0.97  # forecasts err, and a near miss costs a whole rung
_BUDGET_WEIGHT = 4.0  # a budget that is missed matters more than the objective
_LARGE_WORK = 3e8
_RETRIES, _BOLDER = 4, 5.0


@dataclass(frozen=True, eq=False)
class Point:
    model: bytes = field(repr=False)
    figures: Figures
    accuracy: Accuracy
    likely_worst_drop_points: float
    """The measured drop with a margin for other samples."""
    accepted: bool
    """Whether that is within what was allowed. The model as it was given always is."""
    fits: bool
    methods: tuple[str, ...]


@dataclass(frozen=True)
class Compressed:
    frontier: tuple[Point, ...]
    """Every point that was judged, from the model as it was given to the boldest."""
    goal: Goal
    mode: Mode
    allowed_drop_points: float

    @property
    def chosen(self) -> Point:
        """The best accepted point, or for "fit" the mildest that fits; if none meets the budgets, the nearest."""
        accepted = [point for point in self.frontier if point.accepted]
        best = min(accepted, key=lambda point: self.goal.rank(point.figures))
        return next((point for point in accepted if point.fits and self.mode == "fit"), best)

    @property
    def model(self) -> bytes:
        return self.chosen.model

    @property
    def methods(self) -> tuple[str, ...]:
        return self.chosen.methods

    @property
    def fine_tuned(self) -> bool:
        """Whether fine-tuning went into the chosen model."""
        return FINE_TUNING in self.methods

    @property
    def shortfall(self) -> str | None:
        """If the budgets are missed, what meeting them would cost in accuracy."""
        if self.chosen.fits or len(self.frontier) == 1:
            return None
        allowed = f"{self.allowed_drop_points:.2f} are allowed"
        fitting = next((point for point in self.frontier if point.fits), None)
        if fitting is None:
            nearest = min(self.frontier, key=lambda point: self.goal.rank(point.figures))
            return (
                f"No candidate meets the budgets. The nearest is {self.goal.excess(nearest.figures):.0%} over them "
                f"and loses {nearest.accuracy.drop:.2f} points of accuracy; {allowed}."
            )
        cost = (
            f"Meeting the budgets would cost {fitting.accuracy.drop:.2f} points of accuracy, or "
            f"{fitting.likely_worst_drop_points:.2f} with the margin for other samples; {allowed}."
        )
        is_luck = fitting.likely_worst_drop_points <= self.allowed_drop_points
        return cost + " A milder candidate lost more than that, so this one is not trusted." * is_luck

    def stepped_back(self, accuracy: Accuracy) -> Compressed:
        """For when the chosen model, once it is compiled, turns out to have this accuracy and to lose too much."""
        place = self.frontier.index(self.chosen)
        failed = replace(self.chosen, accuracy=accuracy, likely_worst_drop_points=accuracy.drop)
        refused = (replace(point, accepted=False) for point in (failed, *self.frontier[place + 1 :]))
        return replace(self, frontier=(*self.frontier[:place], *refused))


def compress(
    model: bytes,
    judge: Judge,
    goal: Goal,
    calibration: Dataset,
    evaluate: Callable[[bytes], Accuracy],
    *,
    mode: Mode,
    allowed_drop_points: float,
    fine_tune: bool,
    build: Callable[[bytes], Candidate] | None = None,
) -> Compressed:
    """Candidates come from `calibration` alone. `evaluate` judges them from mildest to boldest, until one fails.

    `build` compiles a candidate for its figures; by default, after a quick search for a schedule.
    """
    build = build or (lambda candidate: schedule(candidate, judge, goal, effort="quick").chosen)
    best, accuracy = build(model), evaluate(model)
    start = Point(model, best.figures, accuracy, accuracy.drop, True, goal.fits(best.figures), ())
    twin = Twin(read_model(model))
    is_wanted = any(_worth(goal, start.figures, judge.target, mode)) and start.figures.npu_calls
    if not (is_wanted and twin.layers and allowed_drop_points > max(accuracy.drop, 0)):
        return Compressed((start,), goal, mode, allowed_drop_points)
    limits = goal.limits
    timed = (mode == "max" and goal.minimise == "cycles") or (limits.cycles, limits.latency_ms) != (None, None)
    options = VelaOptions() if limits.sram_bytes is None else best.build.options
    with serial_algebra():
        effort = Effort.of(twin, len(calibration), fine_tune=fine_tune)
        compressor = Compressor(twin, judge, options, calibration, effort, timed=timed)
        ladder = Ladder(allowed_drop_points, accuracy, is_short=twin.work_per_sample > _LARGE_WORK)
        if accuracy.metric == "top1" and compressor.teacher.classifies:
            ladder = replace(ladder, points_per_nat=compressor.teacher.points_per_nat(), coached=compressor.coach())
        logger.debug("Distortions to try: %s", ", ".join(f"{rung:.4f}" for rung in ladder.distortions))
        climb = _Climb(compressor, ladder, judge.target, goal, build, evaluate, [start], compressor.untouched_costs)
        climb.run(mode)
    return Compressed(tuple(climb.points), goal, mode, allowed_drop_points)


@dataclass
class _Climb:
    compressor: Compressor
    ladder: Ladder
    target: Target
    goal: Goal
    build: Callable[[bytes], Candidate]
    evaluate: Callable[[bytes], Accuracy]
    points: list[Point]
    forecast: Costs
    """What the planner expected of the last point. Its next plans are read against that."""

    def run(self, mode: Mode) -> None:
        distortion = 0.0
        for distortion in self.ladder.distortions:
            point = self.step(distortion, mode)
            if not point.accepted or (point.fits and mode == "fit"):
                break
        # If the budgets are still missed, go on towards them, if only to say what they would cost.
        for _ in range(_RETRIES):
            figures = self.points[-1].figures
            if any(point.fits for point in self.points) or not any(_worth(self.goal, figures, self.target, "fit")):
                break
            self.step(distortion := distortion * _BOLDER, "fit")

    def step(self, distortion: float, mode: Mode) -> Point:
        last, target = self.points[-1], self.target
        shares = _needed_shares(self.goal, last.figures, target)

        def enough(costs: Costs) -> bool:
            triples = zip(costs, self.forecast, shares, strict=True)
            return mode == "fit" and all(new <= old * share * _AIM_INSIDE for new, old, share in triples if share < 1)

        worth = _worth(self.goal, last.figures, target, mode)
        worth = Costs(*(weight / max(cost, 1) for weight, cost in zip(worth, self.forecast, strict=True)))
        version = self.compressor.version(distortion, worth, enough)
        self.forecast = version.forecast
        if version.model != last.model and version.methods:
            self.points.append(self.judged(version))
        return self.points[-1]

    def judged(self, version: Version) -> Point:
        figures = self.build(version.model).figures
        accuracy = self.evaluate(version.model)
        worst = self.ladder.likely_worst(accuracy, version.distortion)
        accepted = self.points[-1].accepted and worst <= self.ladder.allowed_drop_points
        logger.info(
            "Candidate %d: %s bytes of flash, %s cycles, accuracy %+.2f points%s",
            *(len(self.points), f"{figures.flash_bytes:,}", f"{figures.cycles:,}", -accuracy.drop),
            "" if accepted else " (too bold)",
        )
        logger.debug("Its distortion is %.4f, and its drop with the margin %.2f points", version.distortion, worst)
        return Point(version.model, figures, accuracy, worst, accepted, self.goal.fits(figures), version.methods)


def _needed_shares(goal: Goal, figures: Figures, target: Target) -> Costs:
    """The share of each cost that the budgets leave room for; 1 or more where they are met."""
    shares = {name: limit / max(getattr(figures, name), 1e-9) for name, limit in goal.limits.given().items()}
    by_memory = {"Sram": shares.get("sram_bytes", 1), "Dram": shares.get("dram_bytes", 1)}
    return Costs(
        min(shares.get("flash_bytes", 1), by_memory.get(target.system.constants, 1)),
        min(shares.get("cycles", 1), shares.get("latency_ms", 1)),
        by_memory[target.system.arena],
    )


def _worth(goal: Goal, figures: Figures, target: Target, mode: Mode) -> Costs:
    """How much a gain of one per cent in each cost counts."""
    objective = {
        "flash": Costs(flash_bytes=1),
        "cycles": Costs(cycles=1),
        "sram": Costs(flash_bytes=target.system.constants == "Sram", sram_bytes=1),
    }[goal.minimise]
    pairs = zip(objective, _needed_shares(goal, figures, target), strict=True)
    return Costs(*(wanted * (mode == "max") + _BUDGET_WEIGHT * (share < 1) for wanted, share in pairs))
