"""A maximum pooling that pads for itself, after a convolution that computes a spare row and column.

    x ─ CONV_2D [112] ─ PAD [113] ─ MAX_POOL_2D [56] ─ y      x ─ CONV_2D [113] ─ MAX_POOL_2D (SAME) [57] ─ SLICE ─ y

PyTorch pads before the first pixel, and SAME does that only at certain sizes. Vela cannot cascade through a PAD, and
fetches its border from flash for every tile. The spare values reach only the outputs that are sliced off. This gains
little alone, so it is a preparation for tiling.
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator
from npu_core.graph.operators import CONVOLUTIONS
from npu_core.graph.options import PADDINGS
from npu_core.graph.window import same_padding, window_of
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.support.integers import ceil_div


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    padded, y, window = operator.inputs[0], operator.output, window_of(operator)
    pad = context.source(padded, "PAD", "PADV2")
    require(pad and operator.options.padding == PADDINGS["VALID"], "no PAD comes before it")
    assert pad is not None
    x, fill = pad.inputs[0], pad.optional_input(2)
    require_images(x, y)
    require(len(pad.activations) == 1 and not pad.inputs[1].values[[0, 3]].any(), "it pads more than rows and columns")
    border = padded.q.zero_point if fill is None else fill.values.item()
    require(x.q == padded.q and border == np.iinfo(x.dtype).min, "its border could be the maximum")
    writer = context.source(x, *CONVOLUTIONS)
    require(writer and context.sole_reader(x) and context.sole_reader(padded), "no convolution of its own comes first")
    assert writer is not None
    source, layer = Convolution.read(context, writer)
    padding, sizes = [], []
    for axis, (taps, stride) in enumerate(zip(window.kernel, window.stride, strict=True)):
        size, before, outputs = x.shape[1 + axis], int(pad.inputs[1].values[1 + axis, 0]), y.shape[1 + axis]
        spare = next((n for n in range(stride) if same_padding(size + n, taps, stride)[0] == before), -1)
        is_unread = spare == 0 or (spare > 0 and (outputs - 1) * stride + taps - before <= size)
        require(is_unread and outputs <= ceil_div(size + spare, stride), "SAME cannot pad as it does")
        padding.append((layer.padding[axis][0], layer.padding[axis][1] + spare * layer.strides[axis]))
        sizes.append(ceil_div(size + spare, stride))
    out = Replacement(operator)
    larger = replace(layer, padding=(padding[0], padding[1])).emit(out, source, x.q)
    pooled = out.repeat(operator, [larger], (1, *sizes, y.shape[3]), padding=PADDINGS["SAME"])
    return out.edit(out.window(pooled, (0, 0, 0, 0), y.shape), "its PAD is gone", [pad, writer])


RULE = LocalRule("padded_maximum", "A maximum pooling pads for itself, and joins a cascade", {"MAX_POOL_2D"}, _rewrite)
