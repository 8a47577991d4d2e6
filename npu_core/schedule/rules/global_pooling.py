"""Pooling to one pixel, with the channels laid out as a row of pixels.

The MAC array works on 2×2 pixels at once, and a depthwise kernel's weights take as long to load as eight such steps.
With one output pixel most of that is idle. The sums are the same in any order.

    x [H, W, C] ─ MEAN ─ y          x ─ RESHAPE [H·W, n, C/n] ─ MEAN (rows) ─ RESHAPE ─ y
"""

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import NPU_POOLS, is_feature_map
from npu_core.graph.options import PADDINGS
from npu_core.hardware.operations import Kernel
from npu_core.hardware.rates import LANES
from npu_core.schedule.layout import Layout
from npu_core.schedule.layout_cost import FeatureMap, convolution_cycles
from npu_core.schedule.rewriter.emit import Replacement, divisors, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.support.integers import ceil_div

_MOST_COLUMNS = 128
_TALLEST_POOL = 256
_TALLEST_MEAN = 64
"""Vela sums a taller one in pieces."""


def require_global(operator: Operator) -> None:
    """The pooling or mean must reduce each channel of an image to one value."""
    x, y = operator.inputs[0], operator.output
    require_images(x)
    require(is_feature_map(y) and y.size == x.shape[3] < x.size, "it does not reduce to one pixel")
    if operator.kind == "MEAN":
        axes = operator.inputs[1]
        require(axes.is_constant and 3 not in axes.values.ravel() % 4, "it reduces the channels")
    else:
        window = operator.options.filterHeight, operator.options.filterWidth
        require(window == x.shape[1:3], "its window is not the image")


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    require_global(operator)
    x, is_mean = operator.inputs[0], operator.kind == "MEAN"
    pixels, channels = x.shape[1] * x.shape[2], x.shape[3]
    require(pixels <= (4 * _TALLEST_MEAN if is_mean else _TALLEST_POOL), "it has too many pixels for one column")
    others = [reader for reader in context.readers[x] if reader is not operator]
    shared = x not in context.graph.outputs and all(_scales_channels(reader, x) for reader in others)
    require(shared, "its input has other readers, so reshaping would copy it")

    def cycles(columns: int) -> float:
        depth, plane = channels // columns, (1, columns)
        source, result = FeatureMap((pixels, columns, depth), Layout.NHWC), FeatureMap((*plane, depth), Layout.NHWC)
        if is_mean:  # Vela sums with a depthwise kernel of ones
            return convolution_cycles(
                context.target, source, result, Kernel(min(pixels, _TALLEST_MEAN)), 0, depthwise=True
            )
        return ceil_div(columns, 2) * ceil_div(depth, LANES)

    columns = min(divisors(channels, min(_MOST_COLUMNS, channels // LANES)), key=cycles, default=1)
    require(columns > 1, "it has too few channels")
    out = Replacement(operator)
    rows = out.reshape(x, (1, pixels, columns, channels // columns))
    shape = (1, 1, *rows.shape[2:])
    if is_mean:
        result = out.repeat(operator, [rows, out.constant([1])], shape, keepDims=True)
    else:
        result = out.repeat(
            operator, [rows], shape, filterHeight=pixels, filterWidth=1, strideH=1, strideW=1, padding=PADDINGS["VALID"]
        )
    replacements = {operator: out.finish(result)}
    for reader in others:
        out = Replacement(reader)
        inputs = [out.reshape(tensor, rows.shape if tensor is x else shape) for tensor in reader.inputs]
        replacements[reader] = out.finish(out.repeat(reader, inputs, rows.shape))
    return Edit(replacements, f"{channels} channels as {columns} pixels")


def _scales_channels(reader: Operator, x: Tensor) -> bool:
    """Whether it is the multiplication of a squeeze-and-excitation block, which can share the new shape."""
    factors = [tensor for tensor in reader.inputs if tensor is not x]
    return reader.kind == "MUL" and [t.size for t in factors] == [x.shape[3]] and factors[0].shape[-1] == x.shape[3]


RULE = LocalRule(
    "global_pooling", "Pooling to one pixel fills more of the MAC array", {"MEAN", *NPU_POOLS}, _rewrite, reshapes=True
)
