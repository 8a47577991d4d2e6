"""The operators with weights, in real arithmetic."""

from __future__ import annotations

import numpy as np

from npu_core.compress.float_model.kernels import UNBOUNDED, Bounds, Floats
from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.windows import FloatWindow
from npu_core.graph import Operator
from npu_core.graph.operators import operands_of
from npu_core.graph.window import Window, window_of
from npu_core.support.integers import ceil_div


class Product:
    """One operator's use of a layer. A transposed convolution is a convolution with its two ends exchanged."""

    def __init__(self, layer: FloatLayer, operator: Operator) -> None:
        self.layer, self._source, self._shape = layer, operands_of(operator).source, operator.output.shape
        self._offset = layer.bias_offsets[layer.operators.index(operator)]
        self._transposed = operator.kind == "TRANSPOSE_CONV"
        self._depth = layer.weights.shape[1] // layer.taps
        self._copies = self._shape[-1] // self._source.shape[-1] if layer.depthwise else 1
        if operator.kind == "FULLY_CONNECTED":
            self._window = FloatWindow(Window((self._source.size // self._depth, 1)))
        else:
            self._window = FloatWindow(window_of(operator))
        self._cached: tuple[Floats, Floats] | None = None

    def _kernel(self) -> Floats:
        cached, matrix = self._cached, self.layer.matrix
        if cached is None or cached[0] is not matrix:
            volume = matrix[:, :-1].reshape(len(matrix), self.layer.taps, -1)
            kernel = volume.transpose(1, 0, 2) if self._transposed else volume.transpose(1, 2, 0)
            self._cached = cached = matrix, np.ascontiguousarray(kernel[:, 0] if self.layer.depthwise else kernel)
        return cached[1]

    def forward(self, x: Floats, clamp: Bounds = UNBOUNDED) -> tuple[Floats, Floats]:
        """The output, and the input as `matrix_gradients` wants it."""
        count, bias = len(x), np.asarray(self.layer.matrix[:, -1] + self._offset, np.float32)
        if not self.layer.depthwise:
            x = x.reshape(count, -1, self._depth)
        elif self._copies > 1:
            x = np.repeat(x, self._copies, axis=-1)
        if self._transposed:
            y = np.clip(self._window.spread(x, self._kernel()) + bias, *clamp)
        else:
            x = self._window.pad(x)
            y = self._window.convolve(x, self._kernel(), bias, clamp)
        return y.reshape(count, *self._shape), x.reshape(count, -1, *x.shape[1:])

    def input_gradient(self, gradient: Floats) -> Floats:
        if self._transposed:
            found = self._window.convolve(self._window.pad(gradient), self._kernel())
        else:
            found = self._window.spread(gradient, self._kernel())
        if self._copies > 1:
            found = found.reshape(-1, self._copies).sum(axis=1)
        return found.reshape(len(gradient), *self._source.shape)

    def matrix_gradients(self, kept: Floats, gradient: Floats, samples_each: int) -> Floats:
        """The gradient for the layer's matrix, summed over each run of `samples_each` samples."""
        rows, columns = self.layer.matrix.shape
        out = np.empty((ceil_div(len(gradient), samples_each), columns, rows), np.float32)
        for part, start in zip(out, range(0, len(gradient), samples_each), strict=True):
            x, g = kept[start : start + samples_each], gradient[start : start + samples_each]
            if self._transposed:
                found = self._window.kernel_gradient(self._window.pad(g), x, False).transpose(0, 2, 1)
            else:
                found = self._window.kernel_gradient(x.reshape(-1, *x.shape[2:]), g, self.layer.depthwise)
            part[:-1], part[-1] = found.reshape(-1, rows), np.ones(g.size // rows, np.float32) @ g.reshape(-1, rows)
        return out.transpose(0, 2, 1)
