"""The search for smaller weights: the most gain, or just enough to fit, for the accuracy that can be spared."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from npu_core.compress.accuracy_bound import SequentialTest
from npu_core.compress.checkpoints import Checkpoint, ResumableCompressor
from npu_core.compress.compressor import Problem
from npu_core.compress.distortion_schedule import DistortionSchedule
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import DEFAULTS, CompressionParameters
from npu_core.compress.plan.allocate import ModelCosts, Objective
from npu_core.compress.progress import Phase, Progress
from npu_core.compress.result import Compressed, JudgedModel, Mode
from npu_core.compress.state import Version
from npu_core.data import Dataset
from npu_core.estimate import Candidate, Figures, Goal, Judge
from npu_core.graph import read_model
from npu_core.schedule.search import search as schedule
from npu_core.support.threads import serial_algebra
from npu_core.target import Target
from npu_core.tasks import Accuracy, Task
from npu_core.vela import VelaOptions

logger = logging.getLogger(__name__)

_RETRIES, _RETRY_FACTOR = 4, 5.0


@dataclass(frozen=True)
class Allowance:
    """How much accuracy may be lost, and how that is measured. No sample that measures it may be calibration data."""

    drop: float
    """In the metric's unit."""
    measure: Callable[[bytes], Accuracy]
    is_sound: Callable[[Accuracy], bool] = lambda _: True
    """A further condition, for damage that the metric could miss."""
    measure_shipped: Callable[[Compressed], Iterable[Accuracy]] = lambda _: ()
    """Any other figures by which the chosen model will be held to the drop, such as those of its compiled file."""
    measure_calibration: Callable[[bytes], Accuracy] | None = None
    """The same metric on the calibration data, if that has labels."""


def compress(
    model: bytes,
    judge: Judge,
    goal: Goal,
    calibration: Dataset,
    allowance: Allowance,
    *,
    mode: Mode,
    task: Task | None = None,
    parameters: CompressionParameters = DEFAULTS,
    build: Callable[[bytes], Candidate] | None = None,
    skip_rewrites: Collection[str] = (),
    checkpoint: Checkpoint | None = None,
) -> Compressed:
    """Make candidates from `calibration` alone, and judge them from the mildest on, until one fails.

    `build` compiles a candidate for its figures; by default, after a quick search for a schedule without
    `skip_rewrites`.
    """
    network = FloatModel(read_model(model))
    is_large = network.work_per_sample > parameters.large_work
    parameters = parameters.for_large_model() if is_large else parameters
    build = build or _quick_build(judge, goal, skip_rewrites, ranks_only=is_large and mode == "max")
    best, accuracy = build(model), allowance.measure(model)
    start = JudgedModel(model, best.figures, accuracy, accuracy.drop, True, goal.fits(best.figures), ())
    is_wanted = any(_objective_weights(goal, start.figures, judge.target, mode, parameters)) and start.figures.npu_calls
    if not (is_wanted and network.layers and allowance.drop > max(accuracy.drop, 0)):
        return Compressed((start,), goal, mode, allowance.drop)
    limits = goal.limits
    timed = (mode == "max" and goal.minimise == "cycles") or (limits.cycles, limits.latency_ms) != (None, None)
    options = VelaOptions() if limits.sram_bytes is None else best.build.options
    with serial_algebra():
        problem, progress = Problem(network, calibration, task, judge, options, timed, parameters), Progress()
        compressor = ResumableCompressor(problem, progress, checkpoint)
        levels = DistortionSchedule(allowance.drop, accuracy, compressor.state.outlook, parameters)
        if allowance.measure_calibration and levels.pilot_level:
            pilot = compressor.version(levels.pilot_level, None)
            before, after = map(allowance.measure_calibration, (model, pilot.model))
            logger.debug("A pilot of distortion %.3f drops %.2f ± %.2f", pilot.distortion, after.drop, after.drop_error)
            levels = levels.with_pilot(pilot.distortion, before, after)
        test = SequentialTest(allowance.drop, accuracy, parameters)
        sweep = _Sweep(compressor, levels, allowance, progress, judge.target, goal, build, [start], test)
        sweep.run(mode)
    return _confirmed(Compressed(tuple(sweep.points), goal, mode, allowance.drop), allowance, parameters)


def _quick_build(judge: Judge, goal: Goal, skip: Collection[str], *, ranks_only: bool) -> Callable[[bytes], Candidate]:
    """The default compiler of candidates. With `ranks_only`, stock Vela will do wherever it meets the budgets."""

    def build(model: bytes) -> Candidate:
        if ranks_only and goal.minimise != "sram" and goal.fits((stock := judge.stock(model, goal)[0]).figures):
            return stock
        return schedule(model, judge, goal, effort="quick", skip=skip).chosen

    return build


