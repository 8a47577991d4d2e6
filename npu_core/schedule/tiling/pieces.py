"""Builds the operators that cut, copy, join and compute pieces of tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_core.graph import ABSENT, Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS, NPU_ELEMENTWISE, NPU_POOLS, RESIZES
from npu_core.graph.options import PADDINGS, make_options
from npu_core.schedule.slices import steps_of
from npu_core.schedule.tiling.access import Fit, Sliding
from npu_core.schedule.tiling.nodes import CHANNELS, Node, Region, whole_region

WRITES_IN_PLACE = CONVOLUTIONS | NPU_POOLS | NPU_ELEMENTWISE
"""The kinds that Vela lets write straight into their place in a concatenation."""
UPSAMPLERS = RESIZES | {"TRANSPOSE_CONV"}
"""Vela lowers these as though their input and output were whole tensors, so their pieces get buffers of their own."""


@dataclass(frozen=True)
class Piece:
    """A part of a tensor: `tensor` holds `region` of the tensor `of`."""

    of: Tensor
    tensor: Tensor
    region: Region

    @classmethod
    def whole(cls, tensor: Tensor) -> "Piece":
        return cls(tensor, tensor, whole_region(tensor))


def with_span(region: Region, axis: int, start: int, stop: int) -> Region:
    return (*region[:axis], (start, stop), *region[axis + 1 :])


class TileEmitter:
    """Collects new operators, in an order in which they can run."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self._kinds: dict[Tensor, str] = {}
        self._cuts: dict[Tensor, tuple[Tensor, list[int]]] = {}
        self._constants: dict[object, Tensor] = {}

    def cut(self, piece: Piece, region: Region) -> Piece:
        """Slice a piece, which is free, as Vela hands the slice to whatever reads it."""
        if region == piece.region:
            return piece
        begin = [start - origin for (start, _), (origin, _) in zip(region, piece.region, strict=True)]
        if piece.tensor.is_constant:
            return Piece(piece.of, self._cut_constant(piece.tensor, region), region)
        shape = _shape(piece.of, region)
        begin = [0, *begin][-len(shape) :]
        source, origin = self._cuts.get(piece.tensor, (piece.tensor, [0] * len(shape)))
        begin = [start + offset for start, offset in zip(begin, origin, strict=True)]
        inputs = [source, self._integers(begin), self._integers(shape)]
        part = self._add("SLICE", inputs, piece.of, region, make_options("Slice"))
        self._cuts[part.tensor] = source, begin
        return part

    def copy(self, piece: Piece, after: Sequence[Piece] = ()) -> Piece:
        """Copy a piece as max(x, least value), which Vela keeps where it is; it would move or drop a plain copy.

        The least value is worked out from one element of each of `after`. That makes Vela compute those first, in
        their order, and store them without padding, as it does any tensor of which only some columns are read.
        """
        least = token = self._least(piece.tensor)
        for earlier in after:
            corner = self.cut(earlier, tuple((start, start + 1) for start, _ in earlier.region)).tensor
            product = self._tensor(piece.of, corner.shape, "MUL")
            self.operators.append(Operator("MUL", [corner, token], [product], make_options("Mul")))
            token = product
        if after:
            operands, token = [token, least], self._tensor(piece.of, token.shape, "MINIMUM")
            self.operators.append(Operator("MINIMUM", operands, [token], make_options("MaximumMinimum")))
        return self._add("MAXIMUM", [piece.tensor, token], piece.of, piece.region, make_options("MaximumMinimum"))

    def _least(self, x: Tensor) -> Tensor:
        key = (x.dtype, x.quantisation, len(x.shape))
        if key not in self._constants:
            least = np.full((1,) * len(x.shape), np.iinfo(x.dtype).min, x.dtype)
            self._constants[key] = Tensor.constant(f"least@@{len(self._constants)}", least, None, x.quantisation)
        return self._constants[key]

    def join_at_the_end(self, parts: Sequence[Piece], axis: int) -> Piece:
        """The result takes no memory until the last part is ready."""
        return self.join([self.copy(part, () if index else parts) for index, part in enumerate(parts)], axis)

    def join(self, parts: Sequence[Piece], axis: int, late: int = 0) -> Piece:
        """Concatenate pieces. Vela computes them in order, but copies the first `late` in after the others."""
        if len(parts) == 1:
            return parts[0]
        placed = [
            part if index < late or self._kinds.get(part.tensor) in WRITES_IN_PLACE else self.copy(part)
            for index, part in enumerate(parts)
        ]
        of = parts[0].of
        region = with_span(parts[0].region, axis, parts[0].region[axis][0], parts[-1].region[axis][1])
        options = make_options("Concatenation", axis=len(of.shape) - 3 + axis)
        return self._add("CONCATENATION", [part.tensor for part in placed], of, region, options)

    def compute(self, node: Node, fits: Sequence[Fit], reads: Sequence[Piece]) -> Piece:
        operator, region = node.operator, tuple(fit.computed for fit in fits)
        inputs, changes = list(operator.inputs), {}
        for read, piece in zip(node.reads, reads, strict=True):
            is_view = self._kinds.get(piece.tensor) in ("SLICE", "STRIDED_SLICE")
            needs_buffer = is_view and (node.kind in UPSAMPLERS or node.kind == "RESHAPE")
            inputs[read.slot] = (self.copy(piece) if needs_buffer else piece).tensor
        shape = _shape(node.output, region)
        if node.kind in CONVOLUTIONS:
            inputs[0], changes = self._padded(inputs[0], node, fits), {"padding": PADDINGS["VALID"]}
        if node.kind in CONVOLUTIONS or node.kind == "FULLY_CONNECTED":
            axis = 3 if node.kind == "DEPTHWISE_CONV_2D" else 0
            for slot, constant in enumerate(inputs[1:], 1):
                inputs[slot] = self._filters(constant, axis if slot == 1 else 0, region[CHANNELS])
        elif node.kind == "PAD":
            inputs[1] = self._integers([(0, 0), *_paddings(node, fits)][-len(shape) :])
        elif node.kind in RESIZES:
            inputs[1] = self._integers(shape[1:3])
        elif node.kind == "TRANSPOSE_CONV":
            inputs[0] = self._integers(shape)
        elif node.kind == "STRIDED_SLICE":
            return self._stride(node, inputs[0], region)
        elif node.kind == "RESHAPE":
            return self._add("RESHAPE", [inputs[0], self._integers(shape)], node.output, region, None)
        output = self._tensor(node.output, shape, node.kind)
        self.operators.append(operator.like(inputs, [output], **changes))
        return Piece(node.output, output, region)

    def _stride(self, node: Node, x: Tensor, region: Region) -> Piece:
        """A strided slice of the tensor that `x` was cut from, since Vela would copy a slice of a slice."""
        source, begin = self._cuts.get(x, (x, [0] * len(x.shape)))
        end = [start + size for start, size in zip(begin, x.shape, strict=True)]
        bounds = map(self._integers, (begin, end, [1, *steps_of(node.operator)][-len(begin) :]))
        return self._add("STRIDED_SLICE", [source, *bounds], node.output, region, make_options("StridedSlice"))

    def _padded(self, x: Tensor, node: Node, fits: Sequence[Fit]) -> Tensor:
        widths = _paddings(node, fits)
        if not any(map(any, widths)):
            return x
        widths = [(0, 0), *widths, (0, 0)]
        output = self._tensor(x, [size + sum(width) for size, width in zip(x.shape, widths, strict=True)], "PAD")
        output.name = node.output.derive(f"t{len(self._kinds)}").name  # the padding is its reader's work
        self.operators.append(Operator("PAD", [x, self._integers(widths)], [output], make_options("Pad")))
        return output

    def _filters(self, constant: Tensor, axis: int, span: tuple[int, int]) -> Tensor:
        if constant is ABSENT or span == (0, constant.shape[axis]):
            return constant
        if (constant, span) not in self._constants:
            self._constants[constant, span] = constant.derive(
                f"{span[0]}:{span[1]}",
                data=constant.values.take(range(*span), axis),
                quantisation=constant.quantisation and constant.q.take(slice(*span)),
            )
        return self._constants[constant, span]

    def _cut_constant(self, constant: Tensor, region: Region) -> Tensor:
        if (constant, region) not in self._constants:
            box = tuple(slice(*span) for span in region)[-len(constant.shape) :]
            whole = (slice(None),) * (len(constant.shape) - len(box))
            part = constant.values[whole + box]
            self._constants[constant, region] = constant.derive(str(len(self._constants)), data=part)
        return self._constants[constant, region]

    def _integers(self, values: Sequence[Any]) -> Tensor:
        key = tuple(values)
        if key not in self._constants:
            self._constants[key] = Tensor.constant(f"place@@{len(self._constants)}", values, np.int32)
        return self._constants[key]

    def _add(self, kind: str, inputs: list[Tensor], of: Tensor, region: Region, options: Any) -> Piece:
        output = self._tensor(of, _shape(of, region), kind)
        self.operators.append(Operator(kind, inputs, [output], options))
        return Piece(of, output, region)

    def _tensor(self, like: Tensor, shape: Sequence[int], kind: str) -> Tensor:
        tensor = like.derive(f"t{len(self._kinds)}", shape=shape, data=None)
        self._kinds[tensor] = kind
        return tensor


def _shape(of: Tensor, region: Region) -> tuple[int, ...]:
    return (*of.shape[:-3], *(stop - start for start, stop in region))[-max(len(of.shape), 1) :]


def _paddings(node: Node, fits: Sequence[Fit]) -> list[tuple[int, int]]:
    widths = []
    for access, fit in zip(node.accesses, fits, strict=True):
        if isinstance(access, Sliding):
            start, stop = access.extent(*fit.computed)
            widths.append((fit.needed[0] - start, stop - fit.needed[1]))
    return widths
