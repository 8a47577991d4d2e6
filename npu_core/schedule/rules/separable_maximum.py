"""A large maximum pooling along the rows and then down the columns: 5 + 5 comparisons in place of 25.

x ─ MAX_POOL_2D (5×5) ─ y          x ─ MAX_POOL_2D (1×5) ─ MAX_POOL_2D (5×1) ─ y
"""

from npu_core.graph import Operator
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

_LEAST_SAVING = 2
"""Below this the second pass over memory costs more than the comparisons that it saves."""


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y, options = operator.inputs[0], operator.output, operator.options
    require_images(x, y)
    require(x.q == y.q, "it changes the quantisation")
    rows, columns = options.filterHeight, options.filterWidth
    apart = columns * x.shape[1] + rows * y.shape[1]
    require(apart * _LEAST_SAVING <= rows * columns * y.shape[1], "its windows are small or hardly overlap")
    out = Replacement(operator)
    narrow = out.repeat(operator, [x], (1, x.shape[1], *y.shape[2:]), filterHeight=1, strideH=1)
    result = out.repeat(operator, [narrow], y.shape, filterWidth=1, strideW=1)
    return out.edit(result, f"{rows}×{columns} window in two passes")


RULE = LocalRule("separable_maximum", "Overlapping pooling windows share their comparisons", {"MAX_POOL_2D"}, _rewrite)
