"""Stage one: any trained model in, a quantised .tflite out."""

from pathlib import Path

from npu_core.cache import content_key
from npu_core.errors import InputError
from npu_core.graph import read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.graph.read import is_tflite
from npu_core.graph.rehearse import rehearse
from npu_core.graph.validate import needs_mending, validate
from npu_core.vela.compiled import is_compiled
from npu_gate.report.model import Source, Stage
from npu_gate.settings import Settings
from npu_gate.stages.context import Context, opened
from npu_gate.stages.reuse import CONVERTERS, installed_version, reused_bytes, reused_work
from npu_gate.stages.work import HISTORY, History, Work, read_input, sha256


def quantise(model: str | Path | Work, settings: Settings | Context) -> Work:
    """`model` is a file, a SavedModel, an earlier stage's folder or a URL of one. Quantised models pass through."""
    with opened(settings) as context:
        work = model if isinstance(model, Work) else _open(context.local(model), context)
        return _with_integer_edges(work) if context.settings.io == "integer" and work.compiled is None else work


def _open(path: Path, context: Context) -> Work:
    if (path / HISTORY).is_file():
        return Work.load(path)
    if path.is_dir():
        files = sorted(file for file in path.glob("*") if file.suffix == ".pb") + sorted(path.glob("variables/*"))
        digest = content_key(*(part for file in files for part in (file.name, read_input(file))))
    else:
        data = read_input(path)
        digest = sha256(data)
        if is_tflite(data) and _is_compiled(data, context):
            return Work(History(source=Source(name=path.name, sha256=digest, format="compiled")), None, None, data)
    settings, calibration = context.settings, context.calibration
    inputs = (
        "quantise",
        path.name,
        digest,
        calibration and calibration.digest,
        settings.precision,
        settings.allow_code,
    )
    tools = [installed_version(name) for name in CONVERTERS] if calibration else None
    training = (settings.train_epochs, settings.sparsity, settings.clusters) if settings.train_epochs else None
    if settings.custom_objects:  # the user's code may have changed, and with it anything that it imports
        return _convert(path, digest, context)
    return reused_work(context, (*inputs, tools, training), lambda: _convert(path, digest, context))


def _is_compiled(data: bytes, context: Context) -> bool:
    """Also refuses a damaged file, before any other code meets it."""

    def examine() -> bytes:
        model = read_model(data)
        validate(model)
        if is_compiled(model):
            return b"compiled"
        declined = rehearse(data, model)
        if declined and context.settings.verify:
            raise InputError(
                f"{declined}\nIf the model is sound and TFLM runs it, --no-verify judges it without running it."
            )
        return b""

    return bool(reused_bytes(context, ("examine", data, context.settings.verify), examine))


def _convert(path: Path, digest: str, context: Context) -> Work:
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
    return Work(history, data, result.reference if result.converted else data)


def _with_integer_edges(work: Work) -> Work:
    model = read_model(work.uncompiled)
    changed = drop_float_edges(model.graph)
    if not changed:
        return work
    return work.after(
        Stage(name="quantise", description=f"Made {changed} float inputs and outputs integer"), write_model(model)
    )
