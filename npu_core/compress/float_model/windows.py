"""A sliding window over NHWC arrays: the convolution, its transpose and its weight gradient."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from npu_core.compress.float_model.kernels import UNBOUNDED, Bounds, Floats, Offsets, product
from npu_core.graph.window import Pair, Window

Shape = tuple[int, ...]


@dataclass(frozen=True)
class FloatWindow:
    """A window with its float products. Kernels are [taps, inputs, outputs], or [taps, channels] when depthwise."""

    geometry: Window

    @property
    def source(self) -> Pair:
        return self.geometry.source

    @cached_property
    def result(self) -> Pair:
        return self.geometry.result

    @cached_property
    def _padding(self) -> tuple[Pair, Pair]:
        return self.geometry.padding

    def pad(self, x: Floats, fill: float = 0.0) -> Floats:
        return _padded(x.reshape(-1, *self.source, x.shape[-1]), *self._padding, fill)

    def crop(self, padded: Floats) -> Floats:
        top, left = self.geometry.before
        return padded[:, top : top + self.source[0], left : left + self.source[1]]

    def views(self, padded: Floats) -> list[Floats]:
        """What each tap sees."""
        rows, columns = (
            [slice(k * d, k * d + (n - 1) * s + 1, s) for k in range(taps)]
            for taps, d, n, s in zip(
                self.geometry.kernel, self.geometry.dilation, self.result, self.geometry.stride, strict=True
            )
        )
        return [padded[:, r, c] for r in rows for c in columns]

    def _offsets(self, padded: Floats, depthwise: bool) -> tuple[Offsets, Offsets]:
        return _window_offsets(self, padded.shape, depthwise)

    def convolve(self, padded: Floats, kernel: Floats, bias: Floats | None = None, clamp: Bounds = UNBOUNDED) -> Floats:
        out = np.empty((len(padded), *self.result, kernel.shape[-1]), np.float32)
        rows, taps = self._offsets(padded, kernel.ndim == 2)
        _write(out, _grid(out.shape, *map(range, self.result)), padded, rows, taps, kernel, bias, clamp)
        return out

    def kernel_gradient(self, padded: Floats, gradient: Floats, depthwise: bool) -> Floats:
        """The gradient of `convolve` for its kernel."""
        rows, taps = self._offsets(padded, depthwise)
        channels = gradient.shape[-1]
        out = np.empty((len(taps), channels), np.float32)
        lines = gradient.reshape(-1, channels)
        _write(out, np.arange(0, out.size, channels), padded, taps, rows, lines if depthwise else lines[None])
        return out if depthwise else out.reshape(-1, padded.shape[-1], channels)

    def spread(self, y: Floats, kernel: Floats) -> Floats:
        """The transpose of `convolve`. Each phase of the stride is a small convolution of its own."""
        depthwise = kernel.ndim == 2
        kernel = kernel if depthwise else kernel.transpose(0, 2, 1)
        y = y.reshape(-1, *self.result, y.shape[-1])
        shape = len(y), *self.source, kernel.shape[-1]
        padding, passes = _spreading(self, y.shape, shape, depthwise)
        is_covered = sum(len(places) for places, *_ in passes) == math.prod(shape[:-1])
        out = (np.empty if is_covered else np.zeros)(shape, np.float32)
        y = _padded(y, *padding, 0.0)
        for places, starts, taps, chosen in passes:
            _write(out, places, y, starts, taps, kernel[chosen])
        return out

    def phases(self, axis: int) -> list[tuple[range, list[int], list[int]]]:
        """For each phase: its source positions, the taps that reach them, and where in the result each tap starts."""
        stride, found = self.geometry.stride[axis], []
        for phase in range(min(stride, self.source[axis])):
            first = phase + self._padding[axis][0]
            distances = range(first, first - self.geometry.reach[axis], -self.geometry.dilation[axis])
            taps = [k for k, distance in enumerate(distances) if distance % stride == 0]
            if taps:
                found.append((range(phase, self.source[axis], stride), taps, [distances[k] // stride for k in taps]))
        return found


@lru_cache(maxsize=1024)
def _window_offsets(window: FloatWindow, shape: Shape, depthwise: bool) -> tuple[Offsets, Offsets]:
    rows = _grid(shape, *(range(0, n * s, s) for n, s in zip(window.result, window.geometry.stride, strict=True)))
    axes = zip(window.geometry.reach, window.geometry.dilation, strict=True)
    taps = _grid((1, *shape[1:]), *(range(0, reach, dilation) for reach, dilation in axes))
    return rows, taps if depthwise else _with_channels(taps, shape[-1])


@lru_cache(maxsize=1024)
def _spreading(
    window: FloatWindow, shape: Shape, out_shape: Shape, depthwise: bool
) -> tuple[tuple[Pair, Pair], list[tuple[Offsets, Offsets, Offsets, list[int]]]]:
    """The padding that the result needs and, for each phase, its three offset tables and its taps of the kernel."""
    down, across = window.phases(0), window.phases(1)
    rows, columns = (
        (
            max([0, *(-shift for _, _, shifts in axis for shift in shifts)]),
            max([0, *(len(places) + shift - size for places, _, shifts in axis for shift in shifts)]),
        )
        for axis, size in zip((down, across), window.result, strict=True)
    )
    shape = (shape[0], shape[1] + sum(rows), shape[2] + sum(columns), shape[3])
    passes = []
    for (lines, row_taps, row_shifts), (places, column_taps, column_shifts) in itertools.product(down, across):
        shifts = [(r + rows[0]) * shape[2] + c + columns[0] for r in row_shifts for c in column_shifts]
        taps = np.array(shifts, np.int64) * shape[3]
        passes.append(
            (
                _grid(out_shape, lines, places),
                _grid(shape, range(len(lines)), range(len(places))),
                taps if depthwise else _with_channels(taps, shape[3]),
                [r * window.geometry.kernel[1] + c for r in row_taps for c in column_taps],
            )
        )
    return (rows, columns), passes


def _padded(x: Floats, rows: Pair, columns: Pair, fill: float) -> Floats:
    if not any(rows + columns):
        return np.ascontiguousarray(x)
    count, height, width, channels = x.shape
    out = np.empty((count, height + sum(rows), width + sum(columns), channels), np.float32)
    out[:, : rows[0]] = out[:, rows[0] + height :] = out[:, :, : columns[0]] = out[:, :, columns[0] + width :] = fill
    out[:, rows[0] : rows[0] + height, columns[0] : columns[0] + width] = x
    return out


@lru_cache(maxsize=512)
def _grid(shape: tuple[int, ...], rows: range, columns: range) -> Offsets:
    count, height, width, channels = shape
    lines = np.arange(count)[:, None] * height + np.array(rows)
    return np.asarray((lines[..., None] * width + np.array(columns)) * channels, np.int64).reshape(-1)


def _with_channels(taps: Offsets, channels: int) -> Offsets:
    return (taps[:, None] + np.arange(channels)).reshape(-1)


def _write(
    out: Floats,
    places: Offsets,
    a: Floats,
    rows: Offsets,
    taps: Offsets,
    kernel: Floats,
    bias: Floats | None = None,
    clamp: Bounds = UNBOUNDED,
) -> None:
    matrix = np.ascontiguousarray(kernel.reshape(-1, kernel.shape[-1]))
    bias = np.zeros(kernel.shape[-1], np.float32) if bias is None else bias
    product(out.reshape(-1), places, a.reshape(-1), rows, taps, matrix, bias, clamp, kernel.ndim == 2)
