"""Which part of its input a slice or a split takes."""

from itertools import accumulate

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import is_feature_map


def extents(tensor: Tensor) -> tuple[int, ...]:
    """Its rows, columns and channels: as in Vela, the last three axes, whatever the rank."""
    return (1, 1, 1, *tensor.shape)[-3:]


def is_plain(tensor: Tensor) -> bool:
    """Whether the NPU can slice, join and copy it without changing a bit."""
    return is_feature_map(tensor) and not tensor.is_variable and 1 <= len(tensor.shape) <= 4


def first_corner(operator: Operator) -> list[int] | None:
    """Where a SLICE or STRIDED_SLICE starts, if it keeps every axis and steps forwards."""
    x, y, options = operator.inputs[0], operator.output, operator.options
    if operator.activations != [x] or not is_plain(x) or x.quantisation != y.quantisation:
        return None
    begin: list[int] = operator.inputs[1].values.tolist()
    if not len(begin) == len(x.shape) == len(y.shape) or x.shape[:-3] != y.shape[:-3]:
        return None
    if operator.kind == "STRIDED_SLICE":
        if options is None or options.ellipsisMask | options.newAxisMask | options.shrinkAxisMask:
            return None
        begin = [
            0 if options.beginMask >> axis & 1 else max(start + size * (start < 0), 0)
            for axis, (start, size) in enumerate(zip(begin, x.shape, strict=True))
        ]
    corner = [0, 0, 0, *begin][-3:]
    spans = zip(corner, steps_of(operator), extents(y), extents(x), strict=True)
    return corner if all(step > 0 and start + (n - 1) * step < size for start, step, n, size in spans) else None


def steps_of(operator: Operator) -> list[int]:
    """A slice's steps along rows, columns and channels."""
    return [1, 1, 1, *(operator.inputs[3].values.tolist() if operator.kind == "STRIDED_SLICE" else ())][-3:]


def boxes_of(operator: Operator) -> list[tuple[Tensor, tuple[int, ...]]]:
    """The outputs that are plain boxes of the input, with their first corners."""
    if operator.kind in ("SLICE", "STRIDED_SLICE"):
        corner = first_corner(operator)
        return [(operator.output, tuple(corner))] if corner and steps_of(operator) == [1, 1, 1] else []
    if operator.kind not in ("SPLIT", "SPLIT_V"):
        return []
    x, axes = (operator.inputs[slot] for slot in ((1, 0) if operator.kind == "SPLIT" else (0, 2)))
    if (
        operator.activations != [x]
        or not is_plain(x)
        or any(x.quantisation != y.quantisation for y in operator.outputs)
    ):
        return []
    axis = int(axes.values.item()) % len(x.shape) - len(x.shape)
    starts = accumulate((part.shape[axis] for part in operator.outputs), initial=0)
    corners = (tuple(start * (along == axis) for along in (-3, -2, -1)) for start in starts)
    return list(zip(operator.outputs, corners, strict=False)) if axis >= -3 else []
