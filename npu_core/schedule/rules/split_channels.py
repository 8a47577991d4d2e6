"""A small, deep depthwise layer in parts of fewer channels.

For such a layer Vela picks blocks that are deep and only a few pixels across, and the MAC array then waits for weights
half of the time. With fewer channels a block spans the image, and each weight is loaded once.

                                         ┌─ CONV_2D (first half) ── DEPTHWISE ─┐
    x ─ CONV_2D ─ DEPTHWISE ─ y        x ┤                                     ├ CONCATENATION ─ y
                                         └─ CONV_2D (second half) ─ DEPTHWISE ─┘
"""

import numpy as np

from npu_core.graph import Operator
from npu_core.schedule.layout import BRICK_DEPTH, Layout
from npu_core.schedule.layout_cost import FeatureMap, convolution_cycles
from npu_core.schedule.rules.convolution import Convolution
from npu_core.schedule.rules.emit import Emitter
from npu_core.schedule.rules.rule import Edit, LocalRule, Refusal, Scene, is_ordinary, require

_PARTS = (1, 2, 3, 4)
_WORTH_TRYING = 0.8


def _rewrite(scene: Scene, operator: Operator) -> Edit:
    middle, layer = Convolution.read(scene, operator)
    before, y = scene.source(middle, "CONV_2D"), operator.output
    if before is None or not (is_ordinary(before) and layer.depthwise and scene.sole_reader(middle)):
        raise Refusal("it is not the only reader of a convolution")
    x, widening = Convolution.read(scene, before)

    def cycles(part: np.ndarray) -> float:
        maps = (FeatureMap((t.shape[1], t.shape[2], len(part)), Layout.NHCWB16, t.dtype.itemsize) for t in (middle, y))
        return convolution_cycles(scene.target, next(maps), next(maps), layer.geometry, 0, depthwise=True)

    sizes = (-(-layer.channels // (count * BRICK_DEPTH)) * BRICK_DEPTH for count in _PARTS)
    splits = [np.split(np.arange(layer.channels), range(size, layer.channels, size)) for size in sizes]
    costs = [sum(map(cycles, parts)) for parts in splits]
    require(min(costs) < _WORTH_TRYING * costs[0], "its blocks keep the MAC array busy")
    out, parts = Emitter(operator), splits[costs.index(min(costs))]
    results = [layer.with_channels(p).emit(out, widening.with_channels(p).emit(out, x, middle.q), y.q) for p in parts]
    return out.edit(out.concatenate(results, 3), f"{layer.channels} channels in {len(parts)} parts", [before])


RULE = LocalRule(
    "split_channels", "A depthwise layer's blocks span the image, so weights load once", {"DEPTHWISE_CONV_2D"}, _rewrite
)
