"""Makes ever more aggressive versions of a model, each to a given distortion, from calibration data alone.

Changes of shape and their fine-tuning accumulate in one float model. Each version is a rounded copy of it.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from npu_core.compress.distortion_schedule import Outlook
from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.channel_pruning import PruneChannels, prune
from npu_core.compress.methods.low_rank import LowRank, split_layers
from npu_core.compress.methods.rounding import regridding_loss, round_layer, stream_bytes
from npu_core.compress.methods.sparsity import Sparsify24, sparsify_2_4, suits_2_4
from npu_core.compress.parameters import FINE_TUNING, CompressionParameters, Method
from npu_core.compress.plan.allocate import Allocation, ModelCosts, Objective, Option, allocate
from npu_core.compress.plan.candidates import CandidateGenerator
from npu_core.compress.plan.trials import GraphEdit, Lowering, edit_choices, lowering_prices
from npu_core.compress.progress import Phase, Progress
from npu_core.compress.samples import SampleCounts
from npu_core.compress.state import CompressorState, Version
from npu_core.compress.train.detection_loss import DetectionDivergence
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.fine_tune import fine_tune
from npu_core.compress.train.kfac import KroneckerFisher, estimate_fisher, for_copy
from npu_core.compress.train.renormalise import keeping_statistics
from npu_core.compress.train.staged_rounding import round_in_stages
from npu_core.compress.train.supervised import train_on_labels
from npu_core.data import Dataset
from npu_core.estimate import Judge
from npu_core.graph import read_model
from npu_core.tasks import Task
from npu_core.vela import VelaOptions

logger = logging.getLogger(__name__)

_MISFORECAST, _FORGIVEN_SHARE = 2.0, 0.2
_NEGLIGIBLE_SHARE = 0.02
_PRUNING, _REFACTORING, _ROUNDING = "pruning", "refactoring", "rounding"


@dataclass(frozen=True)
class Problem:
    """What is compressed, for which target, and from which data."""

    original: FloatModel
    calibration: Dataset
    task: Task | None
    judge: Judge
    options: VelaOptions
    timed: bool
    """Whether cycles count, so that shapes must be compiled for them."""
    parameters: CompressionParameters


class Compressor:
    """Starts from the original model, or goes on from the `state` of an earlier compressor of the same problem."""

    def __init__(self, problem: Problem, progress: Progress, state: CompressorState | None = None) -> None:
        self._problem, self._progress = problem, progress
        self._parameters = problem.parameters
        self._counts = SampleCounts.of(problem.original.work_per_sample, len(problem.calibration), self._parameters)
        if state is None:
            self.state = CompressorState(problem.original.copy(), {})
            self._start()
        else:
            self.state = state
            if state.label_trained:
                self._teacher.follow(state.label_trained)

    @cached_property
    def _teacher(self) -> Teacher:
        problem, sizes = self._problem, {"most_samples": self._counts.pool, "most_held_out": self._counts.held_out}
        return Teacher(problem.original, problem.calibration, problem.task, parameters=self._parameters, **sizes)

    @cached_property
    def _generator(self) -> CandidateGenerator:
        state, problem = self.state, self._problem
        given = state.network, state.fishers, problem.judge, problem.options, self._parameters
        return CandidateGenerator(*given, timed=problem.timed, samples=self._teacher.pool_size)

    def _start(self) -> None:
        state, problem, teacher = self.state, self._problem, self._teacher
        self._progress.enter(Phase.PREPARING)
        for layer in state.network.layers:
            layer.given_bytes = stream_bytes(layer, layer.finest().integers, problem.judge.target.npu)
        state.excess = {_PRUNING: self._parameters.pruning_excess, _REFACTORING: 1.0, _ROUNDING: 1.0}
        model = problem.original.export()
        state.lowerings = lowering_prices(model, teacher, problem.judge, problem.options, self._parameters)
        state.outlook = Outlook(teacher.points_per_nat(), isinstance(teacher.divergence, DetectionDivergence))
        self._estimate_fisher()
        if better := train_on_labels(state.network, state.fishers, teacher, self._counts.labelled, self._parameters):
            state.network, state.fishers = better, for_copy(state.fishers, state.network, better)
            state.label_trained, state.outlook = better.copy(), replace(state.outlook, is_label_trained=True)
            teacher.follow(state.label_trained)
            self._used(Method.LABEL_TRAINING)
        state.untouched_costs = allocate(self._generator.table, (), Objective(ModelCosts()), 0).costs

    def version(self, distortion: float, objective: Objective, request: str = "") -> Version:
        """The cheapest version with about this distortion, or a milder one if its forecast meets the objective."""
        state = self.state
        steps = self._parameters.shape_steps if self._counts.shape_tuning else 1
        for steps_left in range(steps, 0, -1):
            self._progress.enter(Phase.PLANNING)
            if steps_left == steps:
                choices = self._edit(objective, distortion)
            else:
                choices = self._shape_choices(distortion - state.spent)
            budget = distortion - state.spent
            changes = self._allocate(choices, objective, budget)[1] if choices else ()
            if not changes:
                break
            if steps_left == 1 or sum(option.distortion for option in changes) < budget / 4:
                self._reshape(changes, distortion)
                break
            # The milder changes go first, so that the rest are chosen with what those turned out to cost.
            self._reshape(self._allocate(choices, objective, budget / steps_left)[1] or changes, distortion)
        budget = max(distortion - state.spent, distortion / 10)
        version = self._rounded(self._allocate((), objective, budget)[0], request)
        if version.distortion - state.spent > self._parameters.overshoot * budget:  # the forecast is now corrected
            version = self._rounded(self._allocate((), objective, budget)[0], request)
        state.finished.append(version)
        return version

    def pilot(self, distortion: float, request: str = "") -> Version:
        """A version that is only rounded, with its distortion on the calibration data as a whole. It never ships."""
        state, excess = self.state, dict(self.state.excess)
        objective = Objective(ModelCosts(flash_bytes=1 / state.untouched_costs.flash_bytes))
        version = self._rounded(allocate(self._generator.table, (), objective, distortion), request)
        version = replace(version, distortion=self._teacher.pool_distortion(FloatModel(read_model(version.model))))
        state.excess = excess
        state.finished.append(version)
        return version

    def _allocate(
        self, choices: Sequence[Sequence[Option]], objective: Objective, budget: float
    ) -> tuple[Allocation, list[Option]]:
        """The best allocation, and those of its options that change the float model. Lowerings are always on offer."""
        table = self._generator.table
        table = replace(table, distortions=table.distortions * self.state.excess[_ROUNDING])
        lowerings = [[price.as_option(len(table.compute_cycles))] for price in self.state.lowerings]
        allocation = allocate(table, [*choices, *lowerings], objective, budget)
        return allocation, [option for option in allocation.options if not isinstance(option.change, Lowering)]

    def _shape_choices(self, budget: float) -> list[list[Option]]:
        excess = self.state.excess
        found = self._generator.choices(budget / min(excess[_PRUNING], excess[_REFACTORING])) if budget > 0 else []
        return [[replace(one, distortion=one.distortion * excess[_kind(one)]) for one in options] for options in found]

    def _edit(self, objective: Objective, distortion: float) -> list[list[Option]]:
        """Make the graph edits that the best allocation has, and return the changes of shape that are then possible.

        Edits go first and alone, since they change what every other option is worth.
        """
        state, budget = self.state, distortion - self.state.spent
        is_wanted = self._problem.timed and budget > 0
        edits = edit_choices(self._generator, self._teacher, budget, self._parameters) if is_wanted else []
        rivals = self._shape_choices(budget) if self._parameters.edits_face_shapes or not edits else None
        taken = self._allocate([*edits, *(rivals or ())], objective, budget)[1] if edits else []
        chosen = [cast(GraphEdit, one.change) for one in taken if any(one is x for group in edits for x in group)]
        if not chosen:
            return self._shape_choices(budget) if rivals is None else rivals
        self._progress.enter(Phase.RESHAPING)
        fishers = state.fishers
        with keeping_statistics(state.network, self._teacher.few_sources()):
            for edit in chosen:
                fishers = edit.apply(state.network, fishers) or {}
                self._used(edit.method)
        state.fishers = fishers
        self._estimate_fisher()
        self._recover(self._teacher.distortion(state.network), distortion)
        logger.debug("%s: distortion %.4f", chosen, state.spent)
        return self._shape_choices(distortion - state.spent)

    def _reshape(self, options: Sequence[Option], most: float) -> None:
        """Make these changes for a candidate of distortion `most`, unless they lose far more than was planned."""
        self._progress.enter(Phase.RESHAPING)
        state, teacher, changes = self.state, self._teacher, [option.change for option in options]
        network, before, methods, backup = state.network, state.spent, list(state.methods), state.network.copy()
        backup_fishers = for_copy(state.fishers, network, backup)
        sparse = [layer for layer in network.layers if layer.kept is not None]
        sparse += [change.layer for change in changes if isinstance(change, Sparsify24)]
        cuts = [change for change in changes if isinstance(change, PruneChannels)]
        splits = [change for change in changes if isinstance(change, LowRank)]
        state.fishers = prune(network, self._problem.judge.target, state.fishers, cuts)
        after_cuts = teacher.distortion(network) if cuts else before
        if cuts:
            self._used(Method.CHANNEL_PRUNING)
        self._sparsify(sparse)
        self._split([change for change in splits if change.split.suits(change.layer)])
        after_all = teacher.distortion(network) if splits or sparse else after_cuts
        self._estimate_fisher()
        self._recover(after_all, most)
        lasting = float(np.clip((state.spent - before) / max(after_all - before, 1e-12), 0.2, 1))
        for kind, loss in ((_PRUNING, after_cuts - before), (_REFACTORING, after_all - after_cuts)):
            if planned := sum(option.distortion for option in options if _kind(option) == kind):
                state.excess[kind] *= _correction(loss * lasting, planned, state.spent)
        total = sum(option.distortion for option in options)
        logger.debug(
            "Reshaped to %s: distortion %.4f, not %.4f as planned; %.4f before tuning",
            [len(layer.matrix) for layer in network.layers if not layer.depthwise],
            *(state.spent, before + total, after_all),
        )
        if state.spent > before + _MISFORECAST * total + _FORGIVEN_SHARE * max(most - before, 0):
            state.network, state.fishers, state.spent, state.methods = backup, backup_fishers, before, methods

    def _sparsify(self, layers: Sequence[FloatLayer]) -> None:
        for layer in layers:
            if layer.kept is None and suits_2_4(layer):  # pruning breaks the pattern
                fisher = self.state.fishers[layer]
                weights, layer.kept = sparsify_2_4(layer, fisher)
                layer.update(fisher.moved(layer, weights))
                self._used(Method.SPARSITY_2_4)

    def _split(self, changes: Sequence[LowRank]) -> None:
        if changes:
            numbers = range(min(self._parameters.range_samples, self._counts.fisher) // self._teacher.micro_batch_size)
            split_layers(self.state.network, self.state.fishers, changes, map(self._teacher.draw, numbers))
            self._used(Method.LOW_RANK)

    def _estimate_fisher(self) -> None:
        state, parameters, samples = self.state, self._parameters, self._counts.fisher
        known = state.fishers if parameters.keeps_fisher else {}
        if missing := [layer for layer in state.network.layers if layer not in known]:
            if len(missing) < len(state.network.layers):
                samples //= 4  # low-rank factors are narrow
            numbers = state.batch_numbers()
            known = {**known, **estimate_fisher(state.network, self._teacher, numbers, samples, parameters, missing)}
        state.fishers = {layer: known[layer] for layer in state.network.layers}

    def _recover(self, loss: float, level: float) -> None:
        """Fine-tune after a change that has left the float model with this `loss`, and measure what remains.

        A layer keeps its integers if rounding it again would lose more than training it is likely to win.
        """
        state, parameters, teacher = self.state, self._parameters, self._teacher
        state.spent, fishers = loss, state.fishers
        if self._counts.shape_tuning and loss > _NEGLIGIBLE_SHARE * level:
            on_grid = (layer for layer in state.network.layers if layer.rounded)
            held = [layer for layer in on_grid if regridding_loss(layer, fishers[layer]) > _NEGLIGIBLE_SHARE * loss]
            settings = state.batch_numbers(), self._counts.shape_tuning, parameters.shape_step_scale
            fine_tune(state.network, fishers, teacher, *settings, held=held, parameters=parameters)
            state.spent = teacher.distortion(state.network)
        vars(self).pop("_generator", None)

    def _used(self, method: Method) -> None:
        if method not in self.state.methods:
            self.state.methods.append(method)

    def _rounded(self, allocation: Allocation, request: str) -> Version:
        self._progress.enter(Phase.ROUNDING)
        state, npu = self.state, self._problem.judge.target.npu
        network, fast = state.network.copy(), self._problem.timed and npu.family == "u85"
        pairs = zip(state.network.layers, network.layers, strict=True)
        prices = {new: allocation.prices[self._generator.slot[old]] for old, new in pairs}
        chosen = [layer for layer in network.layers if prices[layer] or layer.rounded is None]

        def round_one(layer: FloatLayer, fisher: KroneckerFisher) -> None:
            round_layer(layer, fisher, prices[layer], npu, fast=fast, parameters=self._parameters)

        fishers, tuned = for_copy(state.fishers, state.network, network), bool(self._counts.shape_tuning and chosen)
        parameters = self._parameters if tuned else replace(self._parameters, stage_shares=())
        samples = self._counts.rounding_tuning
        round_in_stages(network, fishers, self._teacher, state.batch_numbers(), round_one, chosen, samples, parameters)
        distortion = self._teacher.distortion(network)
        logger.debug("Rounded: distortion %.4f, not %.4f", distortion, state.spent + allocation.rounding_distortion)
        state.excess[_ROUNDING] *= _correction(distortion - state.spent, allocation.rounding_distortion, distortion)
        model, methods = network.export(), [*state.methods, *[Method.ROUNDING] * bool(allocation.prices.any())]
        for option in allocation.options:
            lowering = cast(Lowering, option.change)
            if lowered := lowering.applied_to(model):
                model, distortion = lowered, distortion + option.distortion
                methods.append(lowering.method)
        labels = (*(method.label for method in methods), *[FINE_TUNING] * tuned)
        return Version(model, distortion, labels, allocation.costs, request)


def _kind(option: Option) -> str:
    return _PRUNING if isinstance(option.change, PruneChannels) else _REFACTORING


def _correction(measured: float, forecast: float, total: float) -> float:
    """The factor by which to correct forecasts. A small difference between two measures of `total` is mostly noise."""
    doubt = 0.2 * total + 1e-12
    return float(np.clip((max(measured, 0) + doubt) / (forecast + doubt), 0.5, 4))
