"""What tiling needs to know of each kind of operator.

As in Vela, a tensor's last three axes are its rows, columns and channels, whatever its rank.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from npu_core.graph import ABSENT, Operator, Tensor
from npu_core.graph.operators import (
    CONVOLUTIONS,
    NPU_ELEMENTWISE,
    NPU_POOLS,
    RESIZES,
)
from npu_core.graph.options import PADDINGS
from npu_core.graph.window import window_of
from npu_core.schedule.slices import extents, first_corner, is_plain, steps_of
from npu_core.schedule.tiling.access import Access, Fit, SameSliding, Sliding, Span, Upsample, Whole

ROWS, COLUMNS, CHANNELS = AXES = (0, 1, 2)
Region = tuple[Span, ...]

COMMUTATIVE = frozenset({"ADD", "MUL", "MAXIMUM", "MINIMUM"})

_NEED_OPTIONS = CONVOLUTIONS | NPU_POOLS | {"BATCH_MATMUL", "CONCATENATION", "TRANSPOSE_CONV"}
_POINT = Access()
_CHANNELS_WHOLE = (False, False, True)


def whole_region(tensor: Tensor) -> Region:
    return tuple((0, size) for size in extents(tensor))


@dataclass(frozen=True)
class Read:
    """One input of an operator, seen through any slices that lie between it and `source`."""

    slot: int
    source: Tensor
    sizes: tuple[int, ...]
    whole: tuple[bool, ...] = (False, False, False)
    """The axes along which every piece reads all of it."""
    offsets: tuple[int, ...] = (0, 0, 0)

    def region(self, fits: Sequence[Fit]) -> Region:
        return tuple(
            (offset, offset + size) if whole else (fit.needed[0] + offset, fit.needed[1] + offset)
            for fit, whole, offset, size in zip(fits, self.whole, self.offsets, self.sizes, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Node:
    """An operator, with how each part of its output depends on its inputs."""

    operator: Operator
    reads: tuple[Read, ...]
    accesses: tuple[Access, ...] = ()
    """By axis; empty if the operator can only run whole."""

    @property
    def output(self) -> Tensor:
        return self.operator.output

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def sources(self) -> list[Tensor]:
        """The tensors that it reads which are computed at run time."""
        return list(dict.fromkeys(read.source for read in self.reads if not read.source.is_constant))

    def fit(self, region: Region) -> list[Fit]:
        return [access.fit(*span) for access, span in zip(self.accesses, region, strict=True)]


def opaque(operator: Operator) -> Node:
    """The operator as one that can only run whole."""
    slots = [slot for slot, tensor in enumerate(operator.inputs) if tensor is not ABSENT and not tensor.is_constant]
    return Node(operator, tuple(_read(operator, slot) for slot in slots))


def describe(operator: Operator, producer: Callable[[Tensor], Operator | None]) -> Node:
    tensors = [*operator.activations, *operator.outputs]
    if len(operator.outputs) != 1 or not operator.activations or not all(map(is_plain, tensors)):
        return opaque(operator)
    kind = operator.kind
    if operator.options is None and kind in _NEED_OPTIONS:
        return opaque(operator)
    if kind in CONVOLUTIONS:
        node = _convolution(operator, producer(operator.inputs[0]))
    else:
        node = _DESCRIBERS.get(kind, lambda _: None)(operator)
    if node is None or not {read.slot for read in opaque(operator).reads} <= {read.slot for read in node.reads}:
        return opaque(operator)  # weights or parameters that are computed at run time
    return node


def _read(operator: Operator, slot: int, whole: Sequence[bool] = (False, False, False)) -> Read:
    return Read(slot, operator.inputs[slot], extents(operator.inputs[slot]), tuple(whole))


def _with_whole_axes(operator: Operator, slots: Sequence[int], whole: Sequence[bool]) -> Node:
    accesses = (Whole(size) if fixed else _POINT for size, fixed in zip(extents(operator.output), whole, strict=True))
    return Node(operator, tuple(_read(operator, slot, whole) for slot in slots), tuple(accesses))


def _elementwise(operator: Operator) -> Node | None:
    if any(tensor.quantisation and tensor.q.per_channel for tensor in operator.inputs):
        return None
    reads = (_read(operator, slot, [size == 1 for size in extents(x)]) for slot, x in enumerate(operator.inputs))
    return Node(operator, tuple(reads), (_POINT,) * 3)


def _windows(operator: Operator, kind: type[Sliding]) -> list[Sliding]:
    window = window_of(operator)
    axes = zip(window.source, extents(operator.output)[:2], window.stride, window.reach, window.before, strict=True)
    return [kind(*axis) for axis in axes]


def _convolution(operator: Operator, before: Operator | None) -> Node | None:
    x, weights, options = operator.inputs[0], operator.inputs[1], operator.options
    if len(x.shape) != 4 or len(weights.shape) != 4:
        return None
    windows = _windows(operator, Sliding)
    depth, channels = x.shape[3], operator.output.shape[3]
    channelwise = operator.kind == "DEPTHWISE_CONV_2D" and depth == channels
    dense = operator.kind == "CONV_2D" and weights.shape[3] == depth
    read = _read(operator, 0, (False, False, not channelwise))
    widths = _pad_widths(before) if before and options.padding == PADDINGS["VALID"] else None
    if (
        before
        and widths
        and not any(widths[2])
        and all(max(w) < a.reach for w, a in zip(widths, windows, strict=False))
    ):
        # Vela turns such a PAD into the convolution's own padding.
        inner = before.inputs[0]
        read = replace(read, source=inner, sizes=extents(inner))
        windows = [replace(a, input_size=read.sizes[i], before=widths[i][0]) for i, a in enumerate(windows)]
    return Node(operator, (read,), (*windows, _POINT if channelwise or dense else Whole(channels)))


def _pool(operator: Operator) -> Node:
    options = operator.options
    kind = SameSliding if options.padding == PADDINGS["SAME"] else Sliding
    windows = _windows(operator, kind)
    return Node(operator, (_read(operator, 0),), (*windows, _POINT))


def _pad_widths(operator: Operator) -> list[list[int]] | None:
    x = operator.inputs[0] if operator.kind == "PAD" else None
    if x is None or not operator.inputs[1].is_constant or x.is_constant or not is_plain(x):
        return None
    widths: list[list[int]] = [[0, 0]] * 3 + operator.inputs[1].values.tolist()
    return None if any(map(any, widths[:-3])) or x.quantisation != operator.output.quantisation else widths[-3:]


def _pad(operator: Operator) -> Node | None:
    widths = _pad_widths(operator)
    if widths is None:
        return None
    sizes = zip(extents(operator.inputs[0]), extents(operator.output), widths, strict=True)
    return Node(operator, (_read(operator, 0),), tuple(Sliding(size, count, 1, 1, w[0]) for size, count, w in sizes))


def _strided_slice(operator: Operator) -> Node | None:
    corner = first_corner(operator)
    if corner is None:
        return None
    axes = zip(extents(operator.inputs[0]), extents(operator.output), steps_of(operator), corner, strict=True)
    return Node(operator, (_read(operator, 0),), tuple(Sliding(size, n, step, 1, -at) for size, n, step, at in axes))


def _resize(operator: Operator) -> Node | None:
    options, accesses = operator.options, []
    corners, centres = bool(options and options.alignCorners), bool(options and options.halfPixelCenters)
    for size, count in zip(extents(operator.inputs[0])[:2], extents(operator.output), strict=False):
        factor, rest = divmod(count - corners, max(size - corners, 1))
        if rest or factor not in (2, 4, 8) or size < 2 or (corners and centres):
            return None  # only these factors are exact in every kernel's fixed-point position
        if corners:
            accesses.append(Upsample(size, factor, 1, factor, 1 - factor))
        elif operator.kind == "RESIZE_NEAREST_NEIGHBOR":
            accesses.append(Upsample(size, factor))
        else:
            accesses.append(Upsample(size, factor, factor // 2, factor // 2 if centres else factor - 1))
    return Node(operator, (_read(operator, 0),), (*accesses, _POINT))


def _transposed_convolution(operator: Operator) -> Node | None:
    options, accesses = operator.options, []
    sizes = zip(extents(operator.inputs[2]), extents(operator.output), operator.inputs[1].shape[1:3], strict=False)
    for (size, count, kernel), stride in zip(sizes, (options.strideH, options.strideW), strict=True):
        overlap = kernel - stride
        before, extra = (overlap // 2, 0) if options.padding == PADDINGS["SAME"] else (0, overlap)
        if overlap < 0 or count != size * stride + extra:
            return None
        accesses.append(Upsample(size, stride, overlap - before, before, extra))
    return Node(operator, (_read(operator, 2, _CHANNELS_WHOLE),), (*accesses, Whole(operator.output.shape[3])))


def _concatenation(operator: Operator) -> Node | None:
    rank = len(operator.output.shape)
    joined = operator.options.axis % rank - rank + 3
    return _with_whole_axes(operator, range(len(operator.inputs)), [axis == joined for axis in AXES])


def _reshape(operator: Operator) -> Node | None:
    """The node of a RESHAPE that keeps rows together: regrouped, split in several, or joined with neighbours."""
    x, y = operator.inputs[0], operator.output
    before, after = extents(x), extents(y)
    if x.shape[:-3] not in ((), (1,)) or y.shape[:-3] not in ((), (1,)) or 1 in (before[ROWS], after[ROWS]):
        return None
    rows = _regrouping(before[ROWS], after[ROWS])
    if rows is None:
        return None
    columns = _regrouping(before[COLUMNS], after[COLUMNS]) if before[ROWS] == after[ROWS] else None
    accesses = (rows, columns or Whole(after[COLUMNS]), Whole(after[CHANNELS]))
    return Node(operator, (_read(operator, 0, (False, columns is None, True)),), accesses)


def _regrouping(size: int, count: int) -> Access | None:
    if size % count == 0:
        return Sliding(size, count, size // count, size // count, 0)
    return Upsample(size, count // size) if count % size == 0 else None


def _softmax(operator: Operator) -> Node:
    return _with_whole_axes(operator, [0], _CHANNELS_WHOLE)


def _reduction(operator: Operator) -> Node | None:
    x, rank = operator.inputs[0], len(operator.inputs[0].shape)
    if not operator.inputs[1].is_constant:
        return None
    reduced = {int(axis) % rank - rank + 3 for axis in operator.inputs[1].values.flat}
    whole = [axis in reduced for axis in AXES]
    kept = tuple(1 if gone else size for size, gone in zip(extents(x), whole, strict=True))
    if kept != extents(operator.output) or x.shape[:-3] not in ((), (1,)):
        return None
    return _with_whole_axes(operator, [0], whole)


def _fully_connected(operator: Operator) -> Node | None:
    if operator.inputs[0].shape[:-1] != operator.output.shape[:-1]:
        return None
    return Node(operator, (_read(operator, 0, _CHANNELS_WHOLE),), (_POINT,) * 3)


def _matrix_product(operator: Operator) -> Node | None:
    left, right = operator.inputs
    if operator.options.adjX or (right.quantisation and right.q.per_channel):
        return None
    reads = (
        _read(operator, 0, (extents(left)[ROWS] == 1, False, True)),
        _read(operator, 1, (extents(right)[ROWS] == 1, True, True)),
    )
    return Node(operator, reads, (_POINT, _POINT, Whole(operator.output.shape[-1])))


_DESCRIBERS: dict[str, Callable[[Operator], Node | None]] = {
    **dict.fromkeys(NPU_ELEMENTWISE, _elementwise),
    **dict.fromkeys(NPU_POOLS, _pool),
    **dict.fromkeys(RESIZES, _resize),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "SUM"), _reduction),
    "BATCH_MATMUL": _matrix_product,
    "CONCATENATION": _concatenation,
    "FULLY_CONNECTED": _fully_connected,
    "PAD": _pad,
    "RESHAPE": _reshape,
    "SOFTMAX": _softmax,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE_CONV": _transposed_convolution,
}
