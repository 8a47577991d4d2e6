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
    """A folder that an earlier run quantised may come with the settings that made it."""
    record, name = work.history.quantisation, work.history.source.name
    if settings.precision == "int16x8" and work.model is not None and record is None:
        if not any(tensor.dtype.name == "int16" for tensor in read_model(work.model).graph.tensors()):
            raise InputError(f"--precision int16x8 has no effect: {name} is quantised to 8 bits. Give the float model.")
    elif settings.precision == "int16x8" and (record is None or record.precision != "int16x8"):
        raise InputError(f"--precision int16x8 has no effect: {name} is already quantised. Give the float model.")
    idle = ["skip_repairs", "split_outputs", "float_inputs"] if record is None else []
    idle += [] if work.history.source.format in ("h5", "keras") else ["train_epochs"]
    for setting in idle:
        if getattr(settings, setting):
            flag = f"--{setting.replace('_', '-')}"
            raise InputError(f"{flag} has no effect: {name} is already quantised. Give the float model.")


def _cached_conversion(model: TrainedModel, context: Context) -> ModelArtifact:
    settings = context.settings
    tools = [installed_version(name) for name in CONVERTERS] if settings.calibration else None
    training = (settings.sparsity, settings.clusters, settings.layers) if settings.train_epochs else None
    inputs = (model.path.name, model.sha256, tools, training, settings.max_accuracy_drop)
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
    return ModelArtifact(history, data, data if result.reference == result.model else result.reference)


def _with_integer_edges(work: ModelArtifact) -> ModelArtifact:
    model = read_model(work.uncompiled)
    changed = drop_float_edges(model.graph)
    if not changed:
        return work
    return work.after(
        Stage(name="quantise", description=f"Made {changed} float inputs and outputs integer"), write_model(model)
    )
