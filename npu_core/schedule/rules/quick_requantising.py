"""A change of scale as a 1×1 depthwise layer, which is twice as quick as the pooling that Vela uses, and cascades.

    x ─ QUANTIZE ─ y          x ─ DEPTHWISE (1×1, weight 1) ─ y

Converters put one before each part of a concatenation whose scale differs. Both forms round alike, since both
multiply by the ratio of the scales in the same fixed-point way.
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

_LEAST_VALUES = 1024  # fewer take less time than fetching the scales


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y = operator.inputs[0], operator.output
    require(context.target.npu.family != "u85", "the NPU rescales as quickly by itself")
    require_images(x, y)
    require(x.dtype == np.int8, "it is not int8")
    require(x.size >= _LEAST_VALUES, "it is tiny")
    out = Replacement(operator)
    layer = replace(Convolution.unscaled(np.ones((x.shape[3], 1, 1, 1)), x), depthwise=True)
    return out.edit(layer.emit(out, x, y.q), f"{x.size:,} values")


RULE = LocalRule(
    "quick_requantising", "A change of scale runs on the MAC array, twice as quickly", {"QUANTIZE"}, _rewrite
)
