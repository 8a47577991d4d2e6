"""ATen's convolutions, pools, products, normalisations, resizes and recurrent layers, with the schemas' names."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Literal

import numpy as np

from npu_core.importers.lowering import convolution, linear, movement, pooling, recurrent, reduction
from npu_core.importers.lowering.attention import attention
from npu_core.importers.lowering.convolution import Geometry
from npu_core.importers.lowering.elementwise import add, multiply
from npu_core.importers.lowering.resize import Sampling, resize
from npu_core.importers.lowering.view import Unsupported, Value, constant, integers
from npu_core.importers.pt2.tensors import IN_TRAINING


def _each(value: Any, rank: int) -> list[int]:
    """One number stands for every axis."""
    numbers = integers(value)
    return numbers * rank if len(numbers) == 1 else numbers


def _geometry(kernel: Sequence[int], stride: Any, padding: Any, dilation: Any = 1, output_padding: Any = 0) -> Geometry:
    rank = len(kernel)
    if isinstance(padding, str):
        totals = [
            (size - 1) * step * (padding == "same") for size, step in zip(kernel, _each(dilation, rank), strict=True)
        ]
        widths = [(total // 2, total - total // 2) for total in totals]
    else:
        widths = [
            (width, width - extra)
            for width, extra in zip(_each(padding, rank), _each(output_padding, rank), strict=True)
        ]
    return Geometry(kernel, _each(stride, rank), _each(dilation, rank), widths)


def _batched(function: Callable[..., Value], rank: int) -> Callable[..., Value]:
    """PyTorch's layers also take one sample without its batch axis."""

    @wraps(function)
    def apply(x: Value, *arguments: Any, **keywords: Any) -> Value:
        if x.ndim == rank + 2:
            return function(x, *arguments, **keywords)
        return movement.squeeze(function(movement.unsqueeze(x, [0]), *arguments, **keywords), [0])

    return apply


def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    *backend_switches: bool,
) -> Value:
    geometry = _geometry(weight.shape[2:], stride, padding, dilation, output_padding if transposed else 0)
    function = convolution.transposed_convolution if transposed else convolution.convolution
    return function(
        x, constant(weight, "its kernel"), None if bias is None else constant(bias, "its bias"), geometry, groups
    )


