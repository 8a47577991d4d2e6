"""A window that slides over a batch of NHWC images, and pooling under it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]


@dataclass(frozen=True)
class Stencil:
    """The taps of a sliding window, with explicit padding, as the NPU's registers give them.

    Pairs are (y, x). The first window starts `before` the image, and all that lies outside the image is padding.
    """

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)
    output: Pair = (1, 1)

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.stride, *self.dilation, *self.output) < 1 or min(self.before) < 0:
            raise ValueError(f"{self} has an empty or negative size")

    @cached_property
    def span(self) -> Pair:
        """The height and width that the windows cover together."""
        height, width = (self.tap(axis, self.kernel[axis] - 1).stop for axis in (0, 1))
        return height, width

    def tap(self, axis: int, index: int) -> slice:
        """The rows (axis 0) or columns (axis 1) of the padded image that one kernel position reads."""
        start = index * self.dilation[axis]
        return slice(start, start + (self.output[axis] - 1) * self.stride[axis] + 1, self.stride[axis])

    def pad(self, x: NDArray[Any], fill: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """The images, padded and cropped to the span."""
        (top, left), (height, width) = self.before, self.span
        seen = x[:, : max(height - top, 0), : max(width - left, 0)]
        if out is None:
            if seen.shape[1:3] == self.span:
                return seen
            out = np.empty((len(x), height, width, x.shape[3]), x.dtype)
        bottom, right = top + seen.shape[1], left + seen.shape[2]
        out[:, top:bottom, left:right] = seen
        if seen.shape[1:3] != self.span:
            out[:, :top] = out[:, bottom:] = out[:, :, :left] = out[:, :, right:] = fill
        return out

    def counts(self, size: Pair) -> NDArray[Any]:
        """How many cells of an image of this size lie under each window, with shape (height, width, 1)."""
        counts: NDArray[Any] = sum_pool(np.ones((1, *size, 1), np.int8), self)[0]
        return counts


def _pool(x: NDArray[Any], window: Stencil, combine: np.ufunc, dtype: Any) -> NDArray[Any]:
    for axis in (0, 1):
        taps = (x[(slice(None),) * (axis + 1) + (window.tap(axis, index),)] for index in range(window.kernel[axis]))
        result = next(taps).astype(dtype)
        for tap in taps:
            combine(result, tap, out=result)
        x = result
    return x


def sum_pool(x: NDArray[Any], window: Stencil, zero_point: int = 0) -> NDArray[Any]:
    """The sum of x − zero point under each window, in 32 bits where they are certain to be enough."""
    cells = window.kernel[0] * window.kernel[1]
    limits = np.iinfo(x.dtype)
    if not limits.min <= zero_point <= limits.max:
        x = x.astype(np.int64)
    sums = _pool(window.pad(x, zero_point), window, np.add, np.int32 if cells << 8 * x.itemsize < 2**31 else np.int64)
    sums -= zero_point * cells
    return sums


def max_pool(x: NDArray[Any], window: Stencil) -> NDArray[Any]:
    return _pool(window.pad(x, int(np.iinfo(x.dtype).min)), window, np.maximum, x.dtype)
