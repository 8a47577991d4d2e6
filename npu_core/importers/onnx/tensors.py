"""ONNX's operators on shapes, constants and the arrangement of tensors. Parameters have the specification's names."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from npu_core.graph import Array
from npu_core.importers.lowering import movement
from npu_core.importers.lowering.movement import rearrange
from npu_core.importers.lowering.view import (
    Unsupported,
    Value,
    View,
    checked_shape,
    constant,
    integers,
    number,
)
from npu_core.importers.source import Block
from npu_core.support.integers import ceil_div


def numpy_type(code: int) -> np.dtype[Any]:
    """The type that values of an ONNX type are held in. Types that numpy lacks are widened."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if "float" in dtype.name:
        return dtype if dtype == np.float64 else np.dtype(np.float32)
    return dtype if dtype.kind != "V" else np.dtype(np.uint8 if dtype.name.startswith("u") else np.int8)


def with_optional(inputs: Sequence[Any], count: int) -> list[Any]:
    """A node's inputs, with None for the optional ones that it leaves off the end."""
    return [*inputs, *[None] * (count - len(inputs))]


def _constant(**attributes: Any) -> Array:
    [(name, value)] = attributes.items()
    if name.startswith(("sparse", "value_string")):
        raise Unsupported(f"it holds a {name}")
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


def _reshape(x: Value, shape: Any, allowzero: int = 0) -> Value:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(integers(shape))]
    return movement.reshape(x, sizes)


def _flatten(x: Value, axis: int = 1) -> Value:
    return movement.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    count = len(integers(starts))
    along, strides = range(count) if axes is None else integers(axes), [1] * count if steps is None else integers(steps)
    for axis, start, stop, step in zip(along, integers(starts), integers(ends), strides, strict=True):
        x = movement.narrow(x, axis, max(start, -x.shape[axis]), stop, step)
    return x


