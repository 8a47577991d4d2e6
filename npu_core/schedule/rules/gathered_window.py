"""A large kernel over very few channels, in two steps.

The MAC array takes 8 input channels at a time, so a layer on a spectrogram or a grey image leaves most of it idle.
A cheap first step lines one axis of the window up along the channels.

    x ─ CONV_2D (10×4, 1 → 140) ─ y          x ─ CONV_2D (10×1, one-hot, 1 → 10) ─ CONV_2D (1×4, 10 → 140) ─ y
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS
from npu_core.schedule.layout_cost import mac_cycles
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

_MOST_CHANNELS = 4
_WORTH_TRYING = 0.8


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, layer = Convolution.read(context, operator)
    require(x.shape[3] <= _MOST_CHANNELS and not layer.depthwise, "its input fills half of the MAC array or more")
    plans = [_split(x, layer, axis) for axis in (0, 1) if layer.kernel[axis] > 1]
    costs = [_cycles(context, x, plan) for plan in plans]
    require(plans and min(costs) < _WORTH_TRYING * _cycles(context, x, [layer]), "two steps would be no quicker")
    gather, rest = plans[costs.index(min(costs))]
    out = Replacement(operator)
    result = rest.emit(out, gather.emit(out, x, x.q), operator.output.q)
    return out.edit(result, f"{x.shape[3]} input channels to {gather.channels}")


def _split(x: Tensor, layer: Convolution, axis: int) -> list[Convolution]:
    def along(axis: int, step: Convolution) -> Convolution:
        """`step` with the layer's geometry on one axis only."""
        if axis == 0:
            strides, dilations, padding = (layer.strides[0], 1), (layer.dilations[0], 1), (layer.padding[0], (0, 0))
        else:
            strides, dilations, padding = (1, layer.strides[1]), (1, layer.dilations[1]), ((0, 0), layer.padding[1])
        return replace(step, strides=strides, dilations=dilations, padding=padding)

    taps, depth = layer.kernel[axis], x.shape[3]
    one_hot = np.expand_dims(np.eye(taps * depth).reshape(-1, taps, depth), 2 - axis)
    weights = np.moveaxis(layer.weights, 1 + axis, 2).reshape(layer.channels, -1, taps * depth)
    rest = replace(layer, weights=np.expand_dims(weights, 1 + axis))
    return [along(axis, Convolution.unscaled(one_hot, x)), along(1 - axis, rest)]


def _cycles(context: RewriteContext, x: Tensor, steps: list[Convolution]) -> float:
    total, (_, height, width, depth) = 0.0, x.shape
    for step in steps:
        height, width = step.output_size(height, 0), step.output_size(width, 1)
        total += mac_cycles(context.target, (height, width, step.channels), step.geometry, depth)
        depth = step.channels
    return total


RULE = LocalRule(
    "gathered_window", "A window over few channels is gathered so as to fill the MAC array", CONVOLUTIONS, _rewrite
)
