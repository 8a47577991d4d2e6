"""Bilinear doubling of a few channels, with both columns of the result side by side in the channels.

Vela makes four passes, each of which writes every other pixel: bursts of at most 8 bytes. This makes two, and writes
whole rows. `wide_bilinear` takes the resizes of more channels.

                                                  ┌─ CONV_2D (2×3, even rows) ─┐
    x ─ RESIZE_BILINEAR ─ y    x ─ (repeat rows)  ┤                            ├ CONCATENATION (columns) ─ RESHAPE ─ y
                                                  └─ CONV_2D (2×3, odd rows) ──┘

The reference rounds halves of the stored values away from zero, and so does a convolution whose zero points are 0.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.hardware.rates import LANES
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

ROW_WEIGHTS = np.array([[2, 6], [6, 2]])
"""Doubled, since a convolution first halves its sum and must not round when it does."""
COLUMN_WEIGHTS = np.array([[1, 3, 0], [0, 3, 1]])
_TOTAL = 32


def require_doubling(context: RewriteContext, operator: Operator) -> None:
    """The resize must double an 8-bit image about half-pixel centres, on an NPU without a unit for that."""
    x, y, options = operator.inputs[0], operator.output, operator.options
    require_images(x, y)
    require(options.halfPixelCenters and not options.alignCorners, "it does not use half-pixel centres")
    require(operator.inputs[1].is_constant and y.shape[1:3] == (2 * x.shape[1], 2 * x.shape[2]), "it does not double")
    require(x.dtype.itemsize == 1 and x.q == y.q, "it is not a plain 8-bit resize")
    require(context.target.npu.family != "u85", "the NPU resizes in one pass")


def blend(out: Replacement, x: Tensor, weights: Array, *, depthwise: bool = False) -> Tensor:
    """Append a convolution that rounds as the resize does. Its result holds the stored values, at zero point 0."""
    layer = Convolution.unscaled(weights, x)
    scale = Quantisation.of(1 / _TOTAL, layer.quantisation.zero_point)
    layer = replace(layer, bias=layer.bias + _TOTAL * x.q.zero_point, quantisation=scale, depthwise=depthwise)
    return layer.emit(out, x, Quantisation.of(x.q.scale))


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    require_doubling(context, operator)
    x = operator.inputs[0]
    _, height, width, channels = x.shape
    require(channels <= LANES, "the NPU writes it in long enough bursts")
    out = Replacement(operator)
    # In pairs of pixels where it can be, which also spares the input its half-empty bricks.
    pairs = out.reshape(x, (1, height, width // 2, 2 * channels)) if width % 2 == 0 and context.sole_reader(x) else x
    framed = out.concatenate([out.slice(pairs, 1, 0, 1), pairs, out.slice(pairs, 1, height - 1, height)], 1)
    framed = out.reshape(framed, (1, height + 2, width, channels))
    # At the sides the missing neighbour's weight goes to the pixel itself, which saves repeating the columns too.
    spans = [span for span in dict.fromkeys([(0, 1), (1, width - 1), (width - 1, width)]) if span[0] < span[1]]
    parts = []
    for (phase, rows), (start, stop) in product(enumerate(ROW_WEIGHTS), spans):
        sources = np.clip(start + np.arange(-1, 2), 0, width - 1)
        columns = COLUMN_WEIGHTS @ (sources[:, None] == np.unique(sources))
        weights = np.einsum("r,pc,oi->porci", rows, columns, np.eye(channels, dtype=int))
        window = out.window(
            framed, (0, phase, max(start - 1, 0), 0), (1, phase + height + 1, min(stop + 1, width), channels)
        )
        parts.append(blend(out, window, weights.reshape(2 * channels, 2, -1, channels)))
    return out.edit(out.concatenate(parts, 2), f"{channels} channels doubled in two passes")


RULE = LocalRule(
    "narrow_bilinear",
    "A bilinear resize of few channels takes half the passes and writes whole rows",
    {"RESIZE_BILINEAR"},
    _rewrite,
    reshapes=True,
)
