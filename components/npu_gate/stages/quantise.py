"""Stage one: any trained model in, a quantised .tflite out."""

from dataclasses import asdict
from pathlib import Path

from npu_core.graph import read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.graph.validate import needs_mending, validate
from npu_core.support.errors import InputError
from npu_gate.report.model import Source, Stage
from npu_gate.report.model.quantisation import Quantisation
from npu_gate.settings import Settings
from npu_gate.workspace.artifact import History, ModelArtifact
from npu_gate.workspace.cache import CONVERTERS, cached_artifact, installed_version
from npu_gate.workspace.context import Context
from npu_gate.workspace.load import TrainedModel


def quantise(model: TrainedModel | ModelArtifact, context: Context) -> ModelArtifact:
    """Quantised models pass through."""
    settings = context.settings
    if settings.float_inputs and settings.io == "integer":
        raise InputError("--float-inputs and --io integer ask for opposite things. Leave one out.")
    work = model if isinstance(model, ModelArtifact) else _cached_conversion(model, context)
    _refuse_idle_settings(work, settings)
    return _with_integer_edges(work) if settings.io == "integer" and work.compiled is None else work


def _refuse_idle_settings(work: ModelArtifact, settings: Settings) -> None:
    """Settings for float models, given with a quantised one. A stage's folder may come with those that made it."""
    record, source = work.history.quantisation, work.history.source
    idle = {
        "--skip-repairs": settings.skip_repairs and record is None,
        "--split-outputs": settings.split_outputs and record is None,
        "--float-inputs": settings.float_inputs and record is None,
        "--train-epochs": settings.train_epochs and source.format not in ("h5", "keras"),
        "--precision int16x8": settings.precision == "int16x8" and not _is_16_bit(work),
    }
    for flag in filter(idle.get, idle):
        raise InputError(f"{flag} has no effect: {source.name} is already quantised. Give the float model.")


def _is_16_bit(work: ModelArtifact) -> bool:
    if record := work.history.quantisation:
        return record.precision == "int16x8"
    graph = read_model(work.model or work.compiled or b"").graph
    return any(tensor.dtype.name == "int16" for tensor in graph.tensors())


def _cached_conversion(model: TrainedModel, context: Context) -> ModelArtifact:
    settings = context.settings
    tools = [installed_version(name) for name in CONVERTERS] if settings.calibration else None
    training = (settings.sparsity, settings.clusters, settings.layers) if settings.train_epochs else None
    inputs = (model.path.name, model.sha256, tools, training, settings.max_accuracy_drop, bool(settings.evaluation))
    return cached_artifact(context, inputs, lambda: _convert(model.path, model.sha256, context), "quantise")


def _convert(path: Path, digest: str, context: Context) -> ModelArtifact:
    from npu_core.quantise import QuantiserOptions, Training, quantise_model

    settings, training = context.settings, None
    if settings.train_epochs:
        if settings.layers:
            raise InputError("--train-epochs trains every layer, so it cannot be combined with --layers.")
        training = Training(sparsity=settings.sparsity or 0.0, clusters=settings.clusters, epochs=settings.train_epochs)
    options = QuantiserOptions(
        settings.precision,
        frozenset(settings.skip_repairs),
        settings.split_outputs,
        settings.float_inputs,
        settings.task,
        settings.head,
        settings.max_accuracy_drop,
    )
    result = quantise_model(
        path,
        context.calibration,
        options,
        custom_objects=settings.custom_objects,
        allow_code=settings.allow_code,
        training=training,
        signature=settings.signature,
        input_shapes=settings.input_shape,
    )
    model = read_model(result.model)
    validate(model)
    data = write_model(model) if needs_mending(model) else result.model
    done = f"Quantised to {settings.precision}" if result.converted else "Already quantised"
    if training:
        done += f", after {training.epochs} epochs of training-aware optimisation"
    if result.outcome and result.outcome.repairs:
        done += f", with repairs: {', '.join(repair.name for repair in result.outcome.repairs)}"
    history = History(
        source=Source(name=path.name, sha256=digest, format=result.source_format),
        stages=(Stage(name="quantise", description=done),),
        notes=tuple(result.notes),
        quantisation=Quantisation(**asdict(result.outcome)) if result.outcome else None,
    )
    # A model that brings its own ranges needs no samples, and without any it is its own original.
    is_original = result.reference == result.model or not (settings.calibration or settings.evaluation)
    return ModelArtifact(history, data, data if is_original else result.reference)


def _with_integer_edges(work: ModelArtifact) -> ModelArtifact:
    model = read_model(work.uncompiled)
    changed = drop_float_edges(model.graph)
    if not changed:
        return work
    return work.after(
        Stage(name="quantise", description=f"Made {changed} float inputs and outputs integer"), write_model(model)
    )
