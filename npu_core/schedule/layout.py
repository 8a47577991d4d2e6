"""Which tensors Vela stores as bricks of 16 channels (NHCWB16) and which as plain rows (NHWC), without compiling.

Bricks are the default, and pad the channels to a multiple of 16. A buffer falls back to rows when the CPU or the
application touches it, or when its users disagree about where a brick starts: they see different widths or depths, or
one starts at a channel that is not a multiple of 16. Several tensors may be views of one buffer, so the work is to
follow each operator to the reads and writes that Vela makes of it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS, NPU_BINARY, NPU_UNARY, ON_NPU, RESHAPES, SLICES
from npu_core.graph.options import PADDINGS
from npu_core.hardware.operations import BRICK_DEPTH as BRICK_DEPTH
from npu_core.target.npu import Family

SHALLOW = "Vela reshapes elementwise work on fewer than 8 channels"
_LEAST_DEPTH = 8

_DEEPENED = (0, 0)
"""Stands for the width and depth that Vela gives such work, which depend only on its size."""
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


class Layout(StrEnum):
    NHWC = "NHWC"
    NHCWB16 = "NHCWB16"


@dataclass(frozen=True)
class Placement:
    layout: Layout
    stored_bytes: int
    padding_bytes: int
    """The part of `stored_bytes` that only fills up bricks."""
    reason: str


def stored_depth(channels: Any, in_bricks: Any) -> Any:
    """The channels that a pixel takes up in memory. Either argument may be an array."""
    return channels + -channels % BRICK_DEPTH * in_bricks


def stored_bytes(shape: Sequence[int], item_bytes: int, layout: Layout) -> int:
    *outer, depth = shape or (1,)
    return math.prod(outer) * int(stored_depth(depth, layout is Layout.NHCWB16)) * item_bytes


def plan_layouts(
    graph: Graph, family: Family = Family.U55, on_cpu: Collection[Operator] | None = None
) -> dict[Tensor, Placement]:
    """A placement for each feature map. A view of a buffer has that buffer's layout.

    `on_cpu` are the operators that Vela refuses, if a compilation has told; otherwise they are judged by kind and type.
    """
    refused = {op for op in graph.operators if not _suits_npu(op, family)} if on_cpu is None else set(on_cpu)
    reasons = _Buffers(graph, family, refused).reasons_for_rows()
    placements = {}
    for tensor, reason in reasons.items():
        layout = Layout.NHWC if reason else Layout.NHCWB16
        size = stored_bytes(tensor.shape, tensor.dtype.itemsize, layout)
        placements[tensor] = Placement(
            layout, size, size - tensor.nbytes, reason or "only the NPU uses it, in one shape"
        )
    return placements


def _suits_npu(operator: Operator, family: Family) -> bool:
    if operator.kind in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
        return family == "u85"
    tensors = [*operator.activations, *operator.outputs]
    if operator.kind in RESHAPES | {"ADD", "SUB", "MUL", "TRANSPOSE", "ARG_MAX"}:
        return all(tensor.dtype.kind in "iu" for tensor in tensors)
    return operator.kind in ON_NPU and all(t.dtype.kind in "iu" and t.dtype.itemsize <= 2 for t in tensors)


def _is_shallow(tensor: Tensor) -> bool:
    return _plane(tensor.shape)[1] < _LEAST_DEPTH and tensor.size > BRICK_DEPTH


def _is_deepened(operator: Operator) -> bool:
    same = all(tensor.size == 1 or tensor.shape == operator.output.shape for tensor in operator.inputs)
    return operator.kind in NPU_UNARY | NPU_BINARY and same and _is_shallow(operator.output)


def _plane(shape: Sequence[int]) -> tuple[int, int]:
    """The width and depth, which alone decide where bricks lie."""
    width, depth = (1, 1, *shape)[-2:]
    return width, depth


class _Buffers:
    def __init__(self, graph: Graph, family: Family, on_cpu: set[Operator]) -> None:
        self.graph, self.family, self.on_cpu = graph, family, on_cpu
        self.producers, self.readers = graph.producers(), graph.consumers()
        self.owner: dict[Tensor, Tensor] = {}
        self.planes: defaultdict[Tensor, set[tuple[int, int]]] = defaultdict(set)
        self.reasons: dict[Tensor, str] = {}

    def reasons_for_rows(self) -> dict[Tensor, str]:
        tensors = [tensor for tensor in self.graph.tensors() if not tensor.is_constant]
        self._rows([*self.graph.inputs, *self.graph.outputs], "it is an input or output of the model")
        self._rows([tensor for tensor in tensors if tensor.is_variable], "it keeps state")
        for operator in self.graph.operators:
            self._follow(operator)
        planes: defaultdict[Tensor, set[tuple[int, int]]] = defaultdict(set)
        reasons: dict[Tensor, str] = {}
        for tensor in tensors:
            planes[self._buffer(tensor)] |= self.planes[tensor]
            if tensor in self.reasons:
                reasons.setdefault(self._buffer(tensor), self.reasons[tensor])
        for buffer, seen in planes.items():
            if len(seen) > 1:
                reasons.setdefault(buffer, SHALLOW if _DEEPENED in seen else "its users see different widths or depths")
        return {tensor: reasons.get(self._buffer(tensor), "") for tensor in tensors}

    def _buffer(self, tensor: Tensor) -> Tensor:
        while tensor in self.owner:
            tensor = self.owner[tensor]
        return tensor

    def _share(self, view: Tensor, whole: Tensor) -> None:
        if self._buffer(view) is not self._buffer(whole):
            self.owner[self._buffer(view)] = self._buffer(whole)

    def _rows(self, tensors: Sequence[Tensor], reason: str) -> None:
        for tensor in tensors:
            self.reasons.setdefault(tensor, reason)

    def _see(self, *tensors: Tensor, shape: Sequence[int] | None = None) -> None:
        for tensor in tensors:
            self.planes[tensor].add(_plane(tensor.shape if shape is None else shape))

    def _follow(self, operator: Operator) -> None:
        kind, inputs, outputs = operator.kind, operator.activations, operator.outputs
        if operator in self.on_cpu:
            self._rows([*inputs, *outputs], f"{operator.label} runs on the CPU")
        elif not outputs:
            self._rows(inputs, "it is stored as state")
        elif not inputs:
            self._see(*outputs)
        elif kind in RESHAPES:
            self._reshape(inputs[0], outputs[0])
        elif kind in SLICES:
            self._slice(operator)
        elif kind in ("CONCATENATION", "PACK"):
            self._join(operator)
        elif kind in ("PAD", "PADV2"):
            self._pad(operator)
        elif kind == "FULLY_CONNECTED":
            self._see(inputs[0], shape=_batch(inputs[0], operator.inputs[1].shape[-1]))
            self._see(outputs[0], shape=_batch(outputs[0], operator.inputs[1].shape[0]))
        elif kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
            self._reduce(operator)
        else:
            self._rows(list(self._needing_rows(operator)), f"Vela's {kind} addresses it by rows")
            self._see(*inputs, *outputs, shape=_DEEPENED if _is_deepened(operator) else None)
        if getattr(operator.options, "fusedActivationFunction", 0) and _is_shallow(outputs[0]):
            self.planes[outputs[0]] = {_DEEPENED} | self.planes[outputs[0]] - {_plane(outputs[0].shape)}

    def _needing_rows(self, operator: Operator) -> Iterator[Tensor]:
        kind, inputs, output, is_u85 = operator.kind, operator.activations, operator.output, self.family == "u85"
        if kind == "SOFTMAX" and not is_u85:
            yield inputs[0]  # the maximum is found by pooling across the channels, seen as columns
        elif kind in ("ARG_MAX", "REVERSE_V2", "MIRROR_PAD") or (kind == "TRANSPOSE" and not is_u85):
            yield from (inputs[0], output)
        elif kind == _LSTM:
            yield from (inputs[0], output) if output.size > output.shape[-1] else inputs[:1]
        elif kind == "BATCH_MATMUL" and not is_u85:
            yield from (*inputs[1:], output)
        elif kind == "RESIZE_BILINEAR" and not is_u85 and operator.options.halfPixelCenters:
            yield from (inputs[0], output) if inputs[0].shape[1:3] != (1, 1) else ()
        elif kind == "TRANSPOSE_CONV" and is_u85:
            yield from [output] * (operator.options.strideW > 1)
        elif kind == "DEPTHWISE_CONV_2D" and inputs[0].shape[-1] not in (1, output.shape[-1]):
            yield output

    def _reshape(self, x: Tensor, y: Tensor) -> None:
        comes_from_outside = x not in self.producers or x in self.graph.outputs or self.producers[x] in self.on_cpu
        goes_outside = y in self.graph.outputs or not self.on_cpu.isdisjoint(self.readers[y])
        if (comes_from_outside and goes_outside) or (len(self.readers[x]) > 1 and x.shape != y.shape):
            self._see(x)
            self._see(y, shape=x.shape)  # a copy, made in the old shape
        else:
            self._share(y, x)

    def _slice(self, operator: Operator) -> None:
        x = operator.activations[0]
        self._see(x)
        for y in operator.outputs:
            shape = _unsqueezed(operator, x, y)
            if _plane(shape) != _plane(x.shape):
                self._rows([x], "only some of its columns or channels are read")
            readers = self.readers[y]
            direct = all(op not in self.on_cpu and op.kind not in RESHAPES | SLICES | {"TRANSPOSE"} for op in readers)
            if direct and shape == y.shape and y not in self.graph.outputs:
                self._share(y, x)
            else:
                self._see(y, shape=shape)

    def _join(self, operator: Operator) -> None:
        y, offset = operator.output, 0
        on_channels = operator.options is not None and operator.options.axis % len(y.shape) == len(y.shape) - 1
        self._see(y)
        for part in operator.inputs:
            if on_channels and offset % BRICK_DEPTH:
                self._rows([y], "a part of it starts inside a brick")
            offset += 1 if operator.kind == "PACK" else part.shape[-1]
            producer = self.producers.get(part)
            computed = producer is not None and producer not in self.on_cpu and len(part.shape) == len(y.shape)
            moved = producer is not None and producer.kind in RESHAPES | {"CONCATENATION", "PAD", "TRANSPOSE"}
            alone = len(self.readers[part]) == 1 and operator.inputs.count(part) == 1 and part not in self.graph.outputs
            if computed and alone and not moved and producer and producer.kind not in SLICES:
                self.planes.pop(part, None)  # its producer writes straight into the result
                self._share(part, y)
            else:
                self._see(part)

    def _pad(self, operator: Operator) -> None:
        x, y, widths = operator.inputs[0], operator.output, operator.inputs[1].data
        before, after = (0, 0) if widths is None else widths[-1]
        absorbed = all(op.kind in CONVOLUTIONS and op.options.padding == PADDINGS["VALID"] for op in self.readers[y])
        self._see(x)
        if absorbed and not before and not after and y not in self.graph.outputs:
            self.owner[y] = self._buffer(x)
            self.planes[y] = _Unseen()
        else:
            self._see(y)
            if before % BRICK_DEPTH or (after and (before + x.shape[-1]) % BRICK_DEPTH):
                self._rows([y], "a part of it starts inside a brick")

    def _reduce(self, operator: Operator) -> None:
        x, axes = operator.inputs[0], operator.inputs[1].data
        reduced = set() if axes is None else set((axes.ravel() % len(x.shape)).tolist())
        kept = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
        if len(x.shape) - 1 in reduced and x.shape[-1] > 1 and operator.kind != "SUM":
            self._rows([x], "its channels are reduced as columns")
            kept = [1, 1]
        self._see(x)
        self._see(operator.output, shape=kept)


class _Unseen(set[tuple[int, int]]):
    """The planes of a tensor that is never stored, since its readers look past it."""

    def add(self, element: tuple[int, int]) -> None:
        pass


def _batch(tensor: Tensor, depth: int) -> tuple[int, int]:
    """The width and depth of the image, square or at most 16 high, that Vela makes of a matrix's rows."""
    rows = max(tensor.size // depth, 1)
    least = max(rows // 16, math.ceil(math.sqrt(rows)))
    return next(width for width in range(least, rows + 1) if rows % width == 0), depth


def _unsqueezed(operator: Operator, x: Tensor, y: Tensor) -> tuple[int, ...]:
    """The shape of a slice, with the axes that it drops."""
    if len(x.shape) == len(y.shape):
        return y.shape
    mask = 1 << operator.options.axis % len(x.shape) if operator.kind == "UNPACK" else operator.options.shrinkAxisMask
    sizes = iter(y.shape)
    return tuple(1 if mask >> axis & 1 else next(sizes, 1) for axis in range(len(x.shape)))
