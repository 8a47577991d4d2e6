"""Keeps Vela from giving one layer another's bias.

Vela encodes equal weights once, and reuses the biases with them whenever the scales are equal too. Trained layers never
agree like that, but those that the rules make up do: sums of ones, at a scale of one, with a zero point in the bias.
"""

import math
from collections.abc import Collection

import numpy as np

from npu_core.graph import Graph, Operator, Quantisation
from npu_core.graph.operators import WEIGHT_SLOTS

_LAYERS = {kind for kind, slots in WEIGHT_SLOTS.items() if not slots.transposed}


def separate_shared_weights(graph: Graph, untouched: Collection[Operator]) -> bool:
    """Double the weights of new layers, and halve their scales, until no two clash. False if that is not exact."""
    layers = [operator for operator in graph.operators if _is_layer(operator)]
    biases: dict[tuple[object, ...], bytes] = {}
    for operator in sorted(layers, key=lambda operator: operator not in untouched):
        while biases.setdefault(_key(operator), _bias(operator)) != _bias(operator) and operator not in untouched:
            if not _double(operator):
                return False
    return True


def _is_layer(operator: Operator) -> bool:
    tensors = (*operator.inputs[:2], *operator.outputs)
    quantised = operator.kind in _LAYERS and all(tensor.quantisation is not None for tensor in tensors)
    return quantised and operator.activations == operator.inputs[:1] and operator.output.q.scale > 0


def _factors(operator: Operator) -> list[float]:
    x, weights = operator.inputs[:2]
    factors: list[float] = (x.q.scale * weights.q.scales.astype(np.float64) / operator.output.q.scale).tolist()
    return factors


def _key(operator: Operator) -> tuple[object, ...]:
    weights = operator.inputs[1]
    return weights.shape, hash(weights.values.tobytes()), tuple(_factors(operator))


def _bias(operator: Operator) -> bytes:
    bias = operator.optional_input(2)
    return b"" if bias is None or not bias.values.any() else bias.values.astype(np.int64).tobytes()


def _double(operator: Operator) -> bool:
    (x, weights), bias = operator.inputs[:2], operator.optional_input(2)
    steps, limits = weights.values.astype(int) - weights.q.zero_point, np.iinfo(weights.dtype)
    doubled = 2 * steps + weights.q.zero_point
    # A factor of one never rounds; another power of two rounds alike if the sums are even already.
    even = bias is not None and not (steps % 2).any() and not (bias.values % 2).any()
    exact = all(math.frexp(factor)[0] == 0.5 and (factor == 1 or even) for factor in _factors(operator))
    if bias is None or not exact or not steps.any() or doubled.min() <= limits.min or doubled.max() > limits.max:
        return False
    halved = Quantisation.of(weights.q.scales / 2, weights.q.zero_points, weights.q.axis)
    operator.inputs = [
        x,
        weights.derive("doubled", data=doubled.astype(weights.dtype), quantisation=halved),
        bias.derive(
            "doubled", data=2 * bias.values, quantisation=Quantisation.of(halved.scales * np.float32(x.q.scale))
        ),
    ]
    return True
