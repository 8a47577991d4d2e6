"""Convolutions, poolings and moves of data, computed as LiteRT's reference kernels compute them.

Each function takes an operator and gives a function that computes it, or None for a variant that it does not cover.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npu_core.arithmetic import (
    Convolution,
    Requantiser,
    Rounding,
    Stencil,
    max_pool,
    narrow_multiplier,
    quantise_multiplier,
    sum_pool,
)
from npu_core.arithmetic.window import Pair
from npu_core.evaluate.delegated import Function, tabulated
from npu_core.evaluate.moves import concatenation, selection, transposition
from npu_core.graph import Array, Operator, Tensor
from npu_core.graph.operators import BINARY, RESHAPES, UNARY, fused_bounds, is_feature_map, operands_of
from npu_core.graph.schema import OPAQUE
from npu_core.graph.window import window_of

_LARGEST_SCALE = 128
_MOST_PADDING = 256  # Ours is held in memory, while the reference kernels only skip it.
_WEIGHT_TYPES = {"int8": "int8", "uint8": "uint8", "int16": "int8"}


def _round_half_away(values: Array) -> Array:
    # Adding a half would round the double just below it upwards.
    rounded: Array = np.trunc(values + np.copysign(np.nextafter(0.5, 0), values, dtype=np.float64))
    return rounded


def activation_range(activation: int, output: Tensor) -> Pair:
    """The least and greatest outputs that a fused activation lets through."""
    limits = np.iinfo(output.dtype)
    real = np.array(fused_bounds(activation), np.float32)
    low, high = np.clip(_round_half_away(real / output.q.scales[0]) + output.q.zero_point, limits.min, limits.max)
    return int(low), int(high)


def output_range(operator: Operator) -> Pair:
    """The least and greatest outputs of an operator that can fuse an activation."""
    return activation_range(operator.options.fusedActivationFunction, operator.output)


def _is_integer_layer(operator: Operator, x: Tensor, rank: int | None = 4) -> bool:
    return (
        operator.options is not None
        and operator.activations == [x]
        and all(t.dtype == x.dtype and is_feature_map(t) for t in (x, operator.output))
        and (rank is None or len(x.shape) == len(operator.output.shape) == rank)
        and (x.dtype != np.int16 or x.q.zero_point == operator.output.q.zero_point == 0)
    )


def _has_weights(x: Tensor, weights: Tensor, bias: Tensor | None, output: Tensor, rank: int, axis: int = 0) -> bool:
    return (
        len(weights.shape) == rank
        and weights.size > 0
        and weights.dtype.name == _WEIGHT_TYPES[x.dtype.name]
        and weights.quantisation is not None
        and len(weights.q.scales) in ((1,) if x.dtype == np.uint8 else (1, weights.shape[axis]))
        and (x.dtype == np.uint8 or not weights.q.zero_points.any())
        and (bias is None or (bias.size == weights.shape[axis] and bias.dtype.kind == "i"))
        # The kernels of 16-bit layers choose their arithmetic by the type of the bias.
        and (bias is not None or x.dtype != np.int16)
        and _stays_in_range(x, weights, bias, output, axis)
    )


def _stays_in_range(x: Tensor, weights: Tensor, bias: Tensor | None, output: Tensor, axis: int) -> bool:
    """Whether no input can make the reference kernel's own integers wrap round, as ours would not."""
    others = tuple(other for other in range(len(weights.shape)) if other != axis)
    largest = np.abs(_centred(weights)).sum(axis=others, dtype=np.float64) * 2 ** (8 * x.dtype.itemsize)
    largest += 0 if bias is None else np.abs(bias.values.ravel(), dtype=np.float64)
    scales = _real_scales(x, weights, output)
    # 32-bit sums are shifted left before a multiplier above one is applied.
    growth = scales if bias is not None and bias.dtype == np.int64 else np.maximum(2 * scales, 1)
    return bool(((largest * growth < 2**31) & (scales >= 0) & (scales < _LARGEST_SCALE)).all())


def _window(operator: Operator, result: Tensor) -> Stencil | None:
    """The operator's window, if it takes as many positions as `result` has."""
    window = window_of(operator)
    if min(*window.stride, *window.dilation, *window.kernel) < 1 or window.result != _plane(result):
        return None
    taps = Stencil(window.kernel, window.stride, window.dilation, window.before, window.result)
    return taps if max(window.before) <= _MOST_PADDING else None


def _operands(operator: Operator) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    layer = operands_of(operator)
    return layer.source, layer.weights, layer.bias, layer.output


def _plane(tensor: Tensor) -> Pair:
    return tensor.shape[1], tensor.shape[2]


def _on_images(function: Function, x: Tensor, output: Tensor) -> Function:
    """Folds the sample axis into the tensor's own batch axis."""
    return lambda values: function(values.reshape(-1, *x.shape[1:])).reshape(len(values), *output.shape)


def _real_scales(x: Tensor, weights: Tensor, output: Tensor) -> Array:
    return x.q.scale * weights.q.scales.astype(np.float64) / output.q.scale


def _requantiser(operator: Operator, x: Tensor, weights: Tensor, bias: Tensor | None) -> Requantiser:
    output = operator.output
    multiplier, shift = quantise_multiplier(_real_scales(x, weights, output))
    rounding = Rounding.DOUBLE
    if bias is not None and bias.dtype == np.int64:
        (multiplier, shift), rounding = narrow_multiplier(multiplier, shift), Rounding.NATURAL
    biases = 0 if bias is None else bias.values.ravel()
    return Requantiser(biases, multiplier, shift, rounding, output.q.zero_point, *output_range(operator), output.dtype)


def _centred(weights: Tensor) -> Array:
    return weights.values.astype(np.int16) - weights.q.zero_point


