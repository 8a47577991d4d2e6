"""Which part of its input an operator needs, along one axis, for a part of its output.

Spans are half-open. Their ends are integers when a tile is built, and arrays when many tilings are costed at once.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npu_core.support.integers import ceil_div

Span = tuple[Any, Any]


class Fit(NamedTuple):
    """The span of output that a piece computes along one axis, and the span of input that it needs."""

    computed: Span
    """What the piece produces. It covers what was asked for; the rest may be wrong, and is cropped."""
    needed: Span


@dataclass(frozen=True)
class Access:
    """How an operator reads one axis. By default each output comes from the input at the same position."""

    def fit(self, start: Any, stop: Any) -> Fit:
        return Fit((start, stop), (start, stop))


@dataclass(frozen=True)
class Whole(Access):
    """The axis cannot be split."""

    size: int

    def fit(self, start: Any, stop: Any) -> Fit:
        span = (start * 0, stop * 0 + self.size)
        return Fit(span, span)


@dataclass(frozen=True)
class Sliding(Access):
    """A window of `reach` inputs that moves by `stride` and starts `before` the first. Pieces pad their own edges."""

    input_size: int
    output_size: int
    stride: int
    reach: int
    before: int

    def extent(self, start: Any, stop: Any) -> Span:
        """The inputs under the windows, padding included."""
        return start * self.stride - self.before, (stop - 1) * self.stride - self.before + self.reach

    def fit(self, start: Any, stop: Any) -> Fit:
        if self.reach == 1 and self.output_size > self.input_size:
            # A piece of a PAD cannot be padding alone, as it would have no input.
            start, stop = np.minimum(start, self.before + self.input_size - 1), np.maximum(stop, self.before + 1)
        low, high = self.extent(start, stop)
        return Fit((start, stop), (np.maximum(low, 0), np.minimum(high, self.input_size)))


@dataclass(frozen=True)
class SameSliding(Sliding):
    """A pooling window with SAME padding, which no PAD can stand in for, since pooling ignores its padding.

    Each piece is SAME too. Its input is shorter by whole strides, so its padding is the same, and it is long enough
    for the outputs that see false padding to lie outside what was asked for.
    """

    def fit(self, start: Any, stop: Any) -> Fit:
        after = max(self.extent(0, self.output_size)[1] - self.input_size, 0)
        start = np.maximum(start - ceil_div(self.before, self.stride), 0)
        stop = np.minimum(stop + ceil_div(after, self.stride), self.output_size)
        return Fit((start, stop), (start * self.stride, self.input_size - (self.output_size - stop) * self.stride))


@dataclass(frozen=True)
class Upsample(Access):
    """n inputs give n × `factor` + `extra` outputs. Output i needs the inputs under i − `behind` to i + `ahead`."""

    input_size: int
    factor: int
    behind: int = 0
    ahead: int = 0
    extra: int = 0

    def fit(self, start: Any, stop: Any) -> Fit:
        low = np.clip((start - self.behind) // self.factor, 0, self.input_size - 1)
        high = np.minimum((stop - 1 + self.ahead) // self.factor + 1, self.input_size)
        return Fit((low * self.factor, high * self.factor + self.extra), (low, high))
