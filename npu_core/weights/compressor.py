"""Makes ever bolder versions of a model, each to a given distortion, from calibration data alone.

Changes of shape and their fine-tuning accumulate in one twin with real weights. Each version is a rounded copy of it.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_core.data import Dataset
from npu_core.estimate import Judge
from npu_core.vela import VelaOptions
from npu_core.weights.curvature import Curvature, measure
from npu_core.weights.planning import Costs, Ledger, Option, Plan, make_plan
from npu_core.weights.pruning import prune
from npu_core.weights.rounding import round_layer
from npu_core.weights.sparsity import can_halve, halved
from npu_core.weights.splitting import split_layers
from npu_core.weights.stages import round_in_stages
from npu_core.weights.survey import Cut, Recast, Survey
from npu_core.weights.teacher import Teacher
from npu_core.weights.tuning import tune
from npu_core.weights.twin.layer import Layer
from npu_core.weights.twin.network import Twin

logger = logging.getLogger(__name__)

_RANGE_SAMPLES = 128


@dataclass(frozen=True)
class Effort:
    """Counts of samples. They come from the model's size, never from the clock."""

    curvature: int
    held_out: int
    shape_tuning: int
    rounding_tuning: int
    shape_steps: int

    @classmethod
    def of(cls, twin: Twin, *, fine_tune: bool) -> Effort:
        def samples(work: float, least: int, most: int) -> int:
            return int(np.clip(work / twin.work_per_sample, least, most))

        if not fine_tune:
            return cls(samples(15e9, 64, 1024), samples(5e9, 32, 256), 0, samples(6e9, 64, 512), 1)
        return cls(
            samples(50e9, 64, 1024), samples(40e9, 32, 768), samples(200e9, 128, 4096), samples(100e9, 128, 2048), 2
        )


@dataclass(frozen=True)
class Version:
    model: bytes
    distortion: float
    """On calibration samples that nothing was fitted to."""
    methods: tuple[str, ...]
    forecast: Costs


