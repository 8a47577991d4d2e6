"""Puts TFLite_Detection_PostProcess in the form that TensorFlow Lite Micro runs: on floats, with stated shapes.

Converters leave its outputs without shapes for LiteRT to work out, and may give it quantised boxes and scores.
"""

import numpy as np

from npu_core.graph import Graph, Operator
from npu_core.graph.detection import is_postprocess, postprocess_shapes


def complete_postprocessing(graph: Graph) -> bool:
    """Returns whether anything changed."""
    changed = False
    for operator in list(filter(is_postprocess, graph.operators)):
        for tensor, shape in zip(operator.outputs, postprocess_shapes(operator), strict=True):
            changed |= tensor.shape != shape
            tensor.shape, tensor.shape_signature = shape, None
        conversions = []
        for slot, tensor in enumerate(operator.inputs):
            if tensor.quantisation and tensor.dtype.kind != "f":
                data = tensor.dequantise() if tensor.is_constant else None
                real = operator.inputs[slot] = tensor.derive("real", dtype=np.float32, quantisation=None, data=data)
                conversions += [] if tensor.is_constant else [Operator("DEQUANTIZE", [tensor], [real])]
                changed = True
        graph.replace([operator], [*conversions, operator])
    return changed
