"""A kernel without the outer rows and columns that are all zero or only ever meet padding.

Deep layers often have kernels as large as their images. Those weights are stored, fetched and multiplied for nothing.

    x [3×3] ─ DEPTHWISE (7×7) ─ y          x ─ DEPTHWISE (5×5) ─ y
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator
from npu_core.graph.operators import CONVOLUTIONS
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, layer = Convolution.read(context, operator)
    require(layer.kernel != (1, 1), "it has one tap")
    kept, padding = [], []
    for axis in (0, 1):
        size, (before, after), dilation = x.shape[1 + axis], layer.padding[axis], layer.dilations[axis]
        starts = np.arange(layer.output_size(size, axis)) * layer.strides[axis] - before
        reads = starts + np.arange(layer.kernel[axis])[:, None] * dilation
        used = np.flatnonzero(((reads >= 0) & (reads < size)).any(axis=1) & layer.weights.any(axis=(0, 2 - axis, 3)))
        require(used.size, "no tap is used")
        first, last = int(used[0]), int(used[-1])
        kept.append(slice(first, last + 1))
        padding.append((before - first * dilation, after - (layer.kernel[axis] - 1 - last) * dilation))
    cropped = replace(layer, weights=layer.weights[:, kept[0], kept[1]], padding=(padding[0], padding[1]))
    require(cropped.kernel != layer.kernel, "every edge of its kernel is used")
    out = Replacement(operator)
    detail = "{}×{} kernel to {}×{}".format(*layer.kernel, *cropped.kernel)
    return out.edit(cropped.emit(out, x, operator.output.q), detail)


RULE = LocalRule(
    "unused_taps", "Weights that never meet the image are neither stored nor multiplied", CONVOLUTIONS, _rewrite
)
