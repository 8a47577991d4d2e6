"""Stage two: smaller weights, where the user asks for them or allows a drop in accuracy."""

from dataclasses import replace
from typing import TYPE_CHECKING

from npu_core.support.errors import InputError
from npu_gate.checks.evidence import gather_evidence
from npu_gate.describe.system import describe_figures
from npu_gate.report import model as report
from npu_gate.settings import Settings
from npu_gate.stages.compile import compile_model
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cached_artifact
from npu_gate.workspace.context import Context

if TYPE_CHECKING:
    from npu_core.compress.search import Compressed
    from npu_gate.workspace.accuracy import AccuracyEvaluator


def compress(work: ModelArtifact, context: Context) -> ModelArtifact:
    """Leaves the weights alone unless the settings give a sparsity, clusters or an accuracy to spare."""
    chosen = context.settings
    is_fixed = chosen.sparsity is not None or chosen.clusters is not None
    may_lose = chosen.max_accuracy_drop is not None or (chosen.compress == "max" and chosen.min_accuracy is not None)
    _check(chosen, is_fixed, may_lose)
    if not is_fixed and (chosen.compress == "off" or not may_lose):
        return work
    change = _prune_and_cluster if is_fixed else _search
    return cached_artifact(context, tuple(work.files().values()), lambda: change(work, context), "compress")


def _check(settings: Settings, is_fixed: bool, may_lose: bool) -> None:
    if is_fixed and settings.compress != "fit":
        raise InputError(
            f"--compress {settings.compress} contradicts --sparsity and --clusters. Keep one or the other."
        )
    if settings.layers and not is_fixed:
        raise InputError("--layers chooses what --sparsity and --clusters apply to. Give one of those too.")
    if settings.compress == "max" and not may_lose:
        raise InputError("--compress max spends the accuracy that you can spare. State it with --max-accuracy-drop.")
    if settings.compress == "max" and settings.calibration is None:
        raise InputError("--compress max needs real samples to work from. Give them with --calibration.")


def _meter(work: ModelArtifact, context: Context) -> "AccuracyEvaluator | None":
    from npu_gate.workspace.accuracy import AccuracyEvaluator

    return AccuracyEvaluator(context, context.evaluation, work) if context.evaluation else None


def _prune_and_cluster(work: ModelArtifact, context: Context) -> ModelArtifact:
    from npu_core.compress.fixed import prune_and_cluster

    settings = context.settings
    result = prune_and_cluster(
        work.uncompiled,
        work.dataset_for(context.calibration),
        sparsity=settings.sparsity,
        clusters=settings.clusters,
        layers=settings.layers or None,
    )
    methods = [f"pruned to {settings.sparsity:.0%} zeros"] if settings.sparsity is not None else []
    methods += [f"clustered to {settings.clusters} values"] if settings.clusters is not None else []
    layers = tuple(
        report.CompressedLayer(name=x.name, sparsity=x.sparsity, distinct_values=x.distinct_values)
        for x in result.layers
    )
    if context.calibration is None:
        work = work.noting(
            "Without --calibration, the error of pruning and clustering is not compensated, which costs accuracy."
        )
    return _compressed(work, result.model, report.Compression(methods=tuple(methods), layers=layers), context)


def _search(work: ModelArtifact, context: Context) -> ModelArtifact:
    from npu_core.compress.search import compress as search
    from npu_gate.workspace.accuracy import AccuracyEvaluator

    settings, calibration, evaluation = context.settings, work.dataset_for(context.calibration), context.evaluation
    if settings.compress == "fit":
        exact = gather_evidence(compile_model(work, context), context).figures
        if context.goal.fits(exact):
            return work
    if calibration is None or evaluation is None:
        return work.noting("Smaller weights might meet the budgets. Give real samples with --calibration to try them.")
    meter = AccuracyEvaluator(context, evaluation, work)
    if calibration.digest == meter.data.digest:  # samples that shaped the weights cannot also judge them
        calibration, held_out = calibration.split(len(calibration) // 2)
        meter = AccuracyEvaluator(context, held_out, work)
    drops = [] if settings.max_accuracy_drop is None else [settings.max_accuracy_drop]
    if settings.min_accuracy is not None:
        drops.append(meter.measure(work.uncompiled).original - settings.min_accuracy)
    judge, goal = context.judge, context.goal
    builds = {"off": judge.judge, "vela": lambda model: judge.stock(model, goal)[0]}
    found = search(
        work.uncompiled,
        judge,
        goal,
        calibration,
        meter.measure,
        mode="max" if settings.compress == "max" else "fit",
        allowed_drop_points=min(drops),
        fine_tune=settings.fine_tune,
        build=builds.get(settings.search),
    )
    while found.methods:
        # Where the NPU rounds unlike the reference kernels, the gate measures the compiled file, so that must pass.
        built = compile_model(_searched(work, found, context), context)
        if built.compiled is None or not built.history.verification or built.history.verification.status != "differs":
            break
        shipped = AccuracyEvaluator(context, evaluation, work).measure(built.compiled, compiled=True)
        if shipped.drop <= found.allowed_drop_points:
            break
        found = found.stepped_back(shipped)
    return _searched(work, found, context)


def _searched(work: ModelArtifact, found: "Compressed", context: Context) -> ModelArtifact:
    frontier = tuple(
        report.Point(
            label=", ".join(point.methods) or "Uncompressed",
            figures=describe_figures(point.figures, point.accuracy.value),
            stock=not point.methods,
            chosen=point is found.chosen,
        )
        for point in found.frontier
    )
    record = report.Compression(
        methods=found.methods, fine_tuned=found.fine_tuned, frontier=frontier, shortfall=found.shortfall
    )
    return _compressed(work, found.model, record, context)


def _compressed(work: ModelArtifact, model: bytes, record: report.Compression, context: Context) -> ModelArtifact:
    """Records the figures and the accuracy on both sides of the change."""
    meter, description = _meter(work, context), (", ".join(record.methods) or "weights left as they were").capitalize()
    accuracies = [meter.measure(data).value if meter else None for data in (work.uncompiled, model)]
    if meter:
        description += f"; accuracy {accuracies[0]:.2f}% before, {accuracies[1]:.2f}% after"
    before, after = (
        describe_figures(context.judge.stock(data, context.goal)[0].figures, accuracy) if context.has_target else None
        for data, accuracy in zip((work.uncompiled, model), accuracies, strict=True)
    )
    *earlier, last = work.history.stages
    history = work.history.model_copy(update={"stages": (*earlier, last.model_copy(update={"figures": before}))})
    stage = report.Stage(name="compress", description=description, figures=after)
    return replace(work, history=history).after(stage, model, compression=record)
