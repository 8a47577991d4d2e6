"""ExecuTorch's CPU kernels as the TFLite operators that compute the same, so that they can be simulated and costed.

Each function takes an `Emitter` and the kernel's arguments without the outputs, with graph tensors in place of
ExecuTorch's. It returns the result, and raises `NoEquivalent` for arguments that it cannot express.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npu_core.executorch.program import SCALAR_TYPES
from npu_core.graph import Quantisation, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.options import make_options
from npu_core.graph.schema import TYPE_CODES

Translation = Callable[..., Tensor]
VIEW = "executorch_prim::et_view.default"


class NoEquivalent(Exception):
    """The kernel is known, but no TFLite operator does what these arguments ask."""


def _require(condition: object) -> None:
    if not condition:
        raise NoEquivalent


def _real(*tensors: Tensor) -> None:
    _require(all(tensor.dtype == np.float32 for tensor in tensors))


def _scale(scale: float, zero_point: int, low: int, high: int, dtype: np.dtype[Any]) -> Quantisation:
    _require(dtype.name in ("int8", "uint8", "int16") and 0 < scale < np.finfo(np.float32).max)
    _require(np.iinfo(dtype).min <= low <= zero_point <= high <= np.iinfo(dtype).max)
    return Quantisation.of(scale, zero_point)


def _quantise(out: Emitter, x: Tensor, scale: float, zero_point: int, low: int, high: int, code: int) -> Tensor:
    _real(x)
    dtype = SCALAR_TYPES[code]
    q = _scale(scale, zero_point, low, high, dtype)
    if (low, high) != (np.iinfo(dtype).min, np.iinfo(dtype).max):
        x = _clamp(out, x, (low - zero_point) * scale, (high - zero_point) * scale)
    return out.add("QUANTIZE", [x], out.tensor(x, q=q, dtype=dtype))


def _dequantise(
    out: Emitter,
    x: Tensor,
    scale: float,
    zero_point: int,
    low: int,
    high: int,
    code: int,
    result_code: int | None = None,
) -> Tensor:
    _require(SCALAR_TYPES[code] == x.dtype and (result_code is None or SCALAR_TYPES[result_code] == np.float32))
    q = _scale(scale, zero_point, low, high, x.dtype)
    if x.is_constant:
        x = replace(x, quantisation=q)
    x.quantisation = x.quantisation or q  # a delegate does not say how its outputs are scaled
    return out.add("DEQUANTIZE", [out.reshape(x, x.shape, q)], out.tensor(x, dtype=np.float32))


def _unary(kind: str, out: Emitter, x: Tensor) -> Tensor:
    _real(x)
    return out.unary(kind, x)


def _binary(kind: str, out: Emitter, a: Tensor, b: Tensor | float, alpha: float = 1) -> Tensor:
    b = b if isinstance(b, Tensor) else out.constant(b, np.float32)
    _real(a, b)
    return out.binary(kind, a, b if alpha == 1 else _binary("MUL", out, b, alpha))


def _clamp(out: Emitter, x: Tensor, low: float | None, high: float | None) -> Tensor:
    _require(low is not None or high is not None)
    x = x if low is None else _binary("MAXIMUM", out, x, low)
    return x if high is None else _binary("MINIMUM", out, x, high)


def _leaky_relu(out: Emitter, x: Tensor, slope: float) -> Tensor:
    _real(x)
    return out.unary("LEAKY_RELU", x, make_options("LeakyRelu", alpha=slope))


def _gelu(out: Emitter, x: Tensor, approximate: str) -> Tensor:
    _real(x)
    return out.unary("GELU", x, make_options("Gelu", approximate=approximate == "tanh"))


def _softmax(kind: str, out: Emitter, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    _real(x)
    swap = list(range(len(x.shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    options = make_options("Softmax", beta=1.0) if kind == "SOFTMAX" else None
    return out.transpose(out.unary(kind, out.transpose(x, swap), options), swap)


def _reduce(
    kind: str, out: Emitter, x: Tensor, axes: Sequence[int] | None, keep: bool, code: int | None = None
) -> Tensor:
    _real(x)
    reduced = [axis % len(x.shape) for axis in axes or range(len(x.shape))]
    result = out.tensor(x, [1 if axis in reduced else size for axis, size in enumerate(x.shape)])
    return out.add(kind, [x, out.constant(reduced)], result, make_options("Reducer", keepDims=True))


def _arg_max(out: Emitter, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    x, axis = (out.reshape(x, [x.size]), 0) if axis is None else (x, axis % len(x.shape))
    result = out.tensor(x, x.shape[:axis] + x.shape[axis + 1 :], dtype=np.int64)
    return out.add(
        "ARG_MAX", [x, out.constant(axis)], result, make_options("ArgMax", outputType=TYPE_CODES[result.dtype])
    )


def _copy(out: Emitter, x: Tensor, *_: object) -> Tensor:
    """The caller copies the bytes into a tensor of the result's shape."""
    return x


