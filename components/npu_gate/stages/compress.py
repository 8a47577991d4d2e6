"""Stage two: smaller weights, where the user asks for them or allows a drop in accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from npu_core.compress.parameters import CompressionParameters, Method
from npu_core.graph import read_model
from npu_core.support.cache import Cache
from npu_core.support.errors import InputError
from npu_gate.checks.evidence import gather_evidence
from npu_gate.checks.fidelity import budget_decides
from npu_gate.describe.system import describe_figures
from npu_gate.report import model as report
from npu_gate.settings import Settings
from npu_gate.stages.compile import compile_model, prebuild
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cache_key, cached_artifact
from npu_gate.workspace.context import Context

if TYPE_CHECKING:
    from npu_core.compress.result import Compressed
    from npu_core.data import Dataset
    from npu_core.tasks import Accuracy, Task
    from npu_gate.workspace.accuracy import AccuracyEvaluator

_PILOT_SAMPLES = 400


def compress(work: ModelArtifact, context: Context) -> ModelArtifact:
    """The compress stage, which changes nothing unless the settings give a sparsity, clusters or a drop to spare."""
    chosen = context.settings
    is_fixed = chosen.sparsity is not None or chosen.clusters is not None
    may_lose = chosen.max_accuracy_drop is not None or (
        chosen.compress == "max" and (chosen.min_accuracy, chosen.max_error) != (None, None)
    )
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
    if settings.training_effort != 1 and not settings.fine_tune:
        raise InputError("--training-effort contradicts --no-fine-tune. Keep one or the other.")
    if is_fixed and (settings.training_effort != 1 or settings.skip_methods):
        raise InputError("--training-effort and --skip-methods steer the search, which --sparsity and --clusters skip.")
    if settings.compress == "max" and not may_lose:
        raise InputError("--compress max spends the accuracy that you can spare. State it with --max-accuracy-drop.")
    if settings.compress == "max" and settings.calibration is None:
        raise InputError("--compress max needs real samples to work from. Give them with --calibration.")


def _meter(work: ModelArtifact, context: Context) -> "AccuracyEvaluator | None":
    from npu_gate.workspace.accuracy import AccuracyEvaluator

    return AccuracyEvaluator(context, context.evaluation, work) if context.evaluation else None


def _prune_and_cluster(work: ModelArtifact, context: Context) -> ModelArtifact:
    from npu_core.compress.fixed import prune_and_cluster

    settings, calibration = context.settings, work.dataset_for(context.calibration)
    result = prune_and_cluster(
        work.uncompiled,
        calibration and calibration.hold_back()[0],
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
    record = report.Compression(methods=tuple(methods), layers=layers)
    return _compressed(work, result.model, record, context, _meter(work, context))


@dataclass(frozen=True)
class _CachedCheckpoint:
    cache: Cache
    key: str

    def load(self) -> bytes | None:
        return self.cache.get(self.key)

    def save(self, data: bytes) -> None:
        self.cache.put(self.key, data)


def _checkpoint(
    work: ModelArtifact, context: Context, calibration: "Dataset", task: "Task", parameters: CompressionParameters
) -> _CachedCheckpoint | None:
    """The place of this search's checkpoint. The user's metric only judges candidates, so the key can leave it out."""
    settings, judge = context.settings, context.judge
    compiler = judge.target, judge.compiler.version, judge.base, judge.strategy, context.goal
    wishes = (
        task.name,
        settings.task,
        settings.head,
        settings.compress,
        settings.max_accuracy_drop,
        settings.min_accuracy,
    )
    key = cache_key(context, None, "checkpoint", work.uncompiled, calibration.digest, parameters, compiler, wishes)
    return _CachedCheckpoint(context.cache, key) if key and context.cache.folder else None


def _search(work: ModelArtifact, context: Context) -> ModelArtifact:
    from npu_core.compress.search import Allowance
    from npu_core.compress.search import compress as search
    from npu_core.compress.separation import separate
    from npu_gate.workspace.accuracy import AccuracyEvaluator

    settings, judge, goal = context.settings, context.judge, context.goal
    if settings.compress == "fit":
        work = prebuild(work, context)
        if goal.fits(gather_evidence(compile_model(work, context), context).figures):
            return work
    calibration, whole = work.dataset_for(context.calibration), _meter(work, context)
    if calibration is None or whole is None:
        return work.noting("Smaller weights might meet the budgets. Give real samples with --calibration to try them.")
    whole.require_sound_data()
    calibration, unseen = separate(calibration, whole.data, read_model(work.uncompiled).graph.inputs)
    if not (calibration and unseen):
        raise InputError("The calibration and evaluation data are one and the same sample. Give more samples.")
    meter = whole if unseen is whole.data else AccuracyEvaluator(context, unseen, work)
    if meter is not whole:
        work = work.noting(
            f"{len(whole.data) - len(unseen):,} evaluation samples are calibration samples that shaped the weights. "
            f"Compression was judged on the other {len(unseen):,}."
        )
    drop = min(each.allowed_drop(work.uncompiled) or 0.0 for each in (meter, whole))

    @cache
    def finished(found: "Compressed") -> ModelArtifact:
        return prebuild(_searched(work, found, context, meter), context)

    def measure_shipped(found: "Compressed") -> Iterator["Accuracy"]:
        """Both sets of samples, on the compiled file if that rounds unlike the reference kernels."""
        built = compile_model(finished(found), context)
        differs = built.history.verification and built.history.verification.status == "differs"
        for each in dict.fromkeys((meter, whole)):
            yield (
                each.measure(built.compiled, compiled=True) if differs and built.compiled else each.measure(found.model)
            )

    def is_sound(accuracy: "Accuracy") -> bool:
        return not accuracy.fidelity.is_ruined or budget_decides(accuracy, settings) or "fidelity" in settings.waived

    pilot_meter = AccuracyEvaluator(context, calibration.subset(_PILOT_SAMPLES), work, is_calibration=True)
    allowance = Allowance(
        drop, meter.measure, is_sound, measure_shipped, pilot_meter.measure if calibration.has_labels else None
    )
    skipped = tuple(map(Method, settings.skip_methods))
    parameters = CompressionParameters(skipped, settings.training_effort * settings.fine_tune)
    checkpoint = _checkpoint(work, context, calibration, meter.task, parameters)
    found = search(
        *(work.uncompiled, judge, goal, calibration, allowance),
        mode="max" if settings.compress == "max" else "fit",
        task=meter.task,
        parameters=parameters,
        build={"off": judge.judge, "vela": lambda model: judge.stock(model, goal)[0]}.get(settings.search),
        skip_rewrites=settings.skip_rewrites,
        checkpoint=checkpoint,
    )
    result = finished(found)
    if checkpoint:
        checkpoint.save(b"")  # it is large, and of no more use
    return result


def _searched(work: ModelArtifact, found: "Compressed", context: Context, meter: "AccuracyEvaluator") -> ModelArtifact:
    frontier = tuple(
        report.Point(
            label=", ".join(point.methods) or "Uncompressed",
            figures=describe_figures(point.figures, point.accuracy.percent),
            stock=not point.methods,
            chosen=point is found.chosen,
        )
        for point in found.frontier
    )
    record = report.Compression(
        methods=found.methods,
        fine_tuned=found.fine_tuned,
        frontier=frontier,
        drop_upper_bound=found.chosen.drop_upper_bound if found.methods else None,
        shortfall=found.shortfall,
    )
    return _compressed(work, found.model, record, context, meter)


def _compressed(
    work: ModelArtifact, model: bytes, record: report.Compression, context: Context, meter: "AccuracyEvaluator | None"
) -> ModelArtifact:
    """The artifact with the changed model, and with the figures and the accuracy on both sides of the change."""
    description = ", ".join(record.methods) or "weights left as they were"
    description = description[0].upper() + description[1:]
    accuracies: list[float | None] = [None, None]
    if meter:
        old, new = (meter.measure(data) for data in (work.uncompiled, model))
        description += f"; {old.measure.title} {old.format(old.value)} before, {new.format(new.value)} after"
        accuracies = [old.percent, new.percent]
    before, after = (
        describe_figures(context.judge.stock(data, context.goal)[0].figures, accuracy) if context.has_target else None
        for data, accuracy in zip((work.uncompiled, model), accuracies, strict=True)
    )
    *earlier, last = work.history.stages
    history = work.history.model_copy(update={"stages": (*earlier, last.model_copy(update={"figures": before}))})
    stage = report.Stage(name="compress", description=description, figures=after)
    return replace(work, history=history).after(stage, model, compression=record)
