"""Strides above 3, which the NPU lacks.

Vela leaves such a layer to the CPU, or issues a command for every output pixel. A convolution gets each stride's worth
of pixels as channels; a depthwise convolution or a pooling takes smaller steps and drops the surplus.

    x ─ CONV_2D (8×8, stride 4) ─ y          x ─ PAD ─ (space to depth, 4×4) ─ CONV_2D (2×2, stride 1) ─ y
    x ─ DEPTHWISE (stride 4) ─ y             x ─ DEPTHWISE (stride 2) ─ STRIDED_SLICE (step 2) ─ y
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS, NPU_POOLS
from npu_core.graph.options import PADDINGS
from npu_core.graph.window import same_padding
from npu_core.schedule.rewriter.convolution import LARGEST_STRIDE, Convolution, Pair
from npu_core.schedule.rewriter.emit import Replacement, divisors, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.support.integers import ceil_div


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    y, strides = operator.output, (operator.options.strideH, operator.options.strideW)
    require_images(operator.inputs[0], y)
    moves = any(strides[axis] > LARGEST_STRIDE and y.shape[1 + axis] > 1 for axis in (0, 1))
    require(
        moves or (max(strides) > LARGEST_STRIDE and operator.kind == "DEPTHWISE_CONV_2D"), "the NPU has its strides"
    )
    small = divisors(strides[0], LARGEST_STRIDE)[-1], divisors(strides[1], LARGEST_STRIDE)[-1]
    out, detail = Replacement(operator), "stride {}×{}".format(*strides)
    steps = (1, strides[0] // small[0], strides[1] // small[1], 1)
    if operator.kind in NPU_POOLS:
        return out.edit(out.thin(_pool(out, strides, small), steps, y.shape), detail)
    x, layer = Convolution.read(context, operator)
    if layer.depthwise:
        return out.edit(out.thin(replace(layer, strides=small).emit(out, x, y.q), steps, y.shape), detail)
    return out.edit(_in_blocks(out, x, layer), detail)


def _in_blocks(out: Replacement, x: Tensor, layer: Convolution) -> Tensor:
    y, (rows, columns) = out.replaced.output, layer.strides
    height, width = (ceil_div(layer.reach(axis), layer.strides[axis]) for axis in (0, 1))
    spread = np.zeros((layer.channels, height * rows, width * columns, x.shape[3]), np.int16)
    spread[:, : layer.reach(0) : layer.dilations[0], : layer.reach(1) : layer.dilations[1]] = layer.weights
    weights = spread.reshape(layer.channels, height, rows, width, -1).swapaxes(2, 3)
    (top, _), (left, _) = layer.padding
    bottom = (y.shape[1] + height - 1) * rows - top - x.shape[1]
    right = (y.shape[2] + width - 1) * columns - left - x.shape[2]
    blocks = out.space_to_depth(out.pad(x, (top, bottom), (left, right)), rows, columns)
    plain = Convolution(weights.reshape(layer.channels, height, width, -1), layer.bias, layer.quantisation)
    return replace(plain, activation=layer.activation).emit(out, blocks, y.q)


def _pool(out: Replacement, strides: Pair, small: Pair) -> Tensor:
    operator = out.replaced
    x, options = operator.inputs[0], operator.options
    kernel = options.filterHeight, options.filterWidth
    padded = any(any(same_padding(x.shape[1 + axis], kernel[axis], strides[axis])) for axis in (0, 1))
    require(options.padding == PADDINGS["VALID"] or not padded, "smaller steps would move its padding")
    height, width = ((x.shape[1 + axis] - kernel[axis]) // small[axis] + 1 for axis in (0, 1))
    shape = (1, height, width, x.shape[3])
    return out.repeat(operator, [x], shape, strideH=small[0], strideW=small[1], padding=PADDINGS["VALID"])


RULE = LocalRule("large_stride", "A stride above 3 runs as a few NPU operations", {*CONVOLUTIONS, *NPU_POOLS}, _rewrite)
