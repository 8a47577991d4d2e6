"""Takes each kind of model the shortest way to a quantised one."""

import logging
from dataclasses import dataclass
from pathlib import Path

from npu_core.data import Dataset
from npu_core.graph import Model, read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.quantise.calibrate import calibrate_and_quantise, missing_calibration
from npu_core.quantise.clusters import clustered_kernels, restore_clusters
from npu_core.quantise.coverage import arithmetic, float_notes
from npu_core.quantise.formats import SourceFormat, source_format
from npu_core.quantise.framework import convert
from npu_core.quantise.prepare import fix_batch, name_edges_like, prepare_float_model
from npu_core.quantise.request import Conversion, Precision, Request, Training
from npu_core.support.errors import InputError, require_extra
from npu_core.support.process import call_in_child

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Quantised:
    model: bytes
    #: The model as it was given, as a .tflite file: what accuracy is compared with.
    reference: bytes
    source_format: SourceFormat
    #: False if the file was already quantised and passed through unchanged.
    converted: bool
    notes: tuple[str, ...] = ()


def quantise_model(
    path: Path | str,
    calibration: Dataset | None,
    *,
    precision: Precision = "int8",
    custom_objects: str | None = None,
    allow_code: bool = False,
    training: Training | None = None,
) -> Quantised:
    """Quantise a Keras file, a SavedModel or a float .tflite model, with integer inputs and outputs and batch 1.

    `custom_objects` names a module or .py file that defines the model's custom layers. `allow_code` lets the model
    file's own code, such as Lambda layers, run.
    """
    path = Path(path)
    if precision not in ("int8", "int16x8"):
        raise InputError(f"The precision {precision!r} is unknown. Choose int8 or int16x8.")
    calibration = None if calibration is None else calibration.as_real_values()
    request = Request(path, source_format(path), calibration, precision, custom_objects, allow_code, training)
    if training is not None:
        _check_training(request, training)
    if request.source_format != "tflite":
        require_extra("tensorflow", "tensorflow", "Reading a Keras model or a SavedModel")
        logger.info("Converting %s with TensorFlow", path.name)
        return _finish(request, call_in_child("TensorFlow", convert, request))
    given = path.read_bytes()
    model = read_model(given)
    kind = arithmetic(model)
    if kind == "quantised":
        return Quantised(given, given, "tflite", False, (*_precision_notes(model, precision), *float_notes(model)))
    if kind == "dynamic-range":
        raise InputError(
            f"{path} is a dynamic-range model: its weights are quantised but it computes in float, which an Ethos-U "
            "cannot. Supply the original float model (Keras, SavedModel or .tflite) with --calibration data."
        )
    kernels = clustered_kernels(tensor.values for tensor in model.graph.tensors() if tensor.is_constant)
    return _finish(request, Conversion(given, given, False, kernels, ()))


def _check_training(request: Request, training: Training) -> None:
    if request.source_format not in ("h5", "keras"):
        raise InputError(
            f"Training-aware optimisation needs a Keras file, and {request.path} is not one. "
            "Give the .h5 or .keras file, or use --sparsity and --clusters, which need no training."
        )
    if request.calibration is None or request.calibration.labels is None:
        raise InputError(
            "Training-aware optimisation needs labels. Supply --calibration data with a class for each sample."
        )
    if training.quantisation_aware and request.precision != "int8":
        raise InputError("Quantisation-aware training is for int8 only. Turn it off, or use --precision int8.")


def _precision_notes(model: Model, precision: Precision) -> list[str]:
    if precision == "int8" or any(tensor.dtype.name == "int16" for tensor in model.graph.tensors()):
        return []
    return ["The model is already quantised to 8 bits and stays so. For int16x8, give the float model."]


def _finish(request: Request, conversion: Conversion) -> Quantised:
    model = read_model(conversion.model)
    if conversion.is_quantised:
        drop_float_edges(model.graph)
        notes = restore_clusters(model.graph, conversion.clustered_kernels)
    elif request.calibration is None:
        raise missing_calibration(request.path)
    else:
        prepare_float_model(model, request.precision)
        arguments = write_model(model), request.calibration, request.precision, conversion.clustered_kernels
        quantised, notes = call_in_child("LiteRT's quantiser", calibrate_and_quantise, *arguments)
        model = read_model(quantised)
    fix_batch(model)
    name_edges_like(model.graph, read_model(conversion.reference).graph)
    all_notes = (*conversion.notes, *notes, *float_notes(model))
    return Quantised(write_model(model), conversion.reference, request.source_format, True, all_notes)
