"""The builder of float and quantised graphs: it appends operators and works out the shapes of their results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_core.graph.model import ABSENT, Graph, Model, Operator, Quantisation, Tensor
from npu_core.graph.options import ACTIVATIONS, PADDINGS, make_options
from npu_core.graph.window import Window

Pair = int | tuple[int, int]


def as_pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


class Emitter:
    """Collects new operators in the order in which they run. Each method returns the tensor that it computes.

    New tensors are named after `layer`, a tensor or a name, so that reports charge them to it; it may be changed
    between calls. A result has its first input's type and quantisation, unless `q` gives another quantisation.
    """

    def __init__(self, layer: Tensor | str = "") -> None:
        self.layer = layer
        self.operators: list[Operator] = []
        self._count = 0

    @contextmanager
    def working_for(self, layer: Tensor | str) -> Iterator[None]:
        """Name the tensors that are made meanwhile after another layer. An empty name changes nothing."""
        own, self.layer = self.layer, layer or self.layer
        try:
            yield
        finally:
            self.layer = own

    def _derive(self, **changes: Any) -> Tensor:
        self._count += 1
        name = self.layer if isinstance(self.layer, str) else self.layer.name
        return Tensor(name, (), np.dtype(np.float32)).derive(str(self._count), **changes)

    def tensor(
        self,
        like: Tensor,
        shape: Sequence[int] | None = None,
        q: Quantisation | None = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """A new computed tensor. With a `dtype`, it does not inherit the quantisation of `like`."""
        shape = like.shape if shape is None else shape
        if dtype is not None:
            return self._derive(shape=shape, dtype=dtype, quantisation=q)
        return self._derive(shape=shape, dtype=like.dtype, quantisation=q or like.quantisation)

    def constant(self, data: ArrayLike, dtype: DTypeLike = np.int32, q: Quantisation | None = None) -> Tensor:
        return self._derive(data=np.asarray(data).astype(dtype), quantisation=q)

    def add(self, kind: str, inputs: Sequence[Tensor], result: Tensor, options: Any = None) -> Tensor:
        """Append any operator that writes `result`."""
        self.operators.append(Operator(kind, list(inputs), [result], options))
        return result

    def repeat(self, operator: Operator, inputs: Sequence[Tensor], shape: Sequence[int], **options: Any) -> Tensor:
        """Append a copy of `operator` that reads other inputs. It stays part of that operator's layer."""
        with self.working_for(operator.layer):
            self.operators.append(operator.like(inputs, [self.tensor(operator.output, shape)], **options))
        return self.operators[-1].output

    def unary(self, kind: str, x: Tensor, options: Any = None, q: Quantisation | None = None) -> Tensor:
        """An operator whose result has the shape of its one input, such as LOGISTIC or SOFTMAX."""
        return self.add(kind, [x], self.tensor(x, q=q), options)

    def binary(
        self, kind: str, a: Tensor, b: Tensor, activation: str = "NONE", q: Quantisation | None = None
    ) -> Tensor:
        """A broadcasting operator. ADD, SUB, MUL and DIV can fuse an activation."""
        options = None
        if kind in {"ADD", "SUB", "MUL", "DIV"}:
            options = make_options(kind.capitalize(), fusedActivationFunction=ACTIVATIONS[activation])
        elif activation != "NONE":
            raise ValueError(f"{kind} cannot fuse an activation")
        return self.add(kind, [a, b], self.tensor(a, np.broadcast_shapes(a.shape, b.shape), q), options)

    def conv(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor = ABSENT,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        q: Quantisation | None = None,
        depthwise: bool = False,
    ) -> Tensor:
        """A convolution. `weights` are [out, height, width, in], or [1, height, width, out] if it is depthwise."""
        channels, kernel = weights.shape[3 if depthwise else 0], (weights.shape[1], weights.shape[2])
        fields = window_fields(stride, padding, activation)
        fields["dilationHFactor"], fields["dilationWFactor"] = as_pair(dilation)
        result = self.tensor(x, _windowed_shape(x, channels, kernel, stride, dilation, padding), q)
        if not depthwise:
            return self.add("CONV_2D", [x, weights, bias], result, make_options("Conv2D", **fields))
        options = make_options("DepthwiseConv2D", depthMultiplier=channels // x.shape[3], **fields)
        return self.add("DEPTHWISE_CONV_2D", [x, weights, bias], result, options)

    def dense(
        self, x: Tensor, weights: Tensor, bias: Tensor = ABSENT, activation: str = "NONE", q: Quantisation | None = None
    ) -> Tensor:
        """A fully connected layer. `weights` are [out, in], and the result is [rows, out]."""
        options = make_options("FullyConnected", fusedActivationFunction=ACTIVATIONS[activation])
        result = self.tensor(x, (x.size // weights.shape[1], weights.shape[0]), q)
        return self.add("FULLY_CONNECTED", [x, weights, bias], result, options)

    def pool(self, kind: str, x: Tensor, kernel: Pair, stride: Pair, padding: str = "VALID") -> Tensor:
        height, width = as_pair(kernel)
        options = make_options("Pool2D", filterHeight=height, filterWidth=width, **window_fields(stride, padding))
        return self.add(kind, [x], self.tensor(x, _windowed_shape(x, x.shape[3], kernel, stride, 1, padding)), options)

    def reshape(self, x: Tensor, shape: Sequence[int], q: Quantisation | None = None) -> Tensor:
        """The same bytes under another shape or, with `q`, another zero point."""
        if tuple(shape) == x.shape and q in (None, x.quantisation):
            return x
        return self._reshape_to(x, self.tensor(x, shape, q))

    def _reshape_to(self, x: Tensor, result: Tensor) -> Tensor:
        return self.add("RESHAPE", [x, self.constant(result.shape)], result)

    def window(self, x: Tensor, begin: Sequence[int], end: Sequence[int]) -> Tensor:
        """The box of `x` from `begin` up to `end`."""
        size = tuple(stop - start for start, stop in zip(begin, end, strict=True))
        if size == x.shape:
            return x
        return self.add("SLICE", [x, self.constant(begin), self.constant(size)], self.tensor(x, size))

    def slice(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        begin, end = [0] * len(x.shape), list(x.shape)
        begin[axis], end[axis] = start, stop
        return self.window(x, begin, end)

    def thin(self, x: Tensor, steps: Sequence[int], shape: Sequence[int]) -> Tensor:
        """A strided slice of the given `shape`, from the first position of each axis."""
        end = [(size - 1) * step + 1 for size, step in zip(shape, steps, strict=True)]
        inputs = [x, self.constant([0] * len(shape)), self.constant(end), self.constant(steps)]
        return self.add("STRIDED_SLICE", inputs, self.tensor(x, shape), make_options("StridedSlice"))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("CONCATENATION", parts, self.tensor(parts[0], shape), make_options("Concatenation", axis=axis))

    def pad(self, x: Tensor, rows: tuple[int, int], columns: tuple[int, int]) -> Tensor:
        """Surround an image with zeros, in real terms. A negative width crops it."""
        for axis, (before, after) in ((1, rows), (2, columns)):
            x = self.slice(x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
        return self.pad_axes(x, np.maximum([(0, 0), rows, columns, (0, 0)], 0))

    def pad_axes(self, x: Tensor, widths: ArrayLike) -> Tensor:
        """Pad with zeros, in real terms; `widths` holds (before, after) for each axis."""
        widths = np.asarray(widths)
        if not widths.any():
            return x
        return self.add("PAD", [x, self.constant(widths)], self.tensor(x, list(x.shape + widths.sum(axis=1))))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """A transpose, or a reshape if it moves no bytes."""
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.add("TRANSPOSE", [x, self.constant(order)], self.tensor(x, shape))

    def write_to(self, result: Tensor, final: Tensor) -> list[Operator]:
        """The operators so far, made to end in the existing tensor `final`, which gets the bytes of `result`."""
        same = (result.shape, result.quantisation) == (final.shape, final.quantisation)
        if same and self.operators and self.operators[-1].output is result:
            self.operators[-1].outputs = [final]
        else:
            self._reshape_to(result, final)
        return self.operators

    def model(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Model:
        """The operators so far, as a model of one graph."""
        return Model([Graph(list(inputs), list(outputs), list(self.operators))])


def window_fields(stride: Pair, padding: str, activation: str = "NONE") -> dict[str, int]:
    """The option fields that convolutions and pools share."""
    height, width = as_pair(stride)
    return {
        "strideH": height,
        "strideW": width,
        "padding": PADDINGS[padding],
        "fusedActivationFunction": ACTIVATIONS[activation],
    }


def _windowed_shape(
    x: Tensor, channels: int, kernel: Pair, stride: Pair, dilation: Pair, padding: str
) -> tuple[int, ...]:
    window = Window((x.shape[1], x.shape[2]), as_pair(kernel), as_pair(stride), as_pair(dilation), padding == "SAME")
    return (x.shape[0], *window.result, channels)