def _split(x: Value, split: Any = None, *, count: int, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    if split is not None and integers(split):
        return movement.split(x, integers(split), axis)
    size = ceil_div(x.shape[axis], count)
    return [movement.narrow(x, axis, part * size, (part + 1) * size) for part in range(count)]


def _split_to_sequence(x: Value, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[list[Value]]:
    if split is None:
        return [[part if keepdims else movement.squeeze(part, [axis]) for part in movement.chunks(x, 1, axis)]]
    sizes = integers(split)
    return [movement.split(x, sizes, axis) if constant(split).ndim else movement.chunks(x, sizes[0], axis)]


def _addressed(array: Array, indices: Any, batch_axes: int = 0) -> Array:
    """What GatherND reads and ScatterND writes."""
    wanted = constant(indices, "its index")
    checked_shape((*wanted.shape[:-1], *array.shape[batch_axes + wanted.shape[-1] :]))
    batches = np.indices(wanted.shape[:-1], sparse=True)[:batch_axes]
    return np.asarray(array[(*batches, *np.moveaxis(wanted, -1, 0))])


def _scatter(x: Value, indices: Any, updates: Value, reduction: str = "none") -> Value:
    _require_overwriting(reduction)
    return movement.overwrite(x, _addressed(movement.positions_of(x), indices), updates)


def _scatter_elements(x: Value, indices: Any, updates: Value, axis: int = 0, reduction: str = "none") -> Value:
    _require_overwriting(reduction)
    return movement.overwrite(x, constant(movement.take_along(movement.positions_of(x), indices, axis)), updates)


def _require_overwriting(reduction: str) -> None:
    if reduction != "none":
        raise Unsupported(f"its reduction is {reduction}")


def _pad(x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: movement.PadMode = "constant") -> Value:
    widths, given = [(0, 0)] * x.ndim, integers(pads)
    along = range(x.ndim) if axes is None else integers(axes)
    for axis, before, after in zip(along, given[: len(along)], given[len(along) :], strict=True):
        widths[axis] = before, after
    fill = 0.0 if value is None or not constant(value).size else number(value)
    if not (isinstance(x, View) and x.stored_as):
        return movement.pad(x, widths, mode, fill)
    grid = x.stored_as
    padded = movement.pad(x, widths, mode, (fill - grid.zero_point) * grid.scale)
    assert isinstance(padded, View)
    return View(padded.out, padded.tensor, padded.index, stored_as=grid)


def _triangle(x: Array, k: Any = 0, *, upper: int = 1) -> Array:
    return (np.triu if upper else np.tril)(x, integers(k)[0])


def _branch(condition: Any, *, then_branch: Block, else_branch: Block) -> Block:
    return then_branch if constant(condition, "its condition").item() else else_branch


def _dropout(x: Value, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0) -> Value:
    if training_mode is not None and constant(training_mode).any() and number(0.5 if ratio is None else ratio):
        raise Unsupported("it is in training mode; call model.eval() before exporting")
    return x


def _depth_to_space(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    return movement.depth_to_space(x, blocksize, channels_first=mode == "CRD")


def _space_to_depth(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    return movement.space_to_depth(x, blocksize, channels_first=mode == "CRD")


MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: movement.concatenate(parts, axis),
    "ConcatFromSequence": lambda parts, axis, new_axis=0: (movement.stack if new_axis else movement.concatenate)(
        parts, axis
    ),
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": lambda x, shape: movement.broadcast(x, integers(shape)),
    "Flatten": _flatten,
    "Gather": lambda x, indices, axis=0: movement.take(x, indices, axis),
    "GatherElements": lambda x, indices, axis=0: movement.take_along(x, indices, axis),
    "GatherND": lambda x, indices, batch_dims=0: rearrange(x, lambda array: _addressed(array, indices, batch_dims)),
    "Identity": lambda x: [x],
    "Reshape": _reshape,
    "SequenceAt": lambda parts, position: parts[integers(position)[0]],
    "SequenceConstruct": lambda *parts: [list(parts)],
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda x, axes=None: movement.squeeze(x, None if axes is None else integers(axes)),
    "Tile": lambda x, repeats: movement.tile(x, integers(repeats)),
    "Transpose": lambda x, perm=None: movement.transpose(x, perm or range(x.ndim)[::-1]),
    "Unsqueeze": lambda x, axes: movement.unsqueeze(x, integers(axes)),
}

SHAPES: dict[str, Callable[..., Any]] = {
    "SequenceLength": lambda parts: np.array(len(parts), np.int64),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(x.size, np.int64),
    # No integer is NaN, so the guard that exporters put after an attention's softmax never acts.
    "IsNaN": lambda x: np.zeros(x.shape, bool) if isinstance(x, View) else np.isnan(x),
}

OTHERS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=0.0: movement.full(shape, value),
    "If": _branch,
    "Pad": _pad,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter,
}

CONSTANT_ONLY: dict[str, Callable[..., Any]] = {
    "Mod": lambda a, b, fmod=0: (np.fmod if fmod else np.mod)(a, b),
    "NonZero": lambda x: np.array(np.nonzero(np.atleast_1d(x)), np.int64),
    "Range": movement.arange,
    "ReduceProd": lambda x, axes=None, keepdims=1, noop_with_empty_axes=0: x.prod(
        tuple(integers([] if axes is None else axes)) or (() if noop_with_empty_axes else None),
        x.dtype,
        None,
        bool(keepdims),
    ),
    "Trilu": _triangle,
    **{
        name: movement.on_constants(function)
        for name, function in {
            "And": np.logical_and,
            "Ceil": np.ceil,
            "Cos": np.cos,
            "Floor": np.floor,
            "Not": np.logical_not,
            "Or": np.logical_or,
            "Round": np.rint,
            "Sign": np.sign,
            "Sin": np.sin,
            "Xor": np.logical_xor,
        }.items()
    },
}
