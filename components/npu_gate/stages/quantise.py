"""Stage one: any trained model in, a quantised .tflite out."""

from pathlib import Path

from npu_core.graph import read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.graph.validate import needs_mending, validate
from npu_core.support.errors import InputError
from npu_gate.report.model import Source, Stage
from npu_gate.workspace.artifact import History, ModelArtifact
from npu_gate.workspace.cache import CONVERTERS, cached_artifact, installed_version
from npu_gate.workspace.context import Context
from npu_gate.workspace.load import TrainedModel


def quantise(model: TrainedModel | ModelArtifact, context: Context) -> ModelArtifact:
    """Quantised models pass through."""
    work = model if isinstance(model, ModelArtifact) else _cached_conversion(model, context)
    return _with_integer_edges(work) if context.settings.io == "integer" and work.compiled is None else work


def _cached_conversion(model: TrainedModel, context: Context) -> ModelArtifact:
    settings = context.settings
    tools = [installed_version(name) for name in CONVERTERS] if settings.calibration else None
    training = (settings.sparsity, settings.clusters, settings.layers) if settings.train_epochs else None
    inputs = (model.path.name, model.sha256, tools, training)
    return cached_artifact(context, inputs, lambda: _convert(model.path, model.sha256, context), "quantise")


def _convert(path: Path, digest: str, context: Context) -> ModelArtifact:
    from npu_core.quantise import Training, quantise_model

    settings, training = context.settings, None
    if settings.train_epochs:
        if settings.layers:
            raise InputError("--train-epochs trains every layer, so it cannot be combined with --layers.")
        training = Training(sparsity=settings.sparsity or 0.0, clusters=settings.clusters, epochs=settings.train_epochs)
    result = quantise_model(
        path,
        context.calibration,
        precision=settings.precision,
        custom_objects=settings.custom_objects,
        allow_code=settings.allow_code,
        training=training,
    )
    model = read_model(result.model)
    validate(model)
    data = write_model(model) if needs_mending(model) else result.model
    done = f"Quantised to {settings.precision}" if result.converted else "Already quantised"
    if training:
        done += f", after {training.epochs} epochs of training-aware optimisation"
    history = History(
        source=Source(name=path.name, sha256=digest, format=result.source_format),
        stages=(Stage(name="quantise", description=done),),
        notes=tuple(result.notes),
    )
    return ModelArtifact(history, data, result.reference if result.converted else data)


def _with_integer_edges(work: ModelArtifact) -> ModelArtifact:
    model = read_model(work.uncompiled)
    changed = drop_float_edges(model.graph)
    if not changed:
        return work
    return work.after(
        Stage(name="quantise", description=f"Made {changed} float inputs and outputs integer"), write_model(model)
    )
