"""Fine-tunes the integer model against the float one, a layer at a time (layer-wise reconstruction).

Each layer sees the inputs that the integer layers before it really give. Ridge regression moves its weights and bias
so that its outputs come closest to the float layer's, which makes up for part of the error so far. The weights are then
rounded with error feedback, as in GPTQ.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npu_core.data import Dataset
from npu_core.evaluate import Evaluator
from npu_core.graph import Array, Graph, Model, Operator
from npu_core.graph.operators import CONTROL_FLOW, STATEFUL, operands_of
from npu_core.graph.window import window_of
from npu_core.quantise.kernels import has_constant_weights, has_integer_kernel
from npu_core.quantise.lower import Lowered
from npu_core.quantise.observe import activations
from npu_core.quantise.weights import LARGEST_WEIGHT, Layer, as_rows, real_bias, weight_scales
from npu_core.support.integers import ceil_div

#: The values that all the samples may take in the largest tensor, and in all the layers' targets.
_MOST_HELD_VALUES, _MOST_TARGET_VALUES = 2**27, 2**26
_ROWS_PER_COLUMN, _LEAST_ROWS, _MOST_ROWS = 16, 1024, 8192
#: A covariance is quadratic in a layer's inputs, so a wider layer has only its bias tuned.
_MOST_COLUMNS = 4608
#: The ridge, as a share of each input's variance: a constant, and a part that grows as samples get scarce.
_RIDGE, _SCARCITY_RIDGE = 0.001, 0.25
#: A layer with this share of zeros was pruned, and its weights stay as they are.
_PRUNED_SHARE = 0.1
_BLOCK_COLUMNS = 64


@dataclass(frozen=True)
class _Target:
    positions: Array
    """For each sample, the places in the layer's output that are compared."""
    outputs: Array
    """The float layer's outputs there, before its activation: [groups, rows, channels of a group]."""


def can_fine_tune(graph: Graph) -> bool:
    """Whether the graph can be run a layer at a time, which state and loops prevent."""
    return not any(
        op.kind in STATEFUL | CONTROL_FLOW or any(t.is_variable for t in op.inputs) for op in graph.operators
    )