def _conv(
    x: Value, weight: Value, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Value:
    return _convolution(x, weight, bias, stride, padding, dilation, False, 0, groups)


def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    return _convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _max_pool(
    x: Value, kernel_size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Value:
    geometry = _geometry(_each(kernel_size, x.ndim - 2), stride or kernel_size, padding, dilation)
    return pooling.max_pool(x, geometry, ceil=ceil_mode)


def _average_pool(
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override:
        raise Unsupported("it has a divisor of its own")
    geometry = _geometry(_each(kernel_size, x.ndim - 2), stride or kernel_size, padding)
    return pooling.average_pool(x, geometry, ceil=ceil_mode, count_padding=count_include_pad)


def _adaptive(kind: Literal["mean", "max"]) -> Callable[..., Value]:
    return lambda x, output_size: pooling.adaptive_pool(kind, x, _each(output_size, x.ndim - 2))


def _batch_norm(
    x: Value,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if training and running_mean is not None:
        raise Unsupported(IN_TRAINING)
    if not training:
        return reduction.batch_norm(x, weight, bias, running_mean, running_var, eps)
    standard = reduction.standardise(x, [0, *range(2, x.ndim)], eps)
    return reduction.affine(standard, reduction.per_channel(x, weight), reduction.per_channel(x, bias))


def _batch_norm_legit(x: Value, weight: Any, bias: Any, *rest: Any) -> Value:
    no_statistics: list[Any] = [None, None]
    return _batch_norm(x, weight, bias, *(rest if len(rest) == 5 else no_statistics + list(rest)))


def _instance_norm(
    x: Value,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if use_input_stats:
        return reduction.group_norm(x, x.shape[1], weight, bias, eps)
    return reduction.batch_norm(x, weight, bias, running_mean, running_var, eps)


def _layer_norm(
    x: Value,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return reduction.affine(reduction.standardise(x, range(-len(normalized_shape), 0), eps), weight, bias)


def _rms_norm(x: Value, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Value:
    epsilon = float(np.finfo(np.float32).eps) if eps is None else eps
    return reduction.affine(reduction.rms_norm(x, range(-len(normalized_shape), 0), epsilon), weight, None)


def _upsample(x: Value, output_size: Any, scales: Sequence[Any], sampling: Sampling) -> Value:
    """`scales` is one list of factors, or a factor or None for each axis."""
    factors = scales[0] if scales and isinstance(scales[0], list) else scales
    lengths = {}
    for place, size in enumerate(x.shape[2:]):
        factor = factors[place] if place < len(factors) else None
        length = output_size[place] if output_size else int(size * factors[place])
        lengths[2 + place] = length, factor if factor and length != size else length / size
    return resize(x, lengths, sampling)


def _nearest(coordinates: str) -> Callable[..., Value]:
    return lambda x, output_size, *scales: _upsample(x, output_size, scales, Sampling("nearest", coordinates))


def _interpolated(mode: Literal["linear", "cubic"], antialias: bool = False) -> Callable[..., Value]:
    def apply(x: Value, output_size: Any, align_corners: bool, *scales: Any) -> Value:
        coordinates = "align_corners" if align_corners else "half_pixel"
        sampling = Sampling(mode, coordinates, "floor", -0.5 if antialias else -0.75, antialias, antialias)
        return _upsample(x, output_size, scales, sampling)

    return apply


def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise Unsupported(IN_TRAINING)
    return attention(query, key, value, attn_mask, causal=is_causal, scale=scale)


def _add_product(x: Value, mat1: Value, mat2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return add(multiply(linear.matmul(mat1, mat2), alpha), multiply(x, beta))


def _weights(parameters: Sequence[Value], has_biases: bool) -> recurrent.RecurrentWeights:
    given, hidden, *rest = (constant(each, "a weight") for each in parameters)
    biases = rest[:2] if has_biases else [np.zeros(len(given), np.float32)] * 2
    return recurrent.RecurrentWeights(given, hidden, biases[0], biases[1], rest[-1] if len(rest) % 2 else None)


def _recurrent(
    cell: recurrent.Cell,
    x: Value,
    hx: Any,
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if not isinstance(params, list):
        raise Unsupported("its sequences are packed")
    if train and dropout:
        raise Unsupported(IN_TRAINING)
    sides, initial = 1 + bidirectional, hx if isinstance(hx, list) else [hx]
    count = len(params) // (num_layers * sides)
    x = movement.swap_axes(x, 0, 1) if batch_first else x
    states = []
    for layer in range(num_layers):
        sequences = []
        for place in range(layer * sides, (layer + 1) * sides):
            weights = _weights(params[place * count : (place + 1) * count], has_biases)
            first = tuple(movement.take(each, place, 0) for each in initial)
            sequence, last = recurrent.unroll(cell, x, weights, first, reverse=place % sides == 1)
            sequences.append(sequence)
            states.append(last)
        x = movement.concatenate(sequences, 2)
    return [
        movement.swap_axes(x, 0, 1) if batch_first else x,
        *(movement.stack(each, 0) for each in zip(*states, strict=True)),
    ]


def _one_step(cell: recurrent.Cell, x: Value, hx: Any, *parameters: Any) -> list[Value]:
    given = [each for each in parameters if each is not None]
    weights, state = _weights(given, len(given) == 4), tuple(hx) if isinstance(hx, list) else (hx,)
    return list(cell(linear.dense(x, 1, weights.input, weights.input_bias), state, weights))


_CELLS: dict[str, recurrent.Cell] = {
    "gru": recurrent.gru_cell,
    "lstm": recurrent.lstm_cell,
    "rnn_relu": partial(recurrent.simple_cell, activation="RELU"),
    "rnn_tanh": recurrent.simple_cell,
}
_BY_RANK: dict[str, Callable[..., Value]] = {
    "_adaptive_avg_pool{}d": _adaptive("mean"),
    "_upsample_nearest_exact{}d": _nearest("tf_half_pixel_for_nn"),
    "adaptive_avg_pool{}d": _adaptive("mean"),
    "adaptive_max_pool{}d": _adaptive("max"),
    "avg_pool{}d": _average_pool,
    "conv{}d": _conv,
    "conv_transpose{}d": _conv_transpose,
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool,
    "upsample_nearest{}d": _nearest("asymmetric"),
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name.format(rank): _batched(function, rank) for name, function in _BY_RANK.items() for rank in (1, 2, 3)},
    **{name: partial(_recurrent, cell) for name, cell in _CELLS.items()},
    **{f"{name}_cell": partial(_one_step, cell) for name, cell in _CELLS.items()},
    **dict.fromkeys(("_convolution", "convolution"), _convolution),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
    **dict.fromkeys(("batch_norm", "native_batch_norm"), _batch_norm),
    **dict.fromkeys(("bmm", "dot", "matmul", "mm", "mv"), linear.matmul),
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _layer_norm),
    **dict.fromkeys(("upsample_bilinear2d", "upsample_linear1d", "upsample_trilinear3d"), _interpolated("linear")),
    "_native_batch_norm_legit": _batch_norm_legit,
    "_native_batch_norm_legit_no_training": lambda x, weight, bias, mean, var, momentum, eps: reduction.batch_norm(
        x, weight, bias, mean, var, eps
    ),
    "_upsample_bicubic2d_aa": _interpolated("cubic", antialias=True),
    "_upsample_bilinear2d_aa": _interpolated("linear", antialias=True),
    "einsum": lambda equation, tensors, path=None: linear.einsum(equation, tensors),
    "group_norm": lambda x, num_groups, weight=None, bias=None, eps=1e-5, cudnn_enabled=True: reduction.group_norm(
        x, num_groups, weight, bias, eps
    ),
    "instance_norm": _instance_norm,
    "linear": lambda x, weight, bias=None: linear.linear(x, weight, bias),
    "native_group_norm": lambda x, weight, bias, n, c, pixels, group, eps: reduction.group_norm(
        x, group, weight, bias, eps
    ),
    "outer": lambda x, vec2: multiply(movement.unsqueeze(x, [1]), vec2),
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "upsample_bicubic2d": _interpolated("cubic"),
}