def _confirmed(found: Compressed, allowance: Allowance, parameters: CompressionParameters) -> Compressed:
    """Step back, to no compression if need be, until the chosen model passes as it will be shipped."""
    while found.methods:
        for shipped in allowance.measure_shipped(found):
            test = SequentialTest(allowance.drop, found.frontier[0].accuracy, parameters)
            accepted, worst = test.judge(shipped, found.chosen.forecast_loss, is_sound=allowance.is_sound(shipped))
            if not accepted:
                found = found.stepped_back(shipped, worst)
                break
        else:
            break
    return found


@dataclass
class _Sweep:
    """Makes and judges a candidate for each level of the schedule."""

    compressor: ResumableCompressor
    schedule: DistortionSchedule
    allowance: Allowance
    progress: Progress
    target: Target
    goal: Goal
    build: Callable[[bytes], Candidate]
    points: list[JudgedModel]
    test: SequentialTest
    made: int = 0

    def __post_init__(self) -> None:
        # The planner's costs are not the compiler's, so its plans are read against its forecast for a known build.
        self._reference = self.points[0].figures, self.compressor.state.untouched_costs

    def run(self, mode: Mode) -> None:
        levels, distortion, parameters = self.schedule.levels, 0.0, self.schedule.parameters
        logger.debug("Distortions to try: %s", ", ".join(f"{level:.4f}" for level in levels))
        for distortion in levels:
            point = self.step(distortion, mode)
            if self.test.has_failed or (point.accepted and point.fits and mode == "fit"):
                break
        # If the budgets are still missed, go on towards them, if only to say what they would cost.
        for _ in range(_RETRIES):
            missed = _objective_weights(self.goal, self.points[-1].figures, self.target, "fit", parameters)
            if any(point.fits for point in self.points) or not any(missed):
                break
            self.step(distortion := distortion * _RETRY_FACTOR, "fit")

    def step(self, distortion: float, mode: Mode) -> JudgedModel:
        self.made += 1
        self.progress.next_candidate(self.made, len(self.schedule.levels))
        version = self.compressor.version(distortion, self.objective(mode))
        if version.model != self.points[-1].model and version.methods:
            self.points.append(self.judged(version))
        point = self.points[-1]
        if mode == "max" or not point.fits:  # one that fits but was refused is tried again
            self._reference = point.figures, version.forecast
        return point

    def objective(self, mode: Mode) -> Objective:
        (figures, forecast), parameters = self._reference, self.schedule.parameters
        weights = _objective_weights(self.goal, figures, self.target, mode, parameters)
        shares = zip(forecast, _needed_shares(self.goal, figures, self.target), strict=True)
        enough = ModelCosts(
            *(cost * share * parameters.aim_inside if share < 1 else math.inf for cost, share in shares)
        )
        by_unit = ModelCosts(*(weight / max(cost, 1) for weight, cost in zip(weights, forecast, strict=True)))
        return Objective(by_unit, enough if mode == "fit" and min(enough) < math.inf else None)

    def judged(self, version: Version) -> JudgedModel:
        self.progress.enter(Phase.JUDGING)
        figures, accuracy = self.build(version.model).figures, self.allowance.measure(version.model)
        forecast = self.schedule.forecast_loss(version.distortion)
        accepted, bound = self.test.judge(accuracy, forecast, is_sound=self.allowance.is_sound(accuracy))
        logger.info(
            "Candidate %d: %s bytes of flash, %s cycles, a drop of %s%s",
            *(self.made, f"{figures.flash_bytes:,}", f"{figures.cycles:,}"),
            *(accuracy.measure.format_drop(accuracy.drop), "" if accepted else " (refused)"),
        )
        logger.debug(
            "Its distortion is %.4f; its drop ± %.2f, under %.2f", version.distortion, accuracy.drop_error, bound
        )
        fits = self.goal.fits(figures)
        return JudgedModel(version.model, figures, accuracy, bound, accepted, fits, version.methods, forecast)


def _needed_shares(goal: Goal, figures: Figures, target: Target) -> ModelCosts:
    """The share of each cost that the budgets leave room for; 1 or more where they are met."""
    shares = {name: limit / max(getattr(figures, name), 1e-9) for name, limit in goal.limits.given().items()}
    by_memory = {"Sram": shares.get("sram_bytes", 1), "Dram": shares.get("dram_bytes", 1)}
    return ModelCosts(
        min(shares.get("flash_bytes", 1), by_memory.get(target.system.constants, 1)),
        min(shares.get("cycles", 1), shares.get("latency_ms", 1)),
        by_memory[target.system.arena],
    )


def _objective_weights(
    goal: Goal, figures: Figures, target: Target, mode: Mode, parameters: CompressionParameters
) -> ModelCosts:
    """How much a gain of one per cent in each cost counts."""
    objective = {
        "flash": ModelCosts(flash_bytes=1),
        "cycles": ModelCosts(cycles=1),
        "sram": ModelCosts(flash_bytes=target.system.constants == "Sram", sram_bytes=1),
    }[goal.minimise]
    pairs = zip(objective, _needed_shares(goal, figures, target), strict=True)
    return ModelCosts(*(wanted * (mode == "max") + parameters.budget_weight * (share < 1) for wanted, share in pairs))
