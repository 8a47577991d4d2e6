"""A strided 1×1 convolution that fetches only the rows that it uses.

The NPU fetches every pixel under a block, used or not. A slice with a step is only another row pitch to its reader.

    x ─ CONV_2D (1×1, stride 2×2) ─ y          x ─ STRIDED_SLICE (every other row) ─ CONV_2D (1×1, stride 1×2) ─ y
"""

from dataclasses import replace

from npu_core.graph import Operator
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    require(operator.options.strideH > 1, "it uses every row")
    x, layer = Convolution.read(context, operator)
    y = operator.output
    require(layer.kernel[0] == 1 and layer.padding[0] == (0, 0), "its kernel spans several rows")
    out = Replacement(operator)
    rows = out.thin(x, (1, layer.strides[0], 1, 1), (1, y.shape[1], *x.shape[2:]))
    return out.edit(replace(layer, strides=(1, layer.strides[1])).emit(out, rows, y.q), f"1 row in {layer.strides[0]}")


RULE = LocalRule("skipped_rows", "Rows that a stride skips are not fetched", {"CONV_2D"}, _rewrite)
