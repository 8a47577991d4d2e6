"""ONNX's convolutions, pools, products, normalisations and resizes. Parameters have the specification's names."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from npu_core.graph.window import same_padding
from npu_core.importers.lowering import convolution, linear, movement, pooling, reduction
from npu_core.importers.lowering.attention import attention
from npu_core.importers.lowering.convolution import Geometry
from npu_core.importers.lowering.elementwise import add, divide, maximum, multiply
from npu_core.importers.lowering.resize import Sampling, resize
from npu_core.importers.lowering.view import Unsupported, Value, axis_of, constant, integers

Sizes = Sequence[int] | None


def _geometry(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
) -> Geometry:
    rank = len(kernel_shape)
    ends = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    padding = list(zip(ends[:rank], ends[rank:], strict=True))
    given = Geometry(kernel_shape, strides or [1] * rank, dilations or [1] * rank, padding)
    if not auto_pad.startswith("SAME"):
        return given
    same = map(same_padding, x.shape[2:], given.reach, given.strides)
    padding = [(after, before) if auto_pad == "SAME_LOWER" else (before, after) for before, after in same]
    return Geometry(given.kernel, given.strides, given.dilations, padding)


def conv(
    x: Value, w: Value, b: Value | None = None, *, group: int = 1, kernel_shape: Sizes = None, **window: Any
) -> Value:
    bias = None if b is None else constant(b, "its bias")
    return convolution.convolution(x, constant(w, "its kernel"), bias, _geometry(x, w.shape[2:], **window), group)


def _conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    auto_pad: str = "NOTSET",
    **window: Any,
) -> Value:
    given, padding = _geometry(x, w.shape[2:], **window), []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], given.strides, strict=True)):
        (before, after), extra = given.padding[axis], output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[axis - len(given.kernel)] if output_shape else size * stride
            total = (size - 1) * stride + given.reach[axis] + extra - length
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        padding.append((before, after - extra))
    geometry = Geometry(given.kernel, given.strides, given.dilations, padding)
    bias = None if b is None else constant(b, "its bias")
    return convolution.transposed_convolution(x, constant(w, "its kernel"), bias, geometry, group)


def _max_pool(x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> Value:
    return pooling.max_pool(x, _geometry(x, **window), ceil=bool(ceil_mode))


def average_pool(x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Value:
    return pooling.average_pool(x, _geometry(x, **window), ceil=bool(ceil_mode), count_padding=bool(count_include_pad))


def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (movement.swap_axes(each, 0, 1) if flipped else each for each, flipped in ((a, transA), (b, transB)))
    product = multiply(linear.matmul(a, b), alpha)
    return product if c is None else add(product, multiply(c, beta))


def _batch_norm(
    x: Value, *statistics: Value, epsilon: float = 1e-5, momentum: float = 0.9, spatial: int = 1, training_mode: int = 0
) -> Value:
    if training_mode:
        raise Unsupported("it is in training mode; call model.eval() before exporting")
    gain, offset, mean, variance = statistics
    return reduction.batch_norm(x, gain, offset, mean, variance, epsilon)


def _layer_norm(
    normalise: Callable[[Value, Sequence[int], float], Value],
    x: Value,
    gain: Value,
    offset: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return reduction.affine(normalise(x, range(axis_of(x, axis), x.ndim), epsilon), gain, offset)


def _group_norm(
    x: Value, gain: Value, offset: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Before opset 21, it had a gain and an offset for each group, and not for each channel."""
    gain, offset = (np.repeat(constant(each), x.shape[1] // each.size) for each in (gain, offset))
    return reduction.group_norm(x, num_groups, gain, offset, epsilon)


def _resize(x: Value, *inputs: Any, opset: int, mode: str = "nearest", **attributes: Any) -> Value:
    if opset >= 11:
        return _resize_with_coordinates(x, *inputs, mode=mode, **attributes)
    scales = constant(inputs[0] if inputs else attributes["scales"], "its scale").astype(np.float32)
    rounding = "ceil" if scales.min() < 1 else "floor"
    mode = mode.removeprefix("bi")
    return _resize_with_coordinates(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
    )


def _resize_with_coordinates(
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: Any,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    axes: Sizes = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    along = [axis_of(x, axis) for axis in axes or range(x.ndim)]
    old = [x.shape[axis] for axis in along]
    if sizes is not None and (lengths := integers(sizes)):
        factors = [length / size for length, size in zip(lengths, old, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factors = [{"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy](factors)] * len(old)
            lengths = [math.floor(size * factors[0] + 0.5) for size in old]
    else:
        given = constant(scales, "its scale")
        factors, lengths = given.tolist(), integers(np.array(old, given.dtype) * given)
    sampling = Sampling(
        mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, bool(antialias), bool(exclude_outside)
    )
    return resize(x, dict(zip(along, zip(lengths, factors, strict=True), strict=True)), sampling)


def _attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *cache: Any,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> Value:
    if softcap or any(each is not None for each in cache):
        raise Unsupported("it has a soft cap or a cache of keys and values")
    if query.ndim == 4:
        return attention(query, key, value, mask, causal=bool(is_causal), scale=scale)
    query, key, value = (
        movement.swap_axes(movement.reshape(each, (*each.shape[:2], heads, -1)), 1, 2)
        for each, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
    )
    result = movement.swap_axes(attention(query, key, value, mask, causal=bool(is_causal), scale=scale), 1, 2)
    return movement.reshape(result, (*result.shape[:2], -1))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "AveragePool": average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": lambda *operands, equation: linear.einsum(equation, operands),
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: reduction.reduce("mean", x, range(2, x.ndim)),
    "GlobalMaxPool": lambda x: reduction.reduce("max", x, range(2, x.ndim)),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, gain, offset, epsilon=1e-5: reduction.group_norm(
        x, x.shape[1], gain, offset, epsilon
    ),
    "LayerNormalization": partial(_layer_norm, reduction.standardise),
    "LpNormalization": lambda x, axis=-1, p=2: divide(x, maximum(reduction.norm(x, p, [axis]), 1e-12)),
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: reduction.local_response_norm(x, size, alpha, beta, bias),
    "MatMul": linear.matmul,
    "MaxPool": _max_pool,
    "MeanVarianceNormalization": lambda x, axes=(0, 2, 3): reduction.standardise(x, axes, 1e-18),
    "Resize": _resize,
    "RMSNormalization": partial(_layer_norm, reduction.rms_norm),
    "Upsample": _resize,
}
