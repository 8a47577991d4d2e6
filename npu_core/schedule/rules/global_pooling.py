"""Pooling to one pixel, with the channels laid out as a row of pixels.

The MAC array works on 2×2 pixels at once, and a depthwise kernel's weights take as long to load as eight such steps.
With one output pixel most of that is idle. The sums are the same in any order.

    x [H, W, C] ─ MEAN ─ y          x ─ RESHAPE [H·W, n, C/n] ─ MEAN (rows) ─ RESHAPE ─ y
"""

from npu_core.graph import Operator
from npu_core.graph.options import PADDINGS
from npu_core.schedule.layout import BRICK_DEPTH, POOLS
from npu_core.schedule.rules.emit import Emitter, divisors, is_quantised, require_images
from npu_core.schedule.rules.rule import Edit, LocalRule, Scene, require

_TALLEST_POOL = 256
_TALLEST_MEAN = 64
"""Vela sums a taller one in pieces."""
_LANES = 8


def _rewrite(scene: Scene, operator: Operator) -> Edit:
    x, y = operator.inputs[0], operator.output
    require_images(x)
    _, height, width, channels = x.shape
    pixels, is_mean = height * width, operator.kind == "MEAN"
    require(is_quantised(y) and y.size == channels and pixels > 1, "it does not reduce to one pixel")
    if is_mean:
        axes = operator.inputs[1]
        require(axes.is_constant and 3 not in axes.values % 4, "it reduces the channels")
    else:
        window = operator.options.filterHeight, operator.options.filterWidth
        require(window == (height, width), "its window is not the image")
    require(pixels <= (4 * _TALLEST_MEAN if is_mean else _TALLEST_POOL), "it has too many pixels for one column")
    require(scene.sole_reader(x), "its input has other readers, so reshaping would copy it")

    def steps(columns: int) -> int:
        return max(-(-columns // 2), _LANES if is_mean else 1) * -(-channels // columns // _LANES)

    columns = min(divisors(channels, BRICK_DEPTH), key=steps)
    require(columns > 1, "it has too few channels")
    out = Emitter(operator)
    rows = out.reshape(x, (1, pixels, columns, channels // columns))
    shape = (1, 1, *rows.shape[2:])
    if is_mean:
        result = out.repeat(operator, [rows, out.constant([1])], shape, keepDims=True)
    else:
        result = out.repeat(
            operator, [rows], shape, filterHeight=pixels, filterWidth=1, strideH=1, strideW=1, padding=PADDINGS["VALID"]
        )
    return out.edit(result, f"{channels} channels as {columns} pixels")


RULE = LocalRule("global_pooling", "Pooling to one pixel fills more of the MAC array", {"MEAN", *POOLS}, _rewrite)
