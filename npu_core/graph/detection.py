"""TFLite_Detection_PostProcess, the custom operator that decodes boxes and suppresses overlapping ones."""

import struct

from flatbuffers import flexbuffers

from npu_core.graph.model import Operator
from npu_core.support.errors import InputError

POSTPROCESS = "TFLite_Detection_PostProcess"


def is_postprocess(operator: Operator) -> bool:
    return operator.custom_code == POSTPROCESS


def postprocess_shapes(operator: Operator) -> list[tuple[int, ...]]:
    """The shapes of its boxes, classes, scores and count, which follow from its options."""
    try:
        options = flexbuffers.Loads(operator.custom_options)
        rows = int(options["max_detections"]) * int(options["max_classes_per_detection"])
    except (KeyError, TypeError, ValueError, IndexError, struct.error) as error:
        raise InputError(f"The model is damaged: the options of {POSTPROCESS} cannot be read ({error!r}).") from error
    if rows < 1 or (len(operator.inputs), len(operator.outputs)) != (3, 4):
        raise InputError(f"The model is damaged: {POSTPROCESS} needs three inputs, four outputs and room for a box.")
    return [(1, rows, 4), (1, rows), (1, rows), (1,)]