class FineTuner:
    """Holds the float model's targets, so that several integer forms of it can be tuned.

    A layer for which `keeps_weights` holds has only its bias tuned.
    """

    def __init__(self, model: Model, samples: Dataset, keeps_weights: Callable[[Operator], bool]) -> None:
        graph, self._keeps_weights = model.graph, keeps_weights
        largest = max(tensor.size for tensor in graph.tensors() if not tensor.is_constant)
        self._samples = samples.subset(max(_MOST_HELD_VALUES // largest, 8))
        self._readers = graph.consumers()
        layers = [op for op in graph.operators if _is_tunable(op)]
        most_rows = min(_MOST_ROWS, _MOST_TARGET_VALUES // max(sum(operands_of(op).channels for op in layers), 1))
        random = np.random.default_rng(0)
        positions = {op: _choose_positions(op, len(self._samples), most_rows, random) for op in layers}
        parts: dict[Operator, list[Array]] = {op: [] for op in layers}
        done, sources = 0, [operands_of(op).source for op in layers]
        for values in activations(model, sources, self._samples) if layers else ():
            count = len(values[sources[0]])
            for operator, source in zip(layers, sources, strict=True):
                patches = _patches(operator, values[source], positions[operator][done : done + count])
                weights, bias = _grouped(operator, len(patches))
                parts[operator].append((patches @ weights.mT + bias).astype(np.float32))
            done += count
        self._targets = {op: _Target(positions[op], np.concatenate(parts[op], axis=1)) for op in layers}

    def tune(self, lowered: Lowered) -> None:
        """Changes the weights and biases of an integer form of the model, in place."""
        graph = lowered.model.graph
        layers = {layer.integer: layer for layer in lowered.layers if layer.real in self._targets}
        last_use = {tensor: index for index, op in enumerate(graph.operators) for tensor in op.activations}
        known, start = dict(zip(graph.inputs, self._samples.arrays(graph.inputs), strict=True)), 0
        for index, operator in enumerate(graph.operators):
            if operator not in layers or operands_of(operator).source.is_constant:
                continue
            segment, start = graph.operators[start:index], index
            alive = [t for t in (*known, *(t for op in segment for t in op.outputs)) if last_use.get(t, -1) >= index]
            if new := [tensor for tensor in alive if tensor not in known]:
                results = Evaluator(Model([Graph(list(known), new, segment)])).run(list(known.values()))
                known.update(zip(new, results, strict=True))
            known = {tensor: known[tensor] for tensor in alive}
            self._fit(layers[operator], known[operands_of(operator).source])

    def _fit(self, layer: Layer, stored_inputs: Array) -> None:
        target, ours = self._targets[layer.real], operands_of(layer.integer)
        errors, real = layer.rounding_errors, operands_of(layer.real).weights
        if abs(errors).max() <= 1e-6 * abs(real.values).max():  # a sum or a selection, which is exact already
            return
        q = ours.source.q
        inputs = (_patches(layer.real, stored_inputs, target.positions, q.zero_point) - q.zero_point) * q.scale
        input_means, output_means = (each.mean(1, float, keepdims=True) for each in (inputs, target.outputs))
        weights, _ = _grouped(layer.real, len(inputs))
        is_free = len(self._readers[real]) == 1 and np.mean(real.values == 0) < _PRUNED_SHARE
        if is_free and not self._keeps_weights(layer.real) and weights.shape[2] <= _MOST_COLUMNS:
            inputs -= input_means
            hessian = _damped((inputs.mT @ inputs).astype(float) / inputs.shape[1], inputs.shape[1], q.scale)
            residuals = (target.outputs - output_means).astype(np.float32) - inputs @ weights.mT
            weights = weights + np.linalg.solve(hessian, inputs.mT @ residuals / inputs.shape[1]).mT
            scales = weight_scales(weights.reshape(ours.channels, -1), real_bias(layer.real), q, ours.output.q)
            integers = round_with_feedback(weights / scales.reshape(len(weights), -1, 1), hessian)
            layer.store_weights(integers.reshape(ours.channels, -1), scales)
        stored = as_rows(layer.real, operands_of(layer.integer).weights.dequantise()).reshape(weights.shape)
        layer.store_bias((output_means - input_means @ stored.mT).ravel())


def _is_tunable(operator: Operator) -> bool:
    if not (has_constant_weights(operator) and has_integer_kernel(operator)):
        return False
    return not operands_of(operator).slots.transposed and not operands_of(operator).source.is_constant


def _choose_positions(operator: Operator, samples: int, most_rows: int, random: np.random.Generator) -> Array:
    operands = operands_of(operator)
    places, columns = operands.output.size // operands.channels, operands.weights.size // operands.channels
    each = min(ceil_div(min(max(_ROWS_PER_COLUMN * columns, _LEAST_ROWS), most_rows), samples), places)
    return np.stack([random.choice(places, each, replace=False) for _ in range(samples)])


def _patches(operator: Operator, values: Array, positions: Array, padding: int = 0) -> Array:
    """The inputs that the layer's weights meet at some positions of each sample: [groups, rows, columns]."""
    operands, samples = operands_of(operator), np.arange(len(values))[:, None]
    if operator.kind == "FULLY_CONNECTED":
        rows = values.reshape(len(values), -1, operands.weights.shape[1])[samples, positions]
        return np.asarray(rows.reshape(1, positions.size, -1), np.float32)
    window = window_of(operator)
    image, *corner = np.unravel_index(positions, operands.output.shape[:3])
    y, x = (
        corner[axis][..., None] * window.stride[axis]
        - window.before[axis]
        + np.arange(window.kernel[axis]) * window.dilation[axis]
        for axis in (0, 1)
    )
    y, x = y[..., :, None], x[..., None, :]
    inside = (y >= 0) & (y < window.source[0]) & (x >= 0) & (x < window.source[1])
    at = samples[..., None, None], image[..., None, None], y % window.source[0], x % window.source[1]
    taps = np.where(inside[..., None], values[at], padding)
    depth = 1 if operands.slots.channel_axis else operands.weights.shape[3]
    by_group = taps.reshape(positions.size, -1, taps.shape[-1] // depth, depth).transpose(2, 0, 1, 3)
    return np.ascontiguousarray(by_group.reshape(len(by_group), positions.size, -1), np.float32)


def _grouped(operator: Operator, groups: int) -> tuple[Array, Array]:
    """The float weights as [groups, channels of a group, columns], and the bias as [groups, 1, channels of a group]."""
    rows = as_rows(operator, operands_of(operator).weights.values)
    return rows.reshape(groups, -1, rows.shape[1]), real_bias(operator).reshape(groups, 1, -1)


def _damped(covariance: Array, rows: int, input_step: float) -> Array:
    columns = covariance.shape[1]
    variances, share = np.einsum("gii->gi", covariance), _RIDGE + _SCARCITY_RIDGE * columns / rows
    ridge = share * (variances + 0.1 * np.median(variances, axis=1, keepdims=True) + input_step**2)
    return np.asarray(covariance + ridge[..., None] * np.eye(columns))


def round_with_feedback(weights: Array, hessian: Array) -> Array:
    """Rounds [groups, rows, columns] a column at a time, and lets the later columns make up for each error."""
    order = np.argsort(-np.einsum("gii->i", hessian), kind="stable")  # the columns that matter most go first
    backwards = order[::-1]
    upper = np.linalg.cholesky(hessian[:, backwards][:, :, backwards])[:, ::-1, ::-1]  # hessian = upper · upperᵀ
    feedback = np.ascontiguousarray((upper / np.einsum("gii->gi", upper)[:, None]).mT)
    wanted = np.ascontiguousarray(weights[..., order].mT)
    errors = np.zeros_like(wanted)
    for start in range(0, len(order), _BLOCK_COLUMNS):
        block = slice(start, start + _BLOCK_COLUMNS)
        aims = wanted[:, block] + feedback[:, block, :start] @ errors[:, :start]
        for column in range(start, start + aims.shape[1]):
            aim = aims[:, column - start] + (feedback[:, None, column, start:column] @ errors[:, start:column])[:, 0]
            errors[:, column] = wanted[:, column] - np.clip(np.round(aim), -LARGEST_WEIGHT, LARGEST_WEIGHT)
    return np.asarray(np.round(wanted - errors).mT[..., np.argsort(order)])
