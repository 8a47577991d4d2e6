"""A narrow input in DRAM, copied in long bursts into the SRAM cache before its first layer reads it.

    x [H, W, 3] ─ CONV_2D ─ y          x ─ RESHAPE [n, 64, 16] ─ MAXIMUM (a copy) ─ RESHAPE [H, W, 3] ─ CONV_2D ─ y

The application's tensors stay in DRAM, where a burst of one pixel takes as long as one of a whole row.
"""

from npu_core.graph import Operator
from npu_core.graph.operators import CONVOLUTIONS
from npu_core.hardware.blocks import MAX_BLOCK
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rewriter.emit import Replacement, divisors, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, system = operator.inputs[0], context.target.system
    require(system.arena != "Sram", "the arena is in SRAM already")
    require(x in context.graph.inputs and context.sole_reader(x), "it is not the one reader of an input")
    require_images(x)
    require(x.shape[3] < BRICK_DEPTH and x.nbytes < (system.cache_bytes or 0), "it is wide, or too large for the cache")
    depth = divisors(x.size, BRICK_DEPTH)[-1]
    width = divisors(x.size // depth, MAX_BLOCK.width)[-1]
    out = Replacement(operator)
    staged = out.reshape(out.copy(out.reshape(x, (1, x.size // depth // width, width, depth))), x.shape)
    return out.edit(out.repeat(operator, [staged, *operator.inputs[1:]], operator.output.shape), f"{x.nbytes:,} bytes")


RULE = LocalRule(
    "staged_input",
    "A narrow input is fetched from DRAM in long bursts",
    {*CONVOLUTIONS, "PAD", "RESHAPE"},
    _rewrite,
)
