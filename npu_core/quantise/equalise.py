"""Cross-layer equalisation: gives the channels of a tensor alike ranges, at no cost in cycles.

A tensor has one scale, so a channel with a small range is left with few levels. The layer that writes the channel can
multiply it by a gain, and the layers that read it can divide by the same gain, provided that all the operators between
them commute with a positive factor. A product with one factor for each channel, as in squeeze-and-excitation, counts as
such a layer. The float model computes the same function afterwards.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from npu_core.data import Dataset
from npu_core.graph import Array, Graph, Model, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import REDUCTIONS, RESHAPES, RESIZES, activation_bounds, operands_of
from npu_core.quantise.kernels import has_constant_weights, has_integer_kernel, is_real
from npu_core.quantise.observe import channels_last, reduce_rows, visible_activations
from npu_core.quantise.weights import LARGEST_WEIGHT, as_rows, from_rows

_HOMOGENEOUS = RESHAPES | RESIZES | {"RELU", "LEAKY_RELU", "PRELU", "AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD"}
#: One channel's extremes are less well known than a whole tensor's, so it is kept this far inside the range.
_MARGIN = 1.5
_LARGEST_GAIN = 256.0
#: Scaling the factors of a product takes an operator, which is negligible beside a tensor this much larger.
_LEAST_PLACES = 16
#: The powers of the gains that are tried. Full equalisation can move too much of the error into the readers' weights.
_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass
class _Group:
    """Tensors whose channels must all get the same gains, and the layers at their borders."""

    tensors: list[Tensor] = field(default_factory=list)
    writers: list[Operator] = field(default_factory=list)
    readers: list[Operator] = field(default_factory=list)


@dataclass(frozen=True)
class _Channels:
    peaks: Array
    variances: Array


def equalise(
    model: Model, samples: Dataset, is_clustered: Callable[[Operator], bool] = lambda _: False
) -> tuple[Model, int]:
    """A copy of the float model with its channels equalised, and the number of layers whose outputs changed."""
    model = model.copy()
    groups = [g for g in _groups(model.graph) if not any(op.kind != "MUL" and is_clustered(op) for op in g.readers)]
    if not groups:
        return model, 0
    channels, changed = _measure(model, [tensor for group in groups for tensor in group.tensors], samples), set()
    factors: dict[Operator, Array] = {}
    for group in groups:
        shares = np.max([(peaks := channels[t].peaks) / max(peaks.max(), 1e-30) for t in group.tensors], axis=0)
        full = np.where(shares > 0, np.clip(1 / (_MARGIN * shares + 1e-30), 1, _LARGEST_GAIN), 1)
        gains = min(
            (full**strength for strength in _STRENGTHS),
            key=lambda gains: sum(np.log(_noise(op, channels[_source(op)], gains)) for op in group.readers),
        )
        if gains.max() > 1:
            _apply(group, gains, factors)
            changed.update(group.writers)
    for product, factor in factors.items():
        _scale_excitation(model.graph, product, factor)
    return model, len(changed)


def _groups(graph: Graph) -> list[_Group]:
    parents: dict[Tensor, Tensor] = {}

    def root(tensor: Tensor) -> Tensor:
        while tensor in parents:
            tensor = parents[tensor]
        return tensor

    readers, fixed = graph.consumers(), {*graph.inputs, *graph.outputs}
    layers = [op for op in graph.operators if _is_layer(op) and len(readers[operands_of(op).weights]) == 1]
    layers += filter(_is_excitation, graph.operators)
    borders = set(layers)
    for operator in graph.operators:
        touched = {*operator.activations, *operator.outputs}
        if operator in borders and operator.kind == "MUL":
            touched -= {_source(operator), operator.output}
        elif operator in borders:
            operands = operands_of(operator)
            is_depthwise = operands.slots.channel_axis > 0
            if is_depthwise or operands.weights.shape[-1] == operands.source.shape[-1]:
                touched.discard(operands.source)
            if _is_scale_free(operator) and operands.output.shape[-1] == operands.channels:
                touched.discard(operands.output)
        elif carried := _carried(operator):
            touched -= {*carried, operator.output}
            for tensor in carried:
                if root(tensor) is not root(operator.output):
                    parents[root(operator.output)] = root(tensor)
        fixed |= touched
    groups: dict[Tensor, _Group] = defaultdict(_Group)
    for tensor in (tensor for operator in graph.operators for tensor in operator.outputs if is_real(tensor)):
        groups[root(tensor)].tensors.append(tensor)
    for operator in layers:
        groups[root(operator.output)].writers.append(operator)
        groups[root(_source(operator))].readers.append(operator)
    barred = set(map(root, fixed))
    return [group for key, group in groups.items() if key not in barred and group.writers and group.readers]


def _is_layer(operator: Operator) -> bool:
    return has_constant_weights(operator) and has_integer_kernel(operator)


def _is_excitation(operator: Operator) -> bool:
    """Whether it multiplies a larger tensor by one computed factor for each channel."""
    if operator.kind != "MUL" or len(operator.activations) != 2 or not is_real(operator.output):
        return False
    factors, source = sorted(operator.inputs, key=lambda tensor: tensor.size)
    is_by_channel = factors.shape[-1:] == source.shape[-1:] == (factors.size,)
    return is_by_channel and source.size >= _LEAST_PLACES * factors.size and _is_scale_free(operator)


def _source(layer: Operator) -> Tensor:
    return max(layer.inputs, key=lambda tensor: tensor.size) if layer.kind == "MUL" else operands_of(layer).source


def _is_scale_free(operator: Operator) -> bool:
    return all(bound == 0 or np.isinf(bound) for bound in activation_bounds(operator))


def _carried(operator: Operator) -> list[Tensor]:
    """The inputs whose gains the operator passes on to the same channels of its output."""
    kind, inputs = operator.kind, operator.inputs
    if len(operator.outputs) != 1 or not inputs or not _is_scale_free(operator):
        return []
    carried = []
    if kind in _HOMOGENEOUS or kind in REDUCTIONS - {"REDUCE_PROD"}:
        axes = inputs[1].values if kind in REDUCTIONS and inputs[1].is_constant else np.zeros(0, int)
        mixes_channels = len(inputs[0].shape) - 1 in axes % max(len(inputs[0].shape), 1)
        carried = [] if mixes_channels else inputs[:1]
    elif kind in ("ADD", "SUB"):
        carried = inputs
    elif kind == "MUL" and inputs[0] is not inputs[1]:  # the other factor is a gate or a constant
        carried = [max(inputs, key=lambda tensor: (not tensor.is_constant, tensor.size))]
    channels = operator.output.shape[-1:]
    return carried if channels and all(t.shape[-1:] == channels and not t.is_constant for t in carried) else []


def _measure(model: Model, tensors: list[Tensor], samples: Dataset) -> dict[Tensor, _Channels]:
    peaks, sums, squares = ({tensor: np.zeros(tensor.shape[-1]) for tensor in tensors} for _ in range(3))
    for values in visible_activations(model, tensors, samples):
        for tensor in tensors:
            rows = channels_last(tensor, values[tensor])
            weight = len(values[tensor]) / len(samples) / len(rows)
            peaks[tensor] = np.maximum(peaks[tensor], reduce_rows(np.maximum, abs(rows)))
            sums[tensor] += weight * reduce_rows(np.add, rows)
            squares[tensor] += weight * np.einsum("rc,rc->c", rows, rows)
    return {t: _Channels(peaks[t], np.maximum(squares[t] - sums[t] ** 2, 0)) for t in tensors}


def _noise(reader: Operator, source: _Channels, gains: Array) -> float:
    """An estimate of the rounding noise in a layer's output, if its input's channels get these gains."""
    step = (source.peaks * gains).max() / 255
    if reader.kind == "MUL" or operands_of(reader).slots.channel_axis:  # each channel has a weight scale of its own
        noise = (step / gains) ** 2
        return float(np.mean(noise / (noise + source.variances + 1e-30)) + 1e-30)
    weights = operands_of(reader).weights.values / gains
    rows = as_rows(reader, weights)
    weight_steps, taps = abs(rows).max(axis=1) / LARGEST_WEIGHT, rows.shape[1] // len(gains)
    from_weights = np.square(weight_steps).sum() * taps * (source.variances * gains**2).sum()
    return float(step**2 * np.square(weights).sum() + from_weights + 1e-30)


def _apply(group: _Group, gains: Array, factors: dict[Operator, Array]) -> None:
    """Scales the weights of the group's layers, and notes in `factors` what its products are to be scaled by."""
    for operator in group.writers:
        if operator.kind == "MUL":
            factors[operator] = factors.get(operator, 1) * gains
            continue
        operands = operands_of(operator)
        rows = as_rows(operator, operands.weights.values) * gains[:, None]
        operands.weights.data = from_rows(operator, rows).astype(np.float32)
        if (bias := operands.bias) is not None:  # which other layers may share
            scaled = bias.values.reshape(-1) * gains
            operator.inputs[operands.slots.bias] = Tensor.constant(bias.name, scaled, np.float32)
    for operator in group.readers:
        if operator.kind == "MUL":
            factors[operator] = factors.get(operator, 1) / gains
            continue
        weights = operands_of(operator).weights
        weights.data = (weights.values / np.repeat(gains, weights.shape[-1] // len(gains))).astype(np.float32)


def _scale_excitation(graph: Graph, product: Operator, scales: Array) -> None:
    """A depthwise layer does it, since its scale for each channel holds the number exactly."""
    source, out = _source(product), Emitter(product.output)
    factors = next(tensor for tensor in product.inputs if tensor is not source)
    weights, bias = (out.constant(values, np.float32) for values in (scales.reshape(1, 1, 1, -1), 0 * scales))
    scaled = out.conv(out.reshape(factors, weights.shape), weights, bias, depthwise=True)
    product.inputs = [source, out.reshape(scaled, factors.shape)]
    graph.replace([product], [*out.operators, product])