class Compressor:
    def __init__(
        self, twin: Twin, judge: Judge, options: VelaOptions, calibration: Dataset, effort: Effort, *, timed: bool
    ) -> None:
        self._twin, self._judge, self._options, self._effort, self._timed = twin.copy(), judge, options, effort, timed
        most = 4 * (effort.curvature + effort.shape_tuning + effort.rounding_tuning) + effort.held_out
        self.teacher = Teacher(twin, calibration, most_samples=most, most_held_out=effort.held_out)
        self._numbers = itertools.count()
        self._methods: dict[str, None] = {}
        self._spent = 0.0
        # Measured distortion over forecast distortion. Fine-tuning wins back much of what a change of shape loses.
        self._shape_ratio, self._rounding_ratio = (0.4, 0.9) if effort.shape_tuning else (1.0, 1.2)
        self._refresh()

    def _refresh(self, *, surveyed: bool = True) -> None:
        logger.info("Measuring how each weight affects the output")
        found = measure(self._twin, self.teacher, self._numbers, self._effort.curvature)
        self._curvatures = dict(zip(self._twin.layers, found, strict=True))
        if surveyed:
            self._resurvey()

    def _resurvey(self) -> None:
        self._survey = Survey(self._twin, self._curvatures, self._judge, self._options, timed=self._timed)

    @property
    def untouched_costs(self) -> Costs:
        return make_plan(self._survey.ledger, (), Costs(), 0, lambda _: False).costs

    def version(self, distortion: float, worth: Costs, enough: Callable[[Costs], bool]) -> Version:
        """The cheapest version with about this distortion, or a milder one if its forecast costs are `enough`."""
        for steps_left in range(self._effort.shape_steps, 0, -1):
            room = (distortion - self._spent) / self._shape_ratio
            if room <= 0:
                break
            choices = [
                [replace(option, distortion=option.distortion * self._shape_ratio) for option in options]
                for options in self._survey.choices(room)
            ]
            plan = make_plan(self._ledger(), choices, worth, distortion - self._spent, enough)
            if steps_left > 1 and plan.options:
                part = plan.rounding_distortion * 0.7 + plan.shape_distortion / steps_left
                first = make_plan(self._ledger(), choices, worth, part, enough)
                plan = first if first.options else plan
            if not plan.options:
                break
            self._reshape(plan)
        return self._rounded(
            make_plan(self._ledger(), (), worth, max(distortion - self._spent, distortion / 10), enough)
        )

    def _ledger(self) -> Ledger:
        return replace(self._survey.ledger, distortions=self._survey.ledger.distortions * self._rounding_ratio)

    def _reshape(self, plan: Plan) -> None:
        self._apply(plan.options)
        self._refresh(surveyed=False)
        before = self.teacher.distortion(self._twin)
        tune(self._twin, list(self._curvatures.values()), self.teacher, self._numbers, self._effort.shape_tuning)
        spent = self.teacher.distortion(self._twin)
        logger.debug(
            "shape: planned %.4f ratio %.2f; %.4f -> %.4f -> %.4f; %s",
            plan.shape_distortion,
            self._shape_ratio,
            self._spent,
            before,
            spent,
            [(l.matrix.shape[0], l.taps) for l in self._twin.layers if not l.depthwise],
        )
        self._shape_ratio *= _correction(spent - self._spent, plan.shape_distortion, spent)
        self._spent = spent
        self._resurvey()

    def _apply(self, options: Sequence[Option]) -> None:
        twin = self._twin
        cuts = [(o.change.bundle, o.change.channels) for o in options if isinstance(o.change, Cut)]
        recasts = [option.change for option in options if isinstance(option.change, Recast)]
        halving = [layer for layer in twin.layers if layer.kept is not None]
        halving += [recast.layer for recast in recasts if recast.split is None]
        curvatures = prune(twin, self._judge.target, self._curvatures, cuts)
        for layer in halving:
            if layer.kept is None and can_halve(layer):
                weights, layer.kept = halved(layer, curvatures[layer])
                layer.update(curvatures[layer].moved(layer, weights))
        splits = [(r.layer, curvatures[r.layer], r.split) for r in recasts if r.split and r.split.suits(r.layer)]
        if splits:
            shards = range(max(1, min(_RANGE_SAMPLES, self._effort.curvature) // self.teacher.shard))
            split_layers(twin, splits, [self.teacher.draw(number) for number in shards])
        used = {"channel pruning": cuts, "low-rank splitting": splits, "2:4 sparsity": halving}
        self._methods.update(dict.fromkeys(name for name, where in used.items() if where))

    def _rounded(self, plan: Plan) -> Version:
        twin, npu = self._twin.copy(), self._judge.target.npu
        prices = {
            new: plan.prices[self._survey.slot[old]] for old, new in zip(self._twin.layers, twin.layers, strict=True)
        }
        chosen = [layer for layer in twin.layers if prices[layer] or layer.rounded is None]

        def settle(layer: Layer, curvature: Curvature) -> None:
            round_layer(layer, curvature, prices[layer], npu, fast=self._timed and npu.family == "u85")

        logger.info("Rounding the weights of %d layers", len(chosen))
        curvatures, samples = list(self._curvatures.values()), self._effort.rounding_tuning
        tuned = bool(self._effort.shape_tuning and chosen)
        round_in_stages(twin, curvatures, self.teacher, self._numbers, settle, chosen, samples, staged=tuned)
        distortion = self.teacher.distortion(twin)
        logger.debug(
            "round: planned %.4f ratio %.2f; %.4f -> %.4f; %s",
            plan.rounding_distortion,
            self._rounding_ratio,
            self._spent,
            distortion,
            plan.costs,
        )
        self._rounding_ratio *= _correction(distortion - self._spent, plan.rounding_distortion, distortion)
        methods = [*self._methods, *["rate-aware rounding"] * bool(plan.prices.any())]
        return Version(twin.export(), distortion, (*methods, *["fine-tuning"] * tuned), plan.costs)


def _correction(measured: float, forecast: float, total: float) -> float:
    """A small difference between two measures of `total` is mostly noise, and corrects little."""
    doubt = 0.2 * total + 1e-12
    return float(np.clip((max(measured, 0) + doubt) / (forecast + doubt), 0.5, 3))
