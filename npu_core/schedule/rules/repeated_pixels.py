"""A resize that only repeats pixels, as copies.

Ethos-U55 and U65 enlarge by 2, 4 or 8 on both axes and leave other factors to the CPU. To enlarge a single pixel, Vela
adds it to a constant of the result's size in flash.

    x ─ RESIZE (×3) ─ y          x ─ CONCATENATION (x, x, x; channels) ─ CONCATENATION (×3; columns) ─ RESHAPE ─ y
"""

from npu_core.graph import Operator
from npu_core.graph.operators import RESIZES
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require

NATIVE_FACTORS = ((2, 2), (4, 4), (8, 8))
_MOST_COPIES = 256


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y, options = operator.inputs[0], operator.output, operator.options
    require_images(x, y)
    require(operator.inputs[1].is_constant and x.q == y.q, "its size or quantisation is not fixed")
    (rows, spare_rows), (columns, spare_columns) = (divmod(y.shape[axis], x.shape[axis]) for axis in (1, 2))
    require(not spare_rows and not spare_columns, "its factors are not whole")
    require(rows + columns <= _MOST_COPIES, "it would take too many copies")
    out = Replacement(operator)
    if x.shape == y.shape:
        return out.edit(x, "the resize changed nothing")
    if x.shape[1:3] == (1, 1):
        return out.edit(out.concatenate([out.concatenate([x] * columns, 2)] * rows, 1), "one pixel, copied")
    require(operator.kind != "RESIZE_BILINEAR" and not options.alignCorners, "it does not repeat pixels evenly")
    require((rows, columns) not in NATIVE_FACTORS, "the NPU enlarges by this factor itself")
    # The reference finds each source pixel in single precision, which is safe only away from the pixels' borders.
    powers_of_two = not (rows & (rows - 1) or columns & (columns - 1))
    require(options.halfPixelCenters or powers_of_two, "the reference may round a position down")
    result = out.interleave_rows([out.concatenate([x] * columns, 3)] * rows, x.shape[3])
    return out.edit(result, f"{rows}×{columns} copies of each pixel")


RULE = LocalRule("repeated_pixels", "A resize that repeats pixels runs as copies within SRAM", RESIZES, _rewrite)
