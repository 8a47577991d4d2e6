"""Builds small quantised graphs with seeded weights, whose activations use their range without saturating."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from npu_core.graph import Graph, Model, Operator, Quantisation, Tensor, write_model
from npu_core.graph.builder import Emitter, Pair, as_pair, window_fields
from npu_core.graph.options import ACTIVATIONS, make_options

_REAL_RANGE = 8.0  # activations are kept near unit variance


class GraphBuilder:
    """Each method appends an operator and returns its output; `build` gives the file."""

    def __init__(self, dtype: DTypeLike = np.int8, seed: int = 0) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.random = np.random.default_rng(seed)
        self.graph = Graph([], [], [])

    def activation(self, name: str, shape: Sequence[int], quantisation: Quantisation | None = None) -> Tensor:
        limits = np.iinfo(self.dtype)
        scale = _REAL_RANGE / 2**limits.bits * self.random.uniform(0.8, 1.25)
        middle = (limits.min + limits.max + 1) // 2
        zero_point = 0 if limits.bits == 16 else middle + int(self.random.integers(-20, 20))
        return Tensor(name, tuple(map(int, shape)), self.dtype, quantisation or Quantisation.of(scale, zero_point))

    def input(self, shape: Sequence[int], name: str | None = None) -> Tensor:
        self.graph.inputs.append(self.activation(name or f"input_{len(self.graph.inputs)}", shape))
        return self.graph.inputs[-1]

    def constant(self, shape: Sequence[int]) -> Tensor:
        tensor = self.activation(self._name("constant"), shape)
        tensor.data = tensor.quantise(self.random.normal(size=tuple(shape)))
        return tensor

    def integers(self, values: Any) -> Tensor:
        return Tensor.constant(self._name("integers"), values, np.int32)

    def operator(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        options: Any = None,
        quantisation: Quantisation | None = None,
    ) -> Tensor:
        output = self.activation(self._name(kind.lower()), shape, quantisation)
        self.graph.operators.append(Operator(kind, list(inputs), [output], options))
        return output

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: Pair = 3,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
    ) -> Tensor:
        constants = self._weights(x, (channels, *as_pair(kernel), x.shape[3]), axis=0)
        return self._emit(Emitter.conv, x, *constants, stride, dilation, padding, activation)

    def depthwise(
        self,
        x: Tensor,
        kernel: Pair = 3,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
    ) -> Tensor:
        constants = self._weights(x, (1, *as_pair(kernel), x.shape[3]), axis=3)
        return self._emit(Emitter.conv, x, *constants, stride, dilation, padding, activation, depthwise=True)

    def transpose_conv(
        self, x: Tensor, channels: int, kernel: int = 2, stride: int = 2, padding: str = "SAME"
    ) -> Tensor:
        weights, bias = self._weights(x, (channels, kernel, kernel, x.shape[3]), axis=0)
        extra = 0 if padding == "SAME" else max(kernel - stride, 0)
        shape = (x.shape[0], x.shape[1] * stride + extra, x.shape[2] * stride + extra, channels)
        options = make_options("TransposeConv", **window_fields(stride, padding, "NONE"))
        return self.operator("TRANSPOSE_CONV", [self.integers(shape), weights, x, bias], shape, options)

    def dense(self, x: Tensor, units: int, activation: str = "NONE") -> Tensor:
        constants = self._weights(x, (units, x.shape[-1]), axis=None)
        return self._emit(Emitter.dense, x, *constants, activation)

    def pool(self, kind: str, x: Tensor, kernel: Pair = 2, stride: Pair = 2, padding: str = "VALID") -> Tensor:
        return self._emit(Emitter.pool, kind, x, kernel, stride, padding, quantisation=x.q)

    def binary(self, kind: str, a: Tensor, b: Tensor, activation: str = "NONE") -> Tensor:
        shape = np.broadcast_shapes(a.shape, b.shape)
        if kind in {"MAXIMUM", "MINIMUM"}:
            return self.operator(kind, [a, b], shape, quantisation=a.q)
        options = make_options(kind.capitalize(), fusedActivationFunction=ACTIVATIONS[activation])
        return self.operator(kind, [a, b], shape, options)

    def unary(self, kind: str, x: Tensor) -> Tensor:
        """RELU, LOGISTIC, SOFTMAX and the like, with the output range that their kernels demand."""
        limits = np.iinfo(self.dtype)
        signed = Quantisation.of(2.0 ** (1 - limits.bits), (limits.min + limits.max + 1) // 2)
        unsigned = signed if limits.bits == 16 else Quantisation.of(1 / 256, limits.min)
        fixed = {"LOGISTIC": unsigned, "SOFTMAX": unsigned, "TANH": signed}
        options = {"SOFTMAX": make_options("Softmax", beta=1.0), "LEAKY_RELU": make_options("LeakyRelu", alpha=0.1)}
        return self.operator(kind, [x], x.shape, options.get(kind), fixed.get(kind))

    def concatenate(self, parts: Sequence[Tensor], axis: int = 3) -> Tensor:
        """Parts that are quantised unlike the first are requantised, as the converter does."""
        first = parts[0]
        alike = [p if p.q == first.q else self.operator("QUANTIZE", [p], p.shape, None, first.q) for p in parts]
        shape = list(first.shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.operator("CONCATENATION", alike, shape, make_options("Concatenation", axis=axis), first.q)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.operator("RESHAPE", [x, self.integers(shape)], shape, None, x.q)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.operator("TRANSPOSE", [x, self.integers(order)], [x.shape[axis] for axis in order], None, x.q)

    def slice(self, x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        return self.operator("SLICE", [x, self.integers(begin), self.integers(size)], size, None, x.q)

    def pad(self, x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
        shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
        return self.operator("PAD", [x, self.integers(widths)], shape, None, x.q)

    def resize(self, x: Tensor, factor: int = 2, method: str = "NEAREST_NEIGHBOR", half_pixel: bool = False) -> Tensor:
        size = (x.shape[1] * factor, x.shape[2] * factor)
        options = make_options("Resize" + method.title().replace("_", ""), halfPixelCenters=half_pixel)
        return self.operator(
            f"RESIZE_{method}", [x, self.integers(size)], (x.shape[0], *size, x.shape[3]), options, x.q
        )

    def mean(self, x: Tensor) -> Tensor:
        return self.operator("MEAN", [x, self.integers([1, 2])], (x.shape[0], x.shape[3]), make_options("Reducer"))

    def model(self, *outputs: Tensor) -> Model:
        self.graph.outputs = list(outputs)
        return Model([self.graph])

    def build(self, *outputs: Tensor) -> bytes:
        return write_model(self.model(*outputs))

    def _emit(self, method: Any, *arguments: Any, quantisation: Quantisation | None = None, **named: Any) -> Tensor:
        """Append the one operator that a method of `Emitter` builds, with an output of our own."""
        emitter = Emitter()
        shape = method(emitter, *arguments, **named).shape
        (made,) = emitter.operators
        return self.operator(made.kind, made.inputs, shape, made.options, quantisation)

    def _name(self, stem: str) -> str:
        return f"{stem}_{len(self.graph.operators)}"

    def _weights(self, x: Tensor, shape: tuple[int, ...], axis: int | None) -> tuple[Tensor, Tensor]:
        channels = shape[axis or 0]
        unsigned = self.dtype == np.uint8
        steps = np.clip(np.round(self.random.normal(0, 40, shape)), -127, 127)
        spread = self.random.uniform(0.8, 1.25, 1 if unsigned or axis is None else channels)
        scales = (spread / 40 / np.sqrt(steps.size / channels)).astype(np.float32)
        zero_point = 128 if unsigned else 0
        weights = Tensor.constant(
            self._name("weights"),
            steps + zero_point,
            np.uint8 if unsigned else np.int8,
            Quantisation.of(scales, zero_point, axis or 0),
        )
        product = Quantisation.of(scales * np.float32(x.q.scale))
        biases = np.round(self.random.normal(0, 0.2, channels) / product.scales)
        return weights, Tensor.constant(
            self._name("bias"), biases, np.int64 if self.dtype == np.int16 else np.int32, product
        )
