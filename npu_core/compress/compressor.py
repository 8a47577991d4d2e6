"""Makes ever bolder versions of a model, each to a given distortion, from calibration data alone.

Changes of shape and their fine-tuning accumulate in one twin with real weights. Each version is a rounded copy of it.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_core.compress.float_model.layer import Layer
from npu_core.compress.float_model.network import Twin
from npu_core.compress.methods.channel_pruning import prune
from npu_core.compress.methods.early_stride import Halving, halve
from npu_core.compress.methods.low_rank import split_layers
from npu_core.compress.methods.rounding import round_layer
from npu_core.compress.methods.softmax import shorten_softmax
from npu_core.compress.methods.sparsity import can_halve, halved
from npu_core.compress.plan.allocate import Costs, Ledger, Option, Plan, make_plan
from npu_core.compress.plan.candidates import Cut, Recast, Survey
from npu_core.compress.staged_rounding import round_in_stages
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.fine_tune import tune
from npu_core.compress.train.kfac import Curvature, measure
from npu_core.compress.train.supervised import coached
from npu_core.data import Dataset
from npu_core.estimate import Judge
from npu_core.graph import read_model, write_model
from npu_core.vela import VelaOptions

logger = logging.getLogger(__name__)

FINE_TUNING = "fine-tuning"
_AMPLE_SAMPLES = 400  # more variations on fewer samples than this would add little
_RANGE_SAMPLES = 128
_OVERSHOOT = 1.35
_COARSE_DISTORTION = 2e-3  # beside this much, the short softmax's error is small


@dataclass(frozen=True)
class Effort:
    """Counts of samples. They come from the model's size, never from the clock."""

    curvature: int
    held_out: int
    shape_tuning: int
    rounding_tuning: int
    shape_steps: int
    coaching: int

    @classmethod
    def of(cls, twin: Twin, available: int, *, fine_tune: bool) -> Effort:
        def samples(work: float, least: int, most: int) -> int:
            return int(max(least, min(work / twin.work_per_sample, most, most * available / _AMPLE_SAMPLES)))

        if not fine_tune:
            return cls(samples(20e9, 96, 768), samples(5e9, 32, 256), 0, samples(6e9, 64, 512), 1, 0)
        return cls(
            curvature=samples(200e9, 96, 2048),
            held_out=samples(40e9, 32, 768),
            shape_tuning=samples(200e9, 128, 3072),
            rounding_tuning=samples(250e9, 128, 6144),
            shape_steps=2,
            coaching=samples(700e9, 0, 2**14),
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
        most = 4 * (effort.curvature + effort.shape_tuning + effort.rounding_tuning) + effort.held_out + effort.coaching
        self.teacher = Teacher(twin, calibration, most_samples=most, most_held_out=effort.held_out)
        self._numbers = itertools.count()
        self._methods: dict[str, None] = {}
        self._spent = 0.0
        # Measured distortion over forecast distortion. Fine-tuning wins back much of what a change of shape loses.
        self._ratios: dict[type, float] = {Cut: 1.2, Recast: 1.0, Halving: 1.0}
        self._rounding_ratio = 1.0
        self._curvatures: dict[Layer, Curvature] = {}
        self._refresh()
        self._resurvey()

    def coach(self) -> bool:
        """Start from a better model than the original, if the calibration data's labels can make one."""
        better = coached(self._twin, list(self._curvatures.values()), self.teacher, self._effort.coaching)
        if better:
            self.teacher.follow(better.copy())
            self._twin, self._curvatures = better, dict(zip(better.layers, self._curvatures.values(), strict=True))
            self._methods["training on labels"] = None
            self._resurvey()
        return better is not None

    def _refresh(self) -> None:
        logger.info("Measuring how each weight affects the output")
        found = measure(self._twin, self.teacher, self._numbers, self._effort.curvature)
        self._curvatures = dict(zip(self._twin.layers, found, strict=True))

    def _resurvey(self) -> None:
        self._survey = Survey(self._twin, self._curvatures, self._judge, self._options, timed=self._timed)

    @property
    def untouched_costs(self) -> Costs:
        return make_plan(self._survey.ledger, (), Costs(), 0, lambda _: False).costs

    def version(self, distortion: float, worth: Costs, enough: Callable[[Costs], bool]) -> Version:
        """The cheapest version with about this distortion, or a milder one if its forecast costs are `enough`."""
        for steps_left in range(self._effort.shape_steps, 0, -1):
            room = distortion - self._spent
            choices = self._choices(room)
            if steps_left == self._effort.shape_steps and self._lower_resolution(choices, worth, room, enough):
                room = distortion - self._spent
                choices = self._choices(room)
            plan = make_plan(self._ledger(), choices, worth, room, enough) if choices else None
            if not (plan and plan.options):
                break
            if steps_left == 1 or plan.shape_distortion < room / 4:
                self._reshape(plan)
                break
            # The milder changes go first, so that the rest are chosen with what those turned out to cost.
            first = make_plan(self._ledger(), choices, worth, room / steps_left, enough)
            self._reshape(first if first.options else plan)
        room = max(distortion - self._spent, distortion / 10)
        version = self._rounded(make_plan(self._ledger(), (), worth, room, enough), worth)
        if version.distortion - self._spent > _OVERSHOOT * room:  # the forecast has now been corrected
            version = self._rounded(make_plan(self._ledger(), (), worth, room, enough), worth)
        return version

    def _choices(self, room: float) -> list[list[Option]]:
        reach = room / min(self._ratios[Cut], self._ratios[Recast])
        return [self._corrected(options) for options in self._survey.choices(reach)] if room > 0 else []

    def _corrected(self, options: Sequence[Option]) -> list[Option]:
        return [replace(one, distortion=one.distortion * self._ratios[type(one.change)]) for one in options]

    def _lower_resolution(
        self, choices: Sequence[Sequence[Option]], worth: Costs, room: float, enough: Callable[[Costs], bool]
    ) -> bool:
        """If the best plan has a halving, make that alone, since it changes what every other option is worth."""
        halvings = (
            self._corrected(self._survey.halvings(self.teacher, room / self._ratios[Halving])) if room > 0 else []
        )
        planned = make_plan(self._ledger(), [halvings, *choices], worth, room, enough).options if halvings else ()
        if not (planned and isinstance(halving := planned[0].change, Halving)):
            return False
        halve(self._twin, halving)
        self._methods["lower resolution"] = None
        self._refresh()
        tune(self._twin, list(self._curvatures.values()), self.teacher, self._numbers, self._effort.shape_tuning)
        self._spent = self.teacher.distortion(self._twin)
        logger.debug("%s: distortion %.4f", halving, self._spent)
        self._resurvey()
        return True

    def _ledger(self) -> Ledger:
        return replace(self._survey.ledger, distortions=self._survey.ledger.distortions * self._rounding_ratio)

    def _reshape(self, plan: Plan) -> None:
        twin, changes = self._twin, [option.change for option in plan.options]
        sparse = [layer for layer in twin.layers if layer.kept is not None]
        cuts = [(change.bundle, change.channels) for change in changes if isinstance(change, Cut)]
        curvatures = prune(twin, self._judge.target, self._curvatures, cuts)
        after_cuts = self.teacher.distortion(twin) if cuts else self._spent
        recasts = [change for change in changes if isinstance(change, Recast)]
        self._recast(recasts, sparse, curvatures)
        after_all = self.teacher.distortion(twin) if recasts or sparse else after_cuts
        self._methods.update(dict.fromkeys(["channel pruning"] * bool(cuts)))
        self._refresh()
        tune(twin, list(self._curvatures.values()), self.teacher, self._numbers, self._effort.shape_tuning)
        spent = self.teacher.distortion(twin) if self._effort.shape_tuning else after_all
        lasting = float(np.clip((spent - self._spent) / max(after_all - self._spent, 1e-12), 0.2, 1))
        for kind, loss in ((Cut, after_cuts - self._spent), (Recast, after_all - after_cuts)):
            planned = sum(option.distortion for option in plan.options if isinstance(option.change, kind))
            self._ratios[kind] *= _correction(loss * lasting, planned, spent) if planned else 1
        logger.debug(
            "Reshaped to %s: distortion %.4f, not %.4f as planned; %.4f before tuning",
            [len(layer.matrix) for layer in twin.layers if not layer.depthwise],
            *(spent, self._spent + plan.shape_distortion, after_all),
        )
        self._spent = spent
        self._resurvey()

    def _recast(
        self, recasts: Sequence[Recast], halved_before: list[Layer], curvatures: dict[Layer, Curvature]
    ) -> None:
        for layer in halved_before + [recast.layer for recast in recasts if recast.split is None]:
            if layer.kept is None and can_halve(layer):  # pruning breaks the pattern
                weights, layer.kept = halved(layer, curvatures[layer])
                layer.update(curvatures[layer].moved(layer, weights))
                self._methods["2:4 sparsity"] = None
        splits = [(r.layer, curvatures[r.layer], r.split) for r in recasts if r.split and r.split.suits(r.layer)]
        if splits:
            shards = range(min(_RANGE_SAMPLES, self._effort.curvature) // self.teacher.shard)
            split_layers(self._twin, splits, [self.teacher.draw(number) for number in shards])
            self._methods["low-rank splitting"] = None

    def _rounded(self, plan: Plan, worth: Costs) -> Version:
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
        self._rounding_ratio *= _correction(distortion - self._spent, plan.rounding_distortion, distortion)
        model = twin.export()
        short = self._with_short_softmax(model) if worth.flash_bytes and distortion > _COARSE_DISTORTION else None
        used = {"rate-aware rounding": plan.prices.any(), "short softmax": short, FINE_TUNING: tuned}
        return Version(short or model, distortion, (*self._methods, *filter(used.get, used)), plan.costs)

    def _with_short_softmax(self, model: bytes) -> bytes | None:
        changed = read_model(model)
        if not shorten_softmax(changed.graph):
            return None
        short = write_model(changed)
        old, new = (self._judge.judge(each, self._options).figures for each in (model, short))
        return short if new.flash_bytes < old.flash_bytes and new.cpu_operators <= old.cpu_operators else None


def _correction(measured: float, forecast: float, total: float) -> float:
    """A small difference between two measures of `total` is mostly noise, and corrects little."""
    doubt = 0.2 * total + 1e-12
    return float(np.clip((max(measured, 0) + doubt) / (forecast + doubt), 0.5, 4))
