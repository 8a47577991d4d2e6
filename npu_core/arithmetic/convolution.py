"""Exact convolution of a batch of NHWC images. A fully connected layer is one with a 1×1 window."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.arithmetic.scaling import Requantiser, nudges
from npu_core.arithmetic.window import Stencil
from npu_core.support.integers import ceil_div

_INT16, _INT32 = 1 << 15, 1 << 31


class Convolution:
    """Sums (x − zero point) × weights under each window, and applies the requantiser if there is one.

    Weights are OHWI, less their zero point. Depthwise weights are (channels, height, width, 1), where the channels are
    a multiple of the input's. Threads may share an instance.
    """

    def __init__(
        self,
        weights: NDArray[Any],
        window: Stencil,
        zero_point: int = 0,
        requantiser: Requantiser | None = None,
        depthwise: bool = False,
    ) -> None:
        if weights.ndim != 4 or not weights.size or weights.shape[1:3] != window.kernel:
            raise ValueError(f"Weights of shape {weights.shape} do not suit {window}")
        if depthwise and weights.shape[3] != 1:
            raise ValueError(f"Depthwise weights have one input channel, not {weights.shape[3]}")
        self._weights, self._window, self._zero_point = weights, window, int(zero_point)
        self._requantiser, self._depthwise = requantiser, depthwise
        self._plans: dict[np.dtype[Any], _Compiled | None] = {}

    def __call__(self, x: NDArray[Any]) -> NDArray[Any]:
        channels, _, _, depth = self._weights.shape
        if self._depthwise and x.shape[3] != channels:
            x = x.repeat(channels // x.shape[3], axis=3)
        if x.ndim != 4 or x.shape[3] != (channels if self._depthwise else depth):
            raise ValueError(f"Weights of shape {self._weights.shape} do not suit images of shape {x.shape}")
        if x.dtype not in self._plans:
            self._plans[x.dtype] = self._plan(x.dtype)
        compiled = self._plans[x.dtype] if len(x) else None
        result = compiled(x) if compiled else self._accumulate_wide(x)
        if self._requantiser is None or (compiled and compiled.requantises):
            return result
        return self._requantiser(result)

    def _plan(self, dtype: np.dtype[Any]) -> _Compiled | None:
        """The compiled loop, where its 16-bit operands and 32-bit sums cannot overflow."""
        limits, zero_point = np.iinfo(dtype), self._zero_point
        operands = (limits.min, limits.max, zero_point, int(self._weights.min()), int(self._weights.max()))
        if not all(-_INT16 <= operand < _INT16 for operand in operands):
            return None
        largest_input = max(limits.max - zero_point, zero_point - limits.min)
        largest_sums = largest_input * np.abs(self._weights, dtype=np.int32).sum(axis=(1, 2, 3), dtype=np.int64)
        if largest_sums.max() >= _INT32:
            return None
        scaler = self._requantiser
        fused = (
            scaler is not None
            and np.dtype(scaler.dtype).itemsize == 1
            and np.abs(scaler.multiplier, dtype=np.int64).max() < _INT32
            and (largest_sums + np.abs(scaler.bias, dtype=np.int64)).max() < _INT32
        )
        return _Compiled(self._weights, self._window, zero_point, scaler if fused else None, self._depthwise)

    def _accumulate_wide(self, x: NDArray[Any]) -> NDArray[np.int64]:
        window, weights = self._window, self._weights.astype(np.int64)
        # BLAS is exact for as long as every partial sum is an integer that a double can hold.
        exact = 2.0 ** (8 * x.itemsize + 1) * np.abs(weights).sum(axis=(1, 2, 3)).max() < 2.0**53
        number: Any = np.float64 if exact else np.int64
        padded, factors = window.pad(x.astype(number) - self._zero_point, 0), weights.astype(number)
        total = np.zeros((len(x), *window.output, len(weights)), number)
        for row, column in itertools.product(*map(range, window.kernel)):
            tap, matrix = padded[:, window.tap(0, row), window.tap(1, column)], factors[:, row, column]
            total += tap * matrix[:, 0] if self._depthwise else np.tensordot(tap, matrix, (3, 1))
        return total.astype(np.int64)


def _aligned(size: int, dtype: Any) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that no vector in it straddles two."""
    length = size * np.dtype(dtype).itemsize
    raw: NDArray[Any] = np.empty(length + 64, np.uint8)
    start = -raw.ctypes.data % 64
    aligned: NDArray[Any] = raw[start : start + length].view(dtype)
    return aligned


