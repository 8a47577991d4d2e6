"""Small changes to a model before and after LiteRT quantises it."""

import numpy as np

from npu_core.graph import Graph, Model, Operator
from npu_core.graph.options import make_options
from npu_core.quantise.request import Precision
from npu_core.support.errors import InputError


def prepare_float_model(model: Model, precision: Precision) -> None:
    for tensor in model.graph.inputs:
        if -1 in (tensor.shape_signature or ())[1:]:
            raise unknown_shape(tensor.name, tensor.shape_signature)
        if len(tensor.shape) == 4 and tensor.shape[0] > 1:
            raise InputError(
                f"The model's input {tensor.name} has a fixed batch of {tensor.shape[0]}. "
                "Export it with a batch of 1 or None, or give the Keras file."
            )
    for graph in model.subgraphs:
        _widen_half_weights(graph)
        graph.operators = [new for old in graph.operators for new in _with_integer_kernels(old, precision)]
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


def name_edges_like(graph: Graph, original: Graph) -> None:
    """Data is matched to inputs by name, and the same data must feed both graphs."""
    for tensor, source in zip(graph.inputs + graph.outputs, original.inputs + original.outputs, strict=True):
        tensor.name = source.name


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


def _with_integer_kernels(operator: Operator, precision: Precision) -> list[Operator]:
    """The same arithmetic in operators that LiteRT can quantise. Layer normalisation is where these turn up."""
    if not operator.outputs or operator.output.dtype != np.float32:
        return [operator]
    inputs, output = operator.inputs, operator.output
    if operator.kind == "SQUARE":
        return [Operator("MUL", inputs * 2, [output], make_options("Mul"))]
    if operator.kind == "SQUARED_DIFFERENCE" and precision == "int16x8":
        difference = output.derive("difference")
        return [
            Operator("SUB", inputs, [difference], make_options("Sub", potScaleInt16=False)),
            Operator("MUL", [difference] * 2, [output], make_options("Mul")),
        ]
    if operator.kind == "DIV" and inputs[1].is_constant and inputs[1].values.all():
        options = make_options("Mul", fusedActivationFunction=getattr(operator.options, "fusedActivationFunction", 0))
        reciprocal = inputs[1].derive("reciprocal", data=1 / inputs[1].values)
        return [Operator("MUL", [inputs[0], reciprocal], [output], options)]
    return [operator]
