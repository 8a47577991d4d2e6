"""Nearest-neighbour doubling as a 1×1 convolution that writes each pixel twice, run once for each row of the pair.

                                      ┌─ CONV_2D (C → 2C) ─┐
    x ─ RESIZE (×2) ─ y          x ───┤                    ├ CONCATENATION (columns) ─ RESHAPE ─ y
                                      └─ CONV_2D (C → 2C) ─┘

Vela doubles by pooling, which takes twice as long for each value, and as long for one channel as for eight.
"""

import numpy as np

from npu_core.graph import Operator
from npu_core.hardware.rates import DEEP_STEP_CHANNELS, LANES
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, divisors, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

_MOST_CHANNELS = 2 * DEEP_STEP_CHANNELS  # with more, the multiplications by zero take longer than the pooling


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y = operator.inputs[0], operator.output
    require_images(x, y)
    _, height, width, channels = x.shape
    require(context.target.npu.family != "u85", "the NPU resizes in one pass")
    require(operator.inputs[1].is_constant and y.shape[1:3] == (2 * height, 2 * width), "it does not double")
    require(not operator.options.alignCorners and x.q == y.q, "it does not only repeat pixels")
    require(x.dtype.itemsize == 1 and channels <= _MOST_CHANNELS, "it has many channels, or 16 bits")
    out = Replacement(operator)
    pixels = divisors(width, max(LANES // channels, 1))[-1] if context.sole_reader(x) else 1
    cells = out.reshape(x, (1, height, width // pixels, pixels * channels))
    sources = np.arange(pixels * channels).reshape(pixels, channels).repeat(2, axis=0).ravel()
    layer = Convolution.unscaled(np.eye(pixels * channels)[sources, None, None], x)
    rows = [layer.emit(out, cells, x.q) for _ in range(2)]
    return out.edit(out.concatenate(rows, 2), f"{channels} channels doubled by a convolution")


RULE = LocalRule(
    "subpixel_nearest",
    "Pixels are repeated by the MAC array, which is quicker than pooling",
    {"RESIZE_NEAREST_NEIGHBOR"},
    _rewrite,
    reshapes=True,
)
