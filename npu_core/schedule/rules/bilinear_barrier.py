"""A repair: Vela for U55 and U65 miscompiles a half-pixel bilinear doubling that it writes into a concatenation.

It forgets where the part starts, so the result lands on the first part. A pass that changes nothing keeps them apart.

    x ─ RESIZE_BILINEAR ─ CONCATENATION          x ─ RESIZE_BILINEAR ─ DEPTHWISE (1×1, ones) ─ CONCATENATION
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y = operator.inputs[0], operator.output
    require_images(x, y)
    doubles = operator.options.halfPixelCenters and y.shape[1:3] == (2 * x.shape[1], 2 * x.shape[2])
    require(doubles and context.target.npu.family != "u85", "Vela does not lower it to four passes")
    reader = context.sole_reader(y)
    require(reader and reader.kind == "CONCATENATION" and reader.inputs[0] is not y, "it is written from the start")
    out, ones = Replacement(operator), Convolution.unscaled(np.ones((y.shape[3], 1, 1, 1)), y)
    result = replace(ones, depthwise=True).emit(out, out.repeat(operator, operator.inputs, y.shape), y.q)
    return out.edit(result, "one more pass")


RULE = LocalRule(
    "bilinear_barrier",
    "Vela would write a bilinear resize to the wrong part of a concatenation",
    {"RESIZE_BILINEAR"},
    _rewrite,
    separable=False,
    repairs=True,
)