def convolution(operator: Operator) -> Function | None:
    x, weights, bias, output = _operands(operator)
    depthwise = operator.kind == "DEPTHWISE_CONV_2D"
    if not (_is_integer_layer(operator, x) and _has_weights(x, weights, bias, output, 4, 3 if depthwise else 0)):
        return None
    volume = _centred(weights).swapaxes(0, 3) if depthwise else _centred(weights)
    window = _window(operator, output)
    suits = volume.shape[3] == 1 and len(volume) % x.shape[3] == 0 if depthwise else volume.shape[3] == x.shape[3]
    if window is None or not suits or output.shape[::3] != (x.shape[0], len(volume)):
        return None
    layer = Convolution(volume, window, x.q.zero_point, _requantiser(operator, x, weights, bias), depthwise)
    return _on_images(layer, x, output)


def transposed_convolution(operator: Operator) -> Function | None:
    """A convolution with the mirrored kernel, over the input spread out by the stride."""
    shape, (x, weights, bias, output) = operator.inputs[0], _operands(operator)
    if not (_is_integer_layer(operator, x) and _has_weights(x, weights, bias, output, 4)):
        return None
    forward = _window(operator, x)
    suits = weights.shape[::3] == (output.shape[3], x.shape[3]) and x.shape[0] == output.shape[0]
    if forward is None or not suits or tuple(shape.values) != output.shape:
        return None
    top, left = (kernel - 1 - before for kernel, before in zip(forward.kernel, forward.before, strict=True))
    window = Stencil(forward.kernel, before=(top, left), output=_plane(output))
    scaler = _requantiser(operator, x, weights, bias)
    layer = Convolution(_centred(weights)[:, ::-1, ::-1], window, x.q.zero_point, scaler)
    down, across = forward.stride

    def run(images: Array) -> Array:
        spread = np.full(np.multiply(images.shape, (1, down, across, 1)), x.q.zero_point, x.dtype)
        spread[:, ::down, ::across] = images
        return layer(spread)

    return _on_images(run, x, output)


def fully_connected(operator: Operator) -> Function | None:
    x, weights, bias, output = _operands(operator)
    if not (_is_integer_layer(operator, x, rank=None) and _has_weights(x, weights, bias, output, 2)):
        return None
    units, depth = weights.shape
    if operator.options.weightsFormat or x.size % depth or x.size // depth * units != output.size:
        return None
    layer = Convolution(_centred(weights)[:, None, None], Stencil(), x.q.zero_point)
    biases, bounds = 0 if bias is None else bias.values.ravel(), output_range(operator)
    # Alone among the layers, this one's reference kernel scales in double precision.
    scales = _real_scales(x, weights, output)

    def run(values: Array) -> Array:
        sums = np.add(layer(values.reshape(-1, 1, 1, depth)), biases, dtype=np.float64)
        scaled: Array = np.clip(_round_half_away(sums * scales) + output.q.zero_point, *bounds)
        return scaled.astype(output.dtype).reshape(len(values), *output.shape)

    return run


def pooling(operator: Operator) -> Function | None:
    x, output = operator.inputs[0], operator.output
    if not _is_integer_layer(operator, x) or x.q != output.q or x.shape[::3] != output.shape[::3]:
        return None
    window = _window(operator, output)
    if window is None:
        return None
    low, high = output_range(operator)
    if operator.kind == "MAX_POOL_2D":
        return _on_images(lambda images: max_pool(images, window).clip(low, high), x, output)
    counts = window.counts(_plane(x))

    def average(images: Array) -> Array:
        sums = sum_pool(images, window)
        means: Array = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
        return means.clip(low, high).astype(output.dtype)

    return _on_images(average, x, output)


def reshaping(operator: Operator) -> Function | None:
    x, output = operator.inputs[0], operator.output
    if operator.activations != [x] or x.size != output.size or x.dtype != output.dtype:
        return None
    return lambda values: values.reshape(len(values), *output.shape)


def padding(operator: Operator) -> Function | None:
    x, output = operator.inputs[0], operator.output
    if operator.activations != [x] or len(operator.inputs) != 2 or x.dtype != output.dtype or not output.quantisation:
        return None
    widths = operator.inputs[1].values
    if widths.shape != (len(x.shape), 2) or (widths < 0).any() or tuple(widths.sum(axis=1) + x.shape) != output.shape:
        return None
    inside = (slice(None), *(slice(before, before + size) for before, size in zip(widths[:, 0], x.shape, strict=True)))

    def run(values: Array) -> Array:
        padded = np.full((len(values), *output.shape), output.q.zero_point if x.dtype.kind != "f" else 0, x.dtype)
        padded[inside] = values
        return padded

    return run


_LAYERS: dict[str, Callable[[Operator], Function | None]] = {
    "CONV_2D": convolution,
    "DEPTHWISE_CONV_2D": convolution,
    "TRANSPOSE_CONV": transposed_convolution,
    "FULLY_CONNECTED": fully_connected,
    "AVERAGE_POOL_2D": pooling,
    "MAX_POOL_2D": pooling,
    "PAD": padding,
    "CONCATENATION": concatenation,
    "TRANSPOSE": transposition,
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "TILE"), selection),
    **dict.fromkeys(RESHAPES, reshaping),
    **dict.fromkeys(UNARY | BINARY, tabulated),
}


def quick_form(operator: Operator) -> Function | None:
    """The operator as a function over a batch, or None if it has to run on the reference kernels."""
    if operator.kind not in _LAYERS or len(operator.outputs) != 1 or not operator.activations:
        return None
    if any(tensor.dtype == OPAQUE for tensor in operator.inputs):
        return None
    return _LAYERS[operator.kind](operator)
