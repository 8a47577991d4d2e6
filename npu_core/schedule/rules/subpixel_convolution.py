"""A transposed convolution as ordinary ones, one for each phase of the output's rows.

The NPU spreads the input out with zeros and multiplies those too: three products in four at stride 2. Larger strides
run on the CPU. Each phase needs only its own taps, and the phases of the columns sit side by side in the channels.

                                ┌─ CONV_2D (even rows, 2C) ─┐
    x ─ TRANSPOSE_CONV ─ y    x ┤                           ├ CONCATENATION (columns) ─ RESHAPE ─ y
                                └─ CONV_2D (odd rows, 2C) ──┘
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Array, Operator
from npu_core.graph.operators import NPU_UNARY
from npu_core.graph.options import PADDINGS
from npu_core.graph.window import same_padding
from npu_core.schedule.rewriter.convolution import Convolution, read_constants
from npu_core.schedule.rewriter.emit import Replacement, is_image, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.support.integers import ceil_div


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    shape, stored, x = operator.inputs[:3]
    y, options = operator.output, operator.options
    require_images(x, y)
    require(shape.is_constant and tuple(shape.values) == y.shape, "its output's shape is computed at run time")
    strides, channels = (options.strideH, options.strideW), y.shape[3]
    require(strides != (1, 1), "it inserts no zeros")
    weights, bias = read_constants(x, stored, operator.optional_input(3), channels)
    layer = Convolution(weights, bias, stored.q, activation=options.fusedActivationFunction)
    is_same = options.padding == PADDINGS["SAME"]
    top, left = (same_padding(y.shape[1 + a], layer.kernel[a], strides[a])[0] if is_same else 0 for a in (0, 1))
    height, width = (ceil_div(y.shape[1 + axis], strides[axis]) for axis in (0, 1))
    zero_ended = np.pad(weights, [(0, 0), (0, 1), (0, 1), (0, 0)])
    layer = layer.with_channels(np.tile(np.arange(channels), strides[1]))
    columns, sides = _taps(np.arange(strides[1]) + left, strides[1], layer.kernel[1], width - x.shape[2])
    # An activation fuses only with the operator that feeds it, so it has to come before the phases are joined.
    after = context.sole_reader(y)
    after = after if after and after.kind in NPU_UNARY and is_image(after.output) else None
    out, phases = Replacement(after or operator), []
    out.layer = y
    for phase in range(strides[0]):
        (rows,), ends = _taps(np.array([phase + top]), strides[0], layer.kernel[0], height - x.shape[1])
        taps = np.concatenate([zero_ended[:, rows][:, :, wanted] for wanted in columns])
        sums = replace(layer, weights=taps, padding=(ends, sides)).emit(out, x, y.q)
        phases.append(out.repeat(after, [sums], sums.shape) if after else sums)
    result = out.slice(out.slice(out.interleave_rows(phases, channels), 1, 0, y.shape[1]), 2, 0, y.shape[2])
    return out.edit(result, f"{strides[0]} convolutions without the inserted zeros", [operator] if after else [])


def _taps(phases: Array, stride: int, kernel: int, growth: int) -> tuple[Array, tuple[int, int]]:
    """For each phase, the tap that meets each input of a common window (`kernel` if none); and the window's padding."""
    offsets = np.arange(-kernel, kernel + 1)
    taps = phases[:, None] - offsets * stride
    inside = (taps >= 0) & (taps < kernel)
    used = np.flatnonzero(inside.any(axis=0)) if inside.any() else [kernel]
    window = np.where(inside, taps, kernel)[:, used[0] : used[-1] + 1]
    return window, (-int(offsets[used[0]]), int(offsets[used[-1]]) + growth)


RULE = LocalRule(
    "subpixel_convolution",
    "A transposed convolution no longer multiplies the zeros between its inputs",
    {"TRANSPOSE_CONV"},
    _rewrite,
    reshapes=True,
)
