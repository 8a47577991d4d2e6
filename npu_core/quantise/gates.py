"""Gated activations, x · gate(x): hard swish and SiLU.

They do not commute with a factor, so they stop equalisation. If the gate reads x through a 1×1 depthwise layer, that
layer can undo each channel's gain for the gate alone, and the product carries the gain on. This takes the NPU up to two
more passes over the tensor, which is less than 16 bits would cost it and the layers on either side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array, Graph, Model, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import activation_bounds, operands_of
from npu_core.quantise.kernels import has_constant_weights
from npu_core.quantise.weights import real_bias

#: Below this, the logistic rounds to zero in 8 bits.
_LOGISTIC_CLOSED = -8.0


@dataclass(frozen=True)
class Gate:
    """A gated activation of the output of a weighted layer."""

    layer: Operator
    operator: Operator
    """The HARD_SWISH, or the LOGISTIC of a SiLU."""
    output: Tensor


def find_gates(graph: Graph) -> Iterator[Gate]:
    readers = graph.consumers()
    for layer in filter(has_constant_weights, graph.operators):
        x, after = layer.output, readers[layer.output]
        is_free = len(readers[operands_of(layer).weights]) == 1 and activation_bounds(layer) == (-np.inf, np.inf)
        if not is_free or x in graph.outputs or len(x.shape) != 4 or x.shape[0] != 1:
            continue
        if [op.kind for op in after] == ["HARD_SWISH"]:
            yield Gate(layer, after[0], after[0].output)
        elif [op.kind for op in after] == ["LOGISTIC", "MUL"] and set(after[1].inputs) == {x, after[0].output}:
            yield Gate(layer, after[0], after[1].output)


def separate_gates(model: Model, chosen: Sequence[Gate]) -> Model:
    """A copy of the float model, computing the same function, in which these gates have a depthwise layer."""
    result = model.copy()
    graph = result.graph
    twins = dict(zip(model.graph.operators, graph.operators, strict=True))
    for gate in chosen:
        layer, operator = twins[gate.layer], twins[gate.operator]
        x, out = layer.output, Emitter(operator.output)

        def scaled(factor: float, offset: float, activation: str, x: Tensor = x, out: Emitter = out) -> Tensor:
            weights = out.constant(np.full((1, 1, 1, x.shape[3]), factor), np.float32)
            bias = out.constant(np.full(x.shape[3], offset), np.float32)
            return out.conv(x, weights, bias, activation=activation, depthwise=True)

        if operator.kind == "HARD_SWISH":  # (x / 6) · ReLU6(x + 3)
            operands = operands_of(layer)
            operands.weights.data = operands.weights.values / np.float32(6)
            layer.inputs[operands.slots.bias :] = [out.constant(real_bias(layer) / 6, np.float32)]
            last = out.binary("MUL", x, scaled(6, 3, "RELU6"))
        else:
            last = out.unary("LOGISTIC", scaled(1, 0, "NONE"))
            product = next(op for op in graph.operators if x in op.inputs and op is not operator)
            product.inputs = [x, operator.output]
        graph.replace([operator], out.write_to(last, operator.output))
    return result


def gate_floors(graph: Graph) -> dict[Tensor, Array]:
    """For each x that is only read as x · gate(x), the value of each channel below which the gate is closed."""
    readers, floors = graph.consumers(), {}
    for x, after in list(readers.items()):
        if len(after) != 2 or after[1].kind != "MUL" or x in (*graph.inputs, *graph.outputs) or x.is_constant:
            continue
        gate, slopes, offsets = after[0], np.ones(1), np.zeros(1)
        if gate.kind == "DEPTHWISE_CONV_2D" and has_constant_weights(gate) and gate.output.shape == x.shape:
            slopes, offsets = gate.inputs[1].values.reshape(-1), real_bias(gate)
            if len(slopes) != x.shape[-1] or slopes.min() <= 0:
                continue
            if activation_bounds(gate)[0] != 0 and len(readers[gate.output]) == 1:
                gate = readers[gate.output][0]
        is_gate = gate.kind == "LOGISTIC" or (gate.kind == "DEPTHWISE_CONV_2D" and activation_bounds(gate)[0] == 0)
        if is_gate and readers[gate.output] == after[1:] and gate.output not in graph.outputs:
            closed = _LOGISTIC_CLOSED if gate.kind == "LOGISTIC" else 0.0
            floors[x] = ((closed - offsets) / slopes).astype(np.float32)
    return floors
