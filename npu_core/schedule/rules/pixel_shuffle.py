"""DEPTH_TO_SPACE and SPACE_TO_DEPTH, which Vela leaves to the CPU, as slices that the NPU copies.

                                ┌─ SLICE (channels of the even rows) ─┐
    x ─ DEPTH_TO_SPACE ─ y    x ┤                                     ├ CONCATENATION (columns) ─ RESHAPE ─ y
                                └─ SLICE (channels of the odd rows) ──┘

SPACE_TO_DEPTH is the same in reverse.
"""

from npu_core.graph import Operator
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y, block = operator.inputs[0], operator.output, operator.options.blockSize
    require_images(x, y)
    require(x.q == y.q, "it changes the quantisation")
    out = Replacement(operator)
    if operator.kind == "SPACE_TO_DEPTH":
        result = out.space_to_depth(x, block, block)
    else:
        depth = x.shape[3] // block
        result = out.interleave_rows([out.slice(x, 3, r * depth, (r + 1) * depth) for r in range(block)], y.shape[3])
    return out.edit(result, f"{operator.kind} as {block} copies")


RULE = LocalRule("pixel_shuffle", "A pixel shuffle runs on the NPU", {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}, _rewrite)
