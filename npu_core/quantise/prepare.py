"""Put a float .tflite model in the form that the calibrator takes."""

import numpy as np

from npu_core.errors import InputError
from npu_core.graph import Graph, Model


def prepare_float_model(model: Model) -> None:
    for tensor in model.graph.inputs:
        if -1 in (tensor.shape_signature or ())[1:]:
            raise unknown_shape(tensor.name, tensor.shape_signature)
    for graph in model.subgraphs:
        _widen_half_weights(graph)
        for tensor in graph.tensors():
            if tensor.is_constant and tensor.dtype.kind == "f" and np.isnan(tensor.values).any():
                raise InputError(
                    f"The weights {tensor.name} contain NaN: training diverged. Use an earlier checkpoint."
                )


def fix_batch(model: Model) -> None:
    """A dynamic batch axis is stored as 1, so forgetting that it was dynamic fixes it at 1."""
    for tensor in model.graph.tensors():
        if -1 not in (tensor.shape_signature or ())[1:]:
            tensor.shape_signature = None


def unknown_shape(name: str, shape: object) -> InputError:
    return InputError(
        f"The model's input {name} has the shape {shape}, but an Ethos-U needs every size but the batch to be fixed. "
        "Build the model again with a fixed input shape."
    )


def _widen_half_weights(graph: Graph) -> None:
    """A float16 model keeps its weights behind DEQUANTIZE, where the calibrator would take them for activations."""
    for operator in list(graph.operators):
        if operator.kind == "DEQUANTIZE" and (half := operator.inputs[0]).is_constant and half.dtype == np.float16:
            operator.output.data = half.values.astype(np.float32)
            graph.operators.remove(operator)
