"""A depthwise layer, and the convolution before it, in parts of fewer channels.

For a small, deep layer Vela picks blocks that are deep and only a few pixels across, and the MAC array then waits for
weights half of the time. With fewer channels a block spans the image, and each weight is loaded once. A last brick that
is half empty is split off too, and written two pixels at a time, so that it is stored without its padding.

                                         ┌─ CONV_2D (first half) ── DEPTHWISE ─┐
    x ─ CONV_2D ─ DEPTHWISE ─ y        x ┤                                     ├ CONCATENATION ─ y
                                         └─ CONV_2D (second half) ─ DEPTHWISE ─┘
"""

import numpy as np

from npu_core.graph import Array, Operator
from npu_core.hardware.rates import LANES
from npu_core.schedule.layout import BRICK_DEPTH, Layout
from npu_core.schedule.layout_cost import FeatureMap, convolution_cycles
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, is_ordinary, require
from npu_core.schedule.rewriter.views import Windowed
from npu_core.support.integers import ceil_div

_PARTS = (1, 2, 3, 4)
_WORTH_TRYING = 0.9


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    middle, layer = Convolution.read(context, operator)
    before, y = context.source(middle, "CONV_2D"), operator.output
    if before is None or not (is_ordinary(before) and layer.depthwise and context.sole_reader(middle)):
        raise Refusal("it is not the only reader of a convolution")
    x, widening = Convolution.read(context, before)

    def is_tail(part: Array) -> bool:
        return len(part) == LANES < layer.channels and middle.shape[2] % 2 == 0 and widening.strides[1] == 1

    def cycles(part: Array) -> float:
        layouts = Layout.NHWC if is_tail(part) else Layout.NHCWB16, Layout.NHCWB16
        source, result = (
            FeatureMap((t.shape[1], t.shape[2], len(part)), layout, t.dtype.itemsize)
            for t, layout in zip((middle, y), layouts, strict=True)
        )
        return convolution_cycles(context.target, source, result, layer.geometry, 0, depthwise=True)

    sizes = [ceil_div(layer.channels, count * BRICK_DEPTH) * BRICK_DEPTH for count in _PARTS]
    sizes.append(max(layer.channels // BRICK_DEPTH, 1) * BRICK_DEPTH)
    splits = [np.split(np.arange(layer.channels), range(size, layer.channels, size)) for size in sizes]
    costs = [sum(map(cycles, parts)) for parts in splits]
    require(min(costs) < _WORTH_TRYING * costs[0], "its blocks are wide and its bricks full")
    out, parts, results = Replacement(operator), splits[costs.index(min(costs))], []
    for part in parts:
        share = out.tensor(middle, (*middle.shape[:3], len(part)))
        node = Windowed(before.like(before.inputs, [share]), x, widening.with_channels(part))
        made = node.emit(out, [x], 2 * len(part) if is_tail(part) else len(part))
        results.append(layer.with_channels(part).emit(out, out.reshape(made, share.shape), y.q))
    return out.edit(out.concatenate(results, 3), f"{layer.channels} channels in {len(parts)} parts", [before])


RULE = LocalRule(
    "split_channels", "A depthwise layer gets wider blocks or fuller bricks", {"DEPTHWISE_CONV_2D"}, _rewrite
)
