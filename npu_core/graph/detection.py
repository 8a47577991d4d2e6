"""TFLite_Detection_PostProcess, the custom operator that decodes boxes and suppresses overlapping ones."""

import struct
from dataclasses import dataclass

import numpy as np
from flatbuffers import flexbuffers

from npu_core.graph.builder import Emitter
from npu_core.graph.model import Operator
from npu_core.graph.read import read_model
from npu_core.graph.write import write_model
from npu_core.support.errors import InputError

POSTPROCESS = "TFLite_Detection_PostProcess"


def is_postprocess(operator: Operator) -> bool:
    return operator.custom_code == POSTPROCESS


@dataclass(frozen=True)
class _Rows:
    """The number of rows in the outputs, and how many of them one detection fills."""

    total: int
    per_detection: int


def _rows(operator: Operator) -> _Rows:
    try:
        options = flexbuffers.Loads(operator.custom_options)
        classes = int(options["max_classes_per_detection"])
        rows = _Rows(int(options["max_detections"]) * classes, 1 if options.get("use_regular_nms") else classes)
    except (KeyError, TypeError, ValueError, IndexError, struct.error) as error:
        raise InputError(f"The model is damaged: the options of {POSTPROCESS} cannot be read ({error!r}).") from error
    if rows.total < 1 or (len(operator.inputs), len(operator.outputs)) != (3, 4):
        raise InputError(f"The model is damaged: {POSTPROCESS} needs three inputs, four outputs and room for a box.")
    return rows


def postprocess_shapes(operator: Operator) -> list[tuple[int, ...]]:
    """The shapes of its boxes, classes, scores and count, which follow from its options."""
    rows = _rows(operator).total
    return [(1, rows, 4), (1, rows), (1, rows), (1,)]


def with_cleared_detections(data: bytes) -> bytes:
    """The model with zeros in the rows past the count, where the kernel leaves whatever was in memory.

    Tensors keep their indices.
    """
    if POSTPROCESS.encode() not in data:
        return data
    model = read_model(data)
    for graph in model.subgraphs:
        for operator in list(filter(is_postprocess, graph.operators)):
            graph.replace([operator], _cleared(operator))
    return write_model(model)


def _cleared(operator: Operator) -> list[Operator]:
    (*results, count), rows, out = operator.outputs, _rows(operator), Emitter(operator.output)
    raw = [out.tensor(result, shape) for result, shape in zip(results, postprocess_shapes(operator), strict=False)]
    out.operators.append(operator.like(operator.inputs, [*raw, count]))
    for given, result in zip(raw, results, strict=True):
        detections = (np.arange(rows.total) // rows.per_detection).reshape(1, -1, *(1,) * (len(given.shape) - 2))
        found = out.tensor(given, detections.shape, dtype=bool)
        out.add("LESS", [out.constant(detections, np.float32), count], found)
        out.add("SELECT_V2", [found, given, out.constant([0], np.float32)], result)
    return out.operators
