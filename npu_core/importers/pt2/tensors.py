"""ATen's operators on shapes, constants and the arrangement of tensors. Parameters have the schemas' names."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_core.graph import Array
from npu_core.importers.lowering import movement
from npu_core.importers.lowering.movement import narrow, on_constants, rearrange, reshape, take
from npu_core.importers.lowering.quantisation import cast
from npu_core.importers.lowering.view import (
    Unsupported,
    Value,
    View,
    as_value,
    axis_of,
    checked_shape,
    constant,
    integers,
    number,
)
from npu_core.importers.source import Block
from npu_core.support.integers import ceil_div

IN_TRAINING = "it is in training mode; call model.eval() before exporting"
_PAD_MODES: dict[str, movement.PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def _flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    return reshape(x, (*x.shape[: axis_of(x, start_dim)], -1, *x.shape[axis_of(x, end_dim) + 1 :]))


def _unflatten(x: Value, dim: int, sizes: Sequence[int]) -> Value:
    return reshape(x, (*x.shape[: axis_of(x, dim)], *sizes, *x.shape[axis_of(x, dim) + 1 :]))


def _squeeze(x: Value, dim: Any = None) -> Value:
    return movement.squeeze(
        x, None if dim is None else [axis for axis in integers(dim) if x.ndim and x.shape[axis] == 1]
    )


def _expand(x: Value, size: Sequence[int], implicit: bool = False) -> Value:
    return movement.broadcast(x, [1 if each == -1 else each for each in size])


def _split(x: Value, split_size: Any, dim: int = 0) -> list[Value]:
    return movement.split(x, split_size, dim) if isinstance(split_size, list) else movement.chunks(x, split_size, dim)


def _tensor_split(x: Value, sections: Any, dim: int = 0) -> list[Value]:
    return [take(x, part, dim) for part in np.array_split(np.arange(x.shape[dim]), sections)]


def _flip(x: Value, dims: Sequence[int]) -> Value:
    for axis in dims:
        x = narrow(x, axis, None, None, -1)
    return x


def _roll(x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return reshape(_roll(reshape(x, [-1]), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        x = take(x, np.roll(np.arange(x.shape[axis]), shift), axis)
    return x


def _repeat_interleave(x: Value, repeats: Any, dim: int | None = None, output_size: int | None = None) -> Value:
    x, axis = (reshape(x, [-1]), 0) if dim is None else (x, dim)
    checked_shape([x.shape[axis], max(integers(repeats))])
    return take(x, np.repeat(np.arange(x.shape[axis]), constant(repeats)), axis)


def _unfold(x: Value, dimension: int, size: int, step: int) -> Value:
    axis = axis_of(x, dimension)
    windows = take(x, sliding_window_view(np.arange(x.shape[axis]), size)[::step], axis)
    return rearrange(windows, lambda array: np.moveaxis(array, axis + 1, -1))


def _indexed(array: Array, indices: Sequence[Any]) -> Array:
    key = tuple(slice(None) if each is None else constant(each, "its index") for each in indices)
    checked_shape(
        np.broadcast_shapes(*(each.shape for each in key if isinstance(each, np.ndarray) and each.dtype != bool))
    )
    return np.asarray(array[key])


def _index(x: Value, indices: Sequence[Any]) -> Value:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and (isinstance(given[0][1], View) or given[0][1].dtype != bool):
        return take(x, given[0][1], given[0][0])
    return rearrange(x, lambda array: _indexed(array, indices))


def _index_put(x: Value, indices: Sequence[Any], values: Value, accumulate: bool = False) -> Value:
    if accumulate:
        raise Unsupported("it accumulates")
    return movement.overwrite(x, _indexed(movement.positions_of(x), indices), values)


def _slice(x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    return narrow(x, dim, start, end, step)


def _pad(x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    widths = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return movement.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, _PAD_MODES[mode], value or 0.0)


def _channel_shuffle(x: Value, groups: int) -> Value:
    return take(x, np.arange(x.shape[1]).reshape(groups, -1).T.ravel(), 1)


def _dropout(x: Value, p: float, train: bool | None) -> Value:
    if train and p:
        raise Unsupported(IN_TRAINING)
    return x


def _to(x: Value, *arguments: Any, dtype: np.dtype[Any] | None = None, copy: bool = False) -> Value:
    wanted = next((each for each in (dtype, *arguments) if isinstance(each, np.dtype)), None)
    return x if wanted is None else cast(x, wanted)


def _type_of(x: Value) -> np.dtype[Any]:
    return x.tensor.dtype if isinstance(x, View) else x.dtype


def _filled(size: Sequence[int], fill: Any, dtype: np.dtype[Any] | None = None) -> Value:
    values = movement.full(size, fill)
    return cast(values, values.dtype if dtype is None else dtype)


def _filled_like(x: Value, fill: Any, dtype: np.dtype[Any] | None = None) -> Value:
    return _filled(x.shape, fill, _type_of(x) if dtype is None else dtype)


def _creators(name: str, fill: float) -> dict[str, Callable[..., Value]]:
    return {
        name: lambda size, dtype=None: _filled(size, fill, dtype),
        f"{name}_like": lambda x, dtype=None: _filled_like(x, fill, dtype),
        f"new_{name}": lambda x, size, dtype=None: _filled(size, fill, _type_of(x) if dtype is None else dtype),
    }


def _arange(*ends: Any, step: Any = 1, dtype: np.dtype[Any] | None = None) -> Value:
    start, stop, step = (0, *ends, step) if len(ends) == 1 else (*ends, step)[:3]
    values = movement.arange(start, stop, step)
    return cast(values, values.dtype if dtype is None else dtype)


def _inlined(*arguments: Any) -> Block:
    """A region in which gradients or mixed precision were switched: its settings, its graph, then the operands."""
    place, block = next((place, each) for place, each in enumerate(arguments) if isinstance(each, Block))
    return replace(block, values=dict(zip(block.parameters, arguments[place + 1 :], strict=True)))


def _same(x: Value, *ignored: Any) -> Value:
    return x


_VIEWS: dict[str, Callable[..., Any]] = {
    "alias": _same,
    "detach": _same,
    "expand": _expand,
    "flatten": _flatten,
    "narrow": lambda x, dim, start, length: narrow(x, dim, start % x.shape[dim], start % x.shape[dim] + length),
    "permute": lambda x, dims: movement.transpose(x, dims),
    "reshape": lambda x, shape: reshape(x, shape),
    "reshape_as": lambda x, other: reshape(x, other.shape),
    "select": lambda x, dim, index: take(x, index, dim),
    "slice": _slice,
    "split": _split,
    "split_with_sizes": lambda x, split_sizes, dim=0: movement.split(x, split_sizes, dim),
    "squeeze": _squeeze,
    "t": lambda x: movement.swap_axes(x, 0, -1),
    "transpose": lambda x, dim0, dim1: movement.swap_axes(x, dim0, dim1),
    "unbind": lambda x, dim=0: [take(x, place, dim) for place in range(x.shape[dim])],
    "unfold": _unfold,
    "unsqueeze": lambda x, dim: movement.unsqueeze(x, [dim]),
    "view": lambda x, size: reshape(x, integers(size)),
}

MOVES: dict[str, Callable[..., Any]] = {
    **_VIEWS,
    **{f"{name}_copy": function for name, function in _VIEWS.items()},
    **dict.fromkeys(
        ("alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout", "native_dropout"), _dropout
    ),
    **dict.fromkeys(("cat", "concat", "concatenate"), lambda tensors, dim=0: movement.concatenate(tensors, dim)),
    **dict.fromkeys(("clone", "contiguous", "lift_fresh_copy"), _same),
    **dict.fromkeys(
        ("movedim", "moveaxis"),
        lambda x, source, destination: rearrange(x, lambda array: np.moveaxis(array, source, destination)),
    ),
    "_unsafe_index": _index,
    "_unsafe_view": _VIEWS["view"],
    "broadcast_to": _expand,
    "channel_shuffle": _channel_shuffle,
    "chunk": lambda x, chunks, dim=0: movement.chunks(x, ceil_div(x.shape[dim], chunks), dim),
    "embedding": lambda weight, indices, *training, **options: take(weight, indices, 0),
    "expand_as": lambda x, other: movement.broadcast(x, other.shape),
    "flip": _flip,
    "gather": lambda x, dim, index, sparse_grad=False: movement.take_along(x, index, dim),
    "index": _index,
    "index_select": lambda x, dim, index: take(x, index if index.ndim else reshape(index, [1]), dim),
    "meshgrid": lambda tensors, indexing="ij": list(
        np.meshgrid(*map(constant, tensors), indexing=indexing, copy=False)
    ),
    "mT": lambda x: movement.swap_axes(x, -1, -2),
    "numpy_T": lambda x: rearrange(x, np.transpose),
    "pixel_shuffle": lambda x, upscale_factor: movement.depth_to_space(x, upscale_factor, channels_first=True),
    "pixel_unshuffle": lambda x, downscale_factor: movement.space_to_depth(x, downscale_factor, channels_first=True),
    "repeat": lambda x, repeats: movement.tile(x, repeats),
    "repeat_interleave": _repeat_interleave,
    "roll": _roll,
    "stack": lambda tensors, dim=0: movement.stack(tensors, dim),
    "swapaxes": _VIEWS["transpose"],
    "tensor_split": _tensor_split,
    "tile": lambda x, dims: movement.tile(x, dims),
    "unflatten": _unflatten,
    "unsafe_chunk": lambda x, chunks, dim=0: movement.chunks(x, ceil_div(x.shape[dim], chunks), dim),
    "unsafe_split": _split,
    "view_as": _VIEWS["reshape_as"],
}

SHAPES: dict[str, Callable[..., Any]] = {
    **_creators("empty", 0.0),
    **_creators("ones", 1.0),
    **_creators("zeros", 0.0),
    "full_like": lambda x, fill_value, dtype=None: _filled_like(x, fill_value, dtype),
    "new_full": lambda x, size, fill_value, dtype=None: _filled(
        size, fill_value, _type_of(x) if dtype is None else dtype
    ),
    "npu_gate.positions": movement.positions_of,
    "sym_numel": lambda x: x.size,
    "sym_size": lambda x, dim: x.shape[dim],
    "zero": lambda x: _filled_like(x, 0),
}

CONVERSIONS: dict[str, Callable[..., Any]] = {
    "_to_copy": _to,
    "to": _to,
    "type_as": lambda x, other: cast(x, _type_of(other)),
}

OTHERS: dict[str, Callable[..., Any]] = {
    **{f"reflection_pad{rank}d": lambda x, padding: _pad(x, padding, "reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": lambda x, padding: _pad(x, padding, "replicate") for rank in (1, 2, 3)},
    "constant_pad_nd": lambda x, pad, value=0.0: _pad(x, pad, "constant", value),
    "copy": lambda x, src, non_blocking=False: movement.broadcast(cast(src, _type_of(x)), x.shape),
    "fill": lambda x, value: movement.broadcast(cast(as_value(value), _type_of(x)), x.shape),
    "higher_order.wrap_with_autocast": _inlined,
    "higher_order.wrap_with_set_grad_enabled": _inlined,
    "index_put": _index_put,
    "npu_gate.overwrite": movement.overwrite,
    "pad": _pad,
    "select_scatter": lambda x, src, dim, index: movement.overwrite(x, movement.positions_of(x).take(index, dim), src),
    "slice_scatter": lambda x, src, *where, **named: movement.overwrite(
        x, constant(_slice(movement.positions_of(x), *where, **named)), src
    ),
}

_FUNCTIONS = {
    **{
        name: getattr(np, name) for name in ("ceil", "cos", "floor", "floor_divide", "fmod", "remainder", "sign", "sin")
    },
    **{
        f"{kind}_{name}": getattr(np, f"{kind}_{name}")
        for kind in ("bitwise", "logical")
        for name in ("and", "not", "or")
    },
    "__and__": np.bitwise_and,
    "__or__": np.bitwise_or,
    "round": np.rint,
}
_ON_SIZES = (
    "add",
    "sub",
    "mul",
    "floordiv",
    "truediv",
    "mod",
    "neg",
    "and_",
    "or_",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
)

CONSTANT_ONLY: dict[str, Callable[..., Any]] = {
    **{name: on_constants(function) for name, function in _FUNCTIONS.items()},
    **{f"_operator.{name}": getattr(operator, name) for name in _ON_SIZES},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    "_operator.pow": lambda base, exponent: type(base * exponent)(math.pow(base, exponent)),
    "all": lambda x, dim=None, keepdim=False: x.all(None if dim is None else tuple(integers(dim)), keepdims=keepdim),
    "any": lambda x, dim=None, keepdim=False: x.any(None if dim is None else tuple(integers(dim)), keepdims=keepdim),
    "arange": _arange,
    "eye": lambda n, m=None, dtype=None: np.eye(*checked_shape([n, m or n]), dtype=dtype or np.float32),
    "full": lambda size, fill_value, dtype=None: _filled(size, fill_value, dtype),
    "item": lambda x: x.item(),
    "linspace": lambda start, end, steps, dtype=None: np.linspace(start, end, checked_shape([steps])[0], dtype=dtype),
    "scalar_tensor": lambda s, dtype=None: _filled((), s, dtype or np.dtype(np.float32)),
    "torch._sym_sqrt": lambda x: math.sqrt(x),
    "torch.sym_float": number,
    "torch.sym_int": lambda x: int(x),
    "torch.sym_max": lambda a, b: max(a, b),
    "torch.sym_min": lambda a, b: min(a, b),
    "torch.sym_sum": lambda terms: sum(terms),
    "tril": lambda x, diagonal=0: np.tril(x, diagonal),
    "triu": lambda x, diagonal=0: np.triu(x, diagonal),
}