class _Compiled:
    """The weights, addresses and parameters of one convolution, laid out for the compiled loop."""

    def __init__(
        self, weights: NDArray[Any], window: Stencil, zero_point: int, scaler: Requantiser | None, depthwise: bool
    ) -> None:
        from npu_core.arithmetic.kernel import LANES, NUDGES, WORDS, Scaling, host_kernel

        self.requantises = scaler is not None
        scaling = Scaling.NONE if scaler is None else Scaling.HIGH_WORD if np.min(scaler.shift) >= 32 else Scaling.ANY
        self._kernel, self._lanes = host_kernel(depthwise, scaling), LANES
        self._window, self._zero_point = window, zero_point
        self._dtype = np.dtype(scaler.dtype if scaler else np.int32)
        self._channels, height, width, inputs = weights.shape
        self._depth = self._channels if depthwise else inputs
        self._groups = ceil_div(self._channels, LANES)

        # An odd input channel pairs with whatever follows it in memory, under a weight of zero.
        slots, factor = (1, np.int32) if depthwise else (inputs + inputs % 2, np.int16)
        paired = np.zeros((self._groups * LANES, height, width, slots), factor)
        paired[: self._channels, :, :, :inputs] = weights
        by_lane = paired.reshape(self._groups, LANES, -1).view(np.int32).transpose(0, 2, 1)
        self._weights = _aligned(by_lane.size, np.int32)
        self._weights.reshape(by_lane.shape)[:] = by_lane
        self._offsets = np.add.outer(self._cells(window.kernel, window.dilation), np.arange(0, inputs, 2)).ravel()
        self._origins = self._cells(window.output, window.stride)

        values: dict[str, Any] = {"start": -zero_point * weights.sum(axis=(1, 2, 3), dtype=np.int64)}
        if scaler:
            values["start"] = values["start"] + np.asarray(scaler.bias, np.int64)
            values["positive"], values["negative"] = nudges(scaler.shift, scaler.rounding, scaler.first_shift)
            values |= {"multiplier": scaler.multiplier, "shift": scaler.shift, "zero_point": scaler.zero_point}
            values |= {"low": scaler.low - scaler.zero_point, "high": scaler.high - scaler.zero_point}
        self._words = self._table(values, WORDS).astype(np.int32, order="C")
        self._nudges = self._table(values, NUDGES).reshape(-1, LANES // 2, 2).swapaxes(1, 2).copy()
        self._constants = [array.ctypes.data for array in (self._offsets, self._weights, self._words, self._nudges)]
        self._batch_origins = np.zeros(0, np.int64)

    def _table(self, values: dict[str, Any], names: tuple[str, ...]) -> NDArray[np.int64]:
        """The named parameters, by group, name and lane."""
        table = np.zeros((len(names), self._groups * self._lanes), np.int64)
        for row, name in zip(table, names, strict=True):
            row[: self._channels] = values.get(name, 0)
            row[self._channels :] = row[0]
        return table.reshape(len(names), self._groups, self._lanes).swapaxes(0, 1)

    def _cells(self, counts: tuple[int, int], steps: tuple[int, int]) -> NDArray[np.int64]:
        """Where each cell of a grid starts in a padded image."""
        rows, columns = (np.arange(count, dtype=np.int64) * step for count, step in zip(counts, steps, strict=True))
        cells: NDArray[np.int64] = np.add.outer(rows * self._window.span[1], columns).ravel() * self._depth
        return cells

    def __call__(self, x: NDArray[Any]) -> NDArray[Any]:
        samples, (height, width) = len(x), self._window.span
        size = height * width * self._depth
        image = np.empty(samples * size + self._lanes, np.int16)  # The last vector may reach past the last channel.
        self._window.pad(x, self._zero_point, image[: samples * size].reshape(samples, height, width, self._depth))

        pixels, tile, channels = samples * len(self._origins), self._kernel.tile_pixels, self._channels
        tiles, origins = ceil_div(pixels, tile), self._batch_origins
        if len(origins) != pixels + tile:  # batches are nearly always of one size
            origins = np.zeros(pixels + tile, np.int64)
            np.add.outer(np.arange(samples) * size, self._origins, out=origins[:pixels].reshape(samples, -1))
            self._batch_origins = origins
        out = np.empty(tiles * tile * channels + self._lanes, self._dtype)
        addresses = (image.ctypes.data, origins.ctypes.data, *self._constants, out.ctypes.data)
        self._kernel.code.run(*addresses, tiles, self._groups, len(self._offsets), channels)
        return out[: pixels * channels].reshape(samples, *self._window.output, channels)
