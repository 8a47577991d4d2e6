"""Rewrites a float model, before it is calibrated, into operators that have integer kernels on the NPU."""

from collections.abc import Callable, Mapping

import numpy as np

from npu_core.graph import Graph, Model, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.options import ACTIVATIONS, make_options
from npu_core.support.errors import InputError

#: Stands for infinity in a constant, as in an attention mask.
_LARGEST_CONSTANT = 1e30
_ACTIVATION_NAMES = {code: name for name, code in ACTIVATIONS.items()}

Rewrite = Callable[[Emitter, Operator, Mapping[Tensor, Operator]], Tensor | None]
"""Emits the same arithmetic as an operator, given the graph's producers; or gives None to leave it."""


def prepare_float_model(model: Model) -> None:
    for tensor in model.graph.inputs:
        if len(tensor.shape) == 4 and tensor.shape[0] > 1:
            raise InputError(
                f"The model's input {tensor.name} has a fixed batch of {tensor.shape[0]}. "
                "Export it with a batch of 1 or None, or give the Keras file."
            )
    for graph in model.subgraphs:
        _widen_half_weights(graph)
        for tensor in graph.tensors():
            if tensor.is_constant and tensor.dtype == np.float32 and not np.isfinite(tensor.values).all():
                if np.isnan(tensor.values).any():
                    raise InputError(
                        f"The weights {tensor.name} contain NaN: training diverged. Use an earlier checkpoint."
                    )
                tensor.data = tensor.values.clip(-_LARGEST_CONSTANT, _LARGEST_CONSTANT)
    graph, producers = model.graph, model.graph.producers()
    graph.operators = [new for old in graph.operators for new in _rewritten(old, producers)]
    graph.remove_dead_operators()


def _widen_half_weights(graph: Graph) -> None:
    """A float16 model keeps its weights behind DEQUANTIZE, where they would be taken for activations."""
    for operator in list(graph.operators):
        if operator.kind == "DEQUANTIZE" and (half := operator.inputs[0]).is_constant and half.dtype == np.float16:
            operator.output.data = half.values.astype(np.float32)
            graph.operators.remove(operator)


def _rewritten(operator: Operator, producers: Mapping[Tensor, Operator]) -> list[Operator]:
    if operator.kind not in _REWRITES or operator.output.dtype != np.float32 or not operator.activations:
        return [operator]
    out = Emitter(operator.output)
    result = _REWRITES[operator.kind](out, operator, producers)
    return [operator] if result is None else out.write_to(result, operator.output)


def _square(out: Emitter, operator: Operator, _: Mapping[Tensor, Operator]) -> Tensor:
    return out.binary("MUL", operator.inputs[0], operator.inputs[0])


def _negation(out: Emitter, operator: Operator, _: Mapping[Tensor, Operator]) -> Tensor:
    return out.binary("MUL", operator.inputs[0], out.constant([-1], np.float32))


def _power(out: Emitter, operator: Operator, _: Mapping[Tensor, Operator]) -> Tensor | None:
    x, exponent = operator.inputs
    if not exponent.is_constant or exponent.size > 1 or (power := exponent.values.item()) not in (2, 3, -0.5):
        return None
    if power < 0:
        return out.unary("RSQRT", x)
    square = out.binary("MUL", x, x)
    return square if power == 2 else out.binary("MUL", square, x)


def _division(out: Emitter, operator: Operator, producers: Mapping[Tensor, Operator]) -> Tensor | None:
    """By a constant, or by a square root as in layer normalisation."""
    x, divisor = operator.inputs
    if divisor.is_constant and divisor.values.all():
        reciprocal = out.constant(1 / divisor.values, np.float32)
    elif divisor in producers and producers[divisor].kind == "SQRT":
        reciprocal = out.unary("RSQRT", producers[divisor].inputs[0])
    else:
        return None
    return out.binary("MUL", x, reciprocal, _ACTIVATION_NAMES[getattr(operator.options, "fusedActivationFunction", 0)])


def _sum_of_many(out: Emitter, operator: Operator, _: Mapping[Tensor, Operator]) -> Tensor:
    total, *others = operator.inputs
    for other in others:
        total = out.binary("ADD", total, other)
    return total


def _product_with_constant(out: Emitter, operator: Operator, _: Mapping[Tensor, Operator]) -> Tensor | None:
    """As a fully connected layer, the matrix gets a scale for each column, and the activations may have 16 bits."""
    x, matrix = operator.inputs
    if not matrix.is_constant or operator.options.adjX or matrix.size != np.prod(matrix.shape[-2:]):
        return None
    values = matrix.values.reshape(matrix.shape[-2:])
    weights = out.constant(values if operator.options.adjY else values.T, np.float32)
    result = out.tensor(x, (*x.shape[:-1], weights.shape[0]))
    return out.add("FULLY_CONNECTED", [x, weights], result, make_options("FullyConnected", keepNumDims=True))


_REWRITES: dict[str, Rewrite] = {
    "SQUARE": _square,
    "NEG": _negation,
    "POW": _power,
    "DIV": _division,
    "ADD_N": _sum_of_many,
    "BATCH_MATMUL": _product_with_constant,
}