def _permute(out: Emitter, x: Tensor, order: Sequence[int]) -> Tensor:
    return out.transpose(x, [axis % len(x.shape) for axis in order])


def _concatenate(out: Emitter, parts: Sequence[Tensor], axis: int) -> Tensor:
    _require(len({part.dtype for part in parts}) == 1)
    return out.concatenate([out.reshape(part, part.shape, parts[0].quantisation) for part in parts], axis)


def _slice(out: Emitter, x: Tensor, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    kept = range(x.shape[axis])[start:stop:step]
    _require(kept)
    x, steps, shape = out.slice(x, axis, kept.start, kept[-1] + 1), [1] * len(x.shape), list(x.shape)
    steps[axis], shape[axis] = step, len(kept)
    return x if step == 1 else out.thin(x, steps, shape)


def _select(out: Emitter, x: Tensor, axis: int, index: int) -> Tensor:
    return out.slice(x, axis, index % x.shape[axis], index % x.shape[axis] + 1)


def _pad(out: Emitter, x: Tensor, widths: Sequence[int], value: float) -> Tensor:
    _real(x)
    _require(value == 0 and min(widths) >= 0)
    return out.pad_axes(x, np.reshape([*widths, *[0] * (2 * len(x.shape) - len(widths))], (-1, 2))[::-1])


def _matmul(out: Emitter, a: Tensor, b: Tensor) -> Tensor:
    _real(a, b)
    return out.add("BATCH_MATMUL", [a, b], out.tensor(a, (*a.shape[:-1], b.shape[-1])), make_options("BatchMatMul"))


def _add_matmul(out: Emitter, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    _require(beta == alpha == 1)
    return _binary("ADD", out, _matmul(out, a, b), bias)


_UNARY = {"sigmoid": "LOGISTIC"} | {
    name: name.upper()
    for name in ("abs", "ceil", "cos", "exp", "floor", "log", "neg", "relu", "rsqrt", "sin", "sqrt", "tanh")
}
_COPIES = (
    "alias_copy.out",
    "clone.out",
    "squeeze_copy.dim_out",
    "squeeze_copy.dims_out",
    "unsqueeze_copy.out",
    "view_copy.out",
)

ELEMENTWISE: dict[str, Translation] = {
    **{f"{family}::quantize_per_tensor.out": _quantise for family in ("quantized_decomposed", "cortex_m")},
    **{f"{family}::dequantize_per_tensor.out": _dequantise for family in ("quantized_decomposed", "cortex_m")},
    **{f"aten::{name}.out": partial(_unary, kind) for name, kind in _UNARY.items()},
    **{f"aten::{name}.out": partial(_binary, name.upper()) for name in ("maximum", "minimum")},
    **{
        f"aten::{name}.{overload}": partial(_binary, name.upper())
        for name in ("add", "sub", "mul", "div")
        for overload in ("out", "Scalar_out")
    },
    "aten::clamp.out": _clamp,
    "aten::hardtanh.out": _clamp,
    "aten::leaky_relu.out": _leaky_relu,
    "aten::gelu.out": _gelu,
}
"""The kernels that work in any dim order that their tensors share."""

REORDERINGS = ("dim_order_ops::_to_dim_order_copy.out", "dim_order_ops::_clone_dim_order.out")
"""The copies that may change the dim order."""

TRANSLATIONS: dict[str, Translation] = {
    **ELEMENTWISE,
    **dict.fromkeys((VIEW, *REORDERINGS, *(f"aten::{name}" for name in _COPIES)), _copy),
    "aten::_softmax.out": partial(_softmax, "SOFTMAX"),
    "aten::_log_softmax.out": partial(_softmax, "LOG_SOFTMAX"),
    "aten::mean.out": partial(_reduce, "MEAN"),
    "aten::sum.IntList_out": partial(_reduce, "SUM"),
    "aten::amax.out": partial(_reduce, "REDUCE_MAX"),
    "aten::amin.out": partial(_reduce, "REDUCE_MIN"),
    "aten::argmax.out": _arg_max,
    "aten::permute_copy.out": _permute,
    "aten::cat.out": _concatenate,
    "aten::slice_copy.Tensor_out": _slice,
    "aten::select_copy.int_out": _select,
    "aten::constant_pad_nd.out": _pad,
    "aten::mm.out": _matmul,
    "aten::bmm.out": _matmul,
    "aten::addmm.out": _add_matmul,
}
