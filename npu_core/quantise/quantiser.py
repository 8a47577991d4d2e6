"""Takes each kind of model the shortest way to a quantised one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from npu_core.data import Dataset
from npu_core.graph import Model, Tensor, read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.graph.operators import WEIGHTED
from npu_core.importers import import_model
from npu_core.normalise import normalise
from npu_core.quantise.clusters import clustered_kernels, restore_clusters
from npu_core.quantise.coverage import arithmetic, float_notes
from npu_core.quantise.formats import SourceFormat, source_format
from npu_core.quantise.framework import convert
from npu_core.quantise.outcome import Outcome, QuantiserOptions
from npu_core.quantise.request import Conversion, Request, Training, missing_calibration
from npu_core.support.errors import InputError, require_extra
from npu_core.support.process import call_in_child

logger = logging.getLogger(__name__)

_DEFAULTS = QuantiserOptions()


@dataclass(frozen=True)
class Quantised:
    model: bytes
    reference: bytes
    """The model as it was given, as a static .tflite file: what accuracy is compared with."""
    source_format: SourceFormat
    converted: bool
    """False if the model came quantised."""
    notes: tuple[str, ...] = ()
    outcome: Outcome | None = None
    """None unless the ranges are ours."""


def quantise_model(
    path: Path | str,
    calibration: Dataset | None,
    options: QuantiserOptions = _DEFAULTS,
    *,
    custom_objects: str | None = None,
    allow_code: bool = False,
    training: Training | None = None,
    signature: str | None = None,
    input_shapes: Sequence[str] = (),
) -> Quantised:
    """Quantise a Keras, SavedModel, ONNX, torch.export or float .tflite model, with integer edges and a batch of 1.

    `custom_objects` names a module or .py file that defines the model's custom layers. `allow_code` lets the model
    file's own code, such as Lambda layers, run.
    """
    path = Path(path)
    calibration = None if calibration is None else calibration.as_real_values()
    kind = source_format(path)
    request = Request(path, kind, calibration, options.precision, custom_objects, allow_code, training, signature)
    if training is not None:
        _check_training(request, training)
    if signature is not None and kind not in ("tflite", "saved_model"):
        raise InputError(f"--signature has no effect: {path} is neither a .tflite file nor a SavedModel.")
    if input_shapes and kind not in ("onnx", "pt2"):
        raise InputError(f"--input-shape has no effect: {path} is neither an ONNX nor a torch.export file.")
    if kind == "tflite":
        static = normalise(path.read_bytes(), signature)
        return _from_graph(request, options, static.data, static.data, static.changes)
    if kind in ("onnx", "pt2"):
        measure = None if calibration is None else partial(_measure_ranges, calibration)
        imported = import_model(path, input_shapes=input_shapes, measure_ranges=measure)
        static = normalise(write_model(imported.model))
        reference = write_model(imported.reference) if imported.is_quantised else static.data
        return _from_graph(request, options, static.data, reference, (*imported.notes, *static.changes))
    require_extra("tensorflow", "tensorflow", "Reading a Keras model or a SavedModel")
    logger.info("Converting %s with TensorFlow", path.name)
    conversion = call_in_child("TensorFlow", convert, request)
    static = normalise(conversion.model)
    reference = static.data if conversion.reference == conversion.model else normalise(conversion.reference).data
    conversion = replace(conversion, model=static.data, reference=reference, notes=(*conversion.notes, *static.changes))
    return _trained(request, conversion) if conversion.is_quantised else _calibrated(request, options, conversion)


def _check_training(request: Request, training: Training) -> None:
    if request.source_format not in ("h5", "keras"):
        raise InputError(
            f"Training-aware optimisation (--train-epochs) needs a Keras file, and {request.path} is not one. "
            "Give the .h5 or .keras file, or use --sparsity and --clusters, which need no training."
        )
    if request.calibration is None or request.calibration.labels is None:
        raise InputError(
            "Training-aware optimisation needs labels. Supply --calibration data with a class for each sample."
        )
    if training.quantisation_aware and request.precision != "int8":
        raise InputError("Quantisation-aware training is for int8 only. Turn it off, or use --precision int8.")


def _measure_ranges(calibration: Dataset, model: Model) -> Mapping[Tensor, tuple[float, float]]:
    from npu_core.quantise.observe import calibration_subset, observe

    seen = observe(model, calibration_subset(calibration.hold_back()[0], model.graph.inputs))
    return {tensor: (float(lows.min()), float(seen.highs[tensor].max())) for tensor, lows in seen.lows.items()}


def _from_graph(
    request: Request, options: QuantiserOptions, data: bytes, reference: bytes, notes: tuple[str, ...]
) -> Quantised:
    model = read_model(data)
    kind = arithmetic(model)
    if kind == "quantised":
        return Quantised(data, reference, request.source_format, False, (*notes, *float_notes(model)))
    if kind == "dynamic-range":
        raise InputError(
            f"{request.path} is a dynamic-range model: its weights are quantised but it computes in float, which an "
            "Ethos-U cannot. Supply the original float model (Keras, SavedModel or .tflite) with --calibration data."
        )
    weights = [op.inputs[1] for op in model.graph.operators if op.kind in WEIGHTED and op.inputs[1].is_constant]
    kernels = clustered_kernels(tensor.values for tensor in dict.fromkeys(weights))
    return _calibrated(request, options, Conversion(reference, data, False, kernels, notes))


def _calibrated(request: Request, options: QuantiserOptions, conversion: Conversion) -> Quantised:
    from npu_core.quantise.calibrate import calibrate_and_quantise

    if request.calibration is None:
        raise missing_calibration(request.path)
    arguments = conversion.model, request.calibration, options, conversion.clustered_kernels
    result = call_in_child("The quantiser", calibrate_and_quantise, *arguments)
    model = read_model(result.model)
    _name_like(model.graph.inputs, read_model(conversion.reference).graph.inputs)
    notes = (*conversion.notes, *result.notes, *float_notes(model))
    data = normalise(write_model(model)).data
    return Quantised(data, conversion.reference, request.source_format, True, notes, result.outcome)


def _trained(request: Request, conversion: Conversion) -> Quantised:
    """A model whose ranges come from quantisation-aware training."""
    model, original = read_model(conversion.model), read_model(conversion.reference).graph
    drop_float_edges(model.graph)
    notes = (*conversion.notes, *restore_clusters(model.graph, conversion.clustered_kernels), *float_notes(model))
    _name_like(model.graph.inputs + model.graph.outputs, original.inputs + original.outputs)
    return Quantised(write_model(model), conversion.reference, request.source_format, True, notes)


def _name_like(edges: Sequence[Tensor], originals: Sequence[Tensor]) -> None:
    """Data is matched to inputs by name, and the same data must feed both graphs."""
    for tensor, source in zip(edges, originals, strict=True):
        tensor.name = source.name
