"""Bilinear doubling of many channels, as convolutions over the image with its edges repeated (a polyphase filter).

Vela frames the image with slow copies, and its estimate charges each of its four passes for the whole result. This
form does about the same work and is charged for no more, so a budget on cycles is not spent on work that is not there.

                                                   ┌─ CONV_2D (even rows) ─┐
    x ─ RESIZE_BILINEAR ─ y    x ─ (repeat edges) ─┤                       ├ CONCATENATION (columns) ─ RESHAPE ─ y
                                                   └─ CONV_2D (odd rows) ──┘

One 2×2 window gives two columns at once. Past one step of the MAC array, depthwise passes are cheaper.
"""

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.hardware.rates import DEEP_STEP_CHANNELS, LANES
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.schedule.rules.narrow_bilinear import COLUMN_WEIGHTS, ROW_WEIGHTS, blend, require_doubling


def _with_edges_repeated(out: Replacement, x: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    return out.concatenate(
        [out.copy(out.slice(x, axis, *span)) for span in ((0, 1), (0, size), (size - 1, size))], axis
    )


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    require_doubling(context, operator)
    x = operator.inputs[0]
    _, height, width, channels = x.shape
    require(channels > LANES, "it has few channels")
    out = Replacement(operator)
    framed, phases = _with_edges_repeated(out, _with_edges_repeated(out, x, 2), 1), []
    for phase, rows in enumerate(ROW_WEIGHTS):
        window = out.slice(framed, 1, phase, phase + height + 1)
        if channels <= DEEP_STEP_CHANNELS:
            weights = np.einsum("r,pc,oi->porci", rows, ROW_WEIGHTS[::-1] // 2, np.eye(channels, dtype=int))
            phases.append(blend(out, window, weights.reshape(2 * channels, 2, 2, channels)))
        else:
            kernels = (np.tile(np.outer(rows, columns)[..., None], (channels, 1, 1, 1)) for columns in COLUMN_WEIGHTS)
            phases.append(out.copy(out.concatenate([blend(out, window, k, depthwise=True) for k in kernels], 3)))
    doubled = out.interleave_rows(phases, channels)
    if doubled.shape[2] > 2 * width:  # the windows on the frame give one column too many at each side
        doubled = out.slice(out.reshape(doubled, doubled.shape, x.q), 2, 1, 2 * width + 1)
    return out.edit(doubled, f"{channels} channels doubled by convolutions")


RULE = LocalRule(
    "wide_bilinear",
    "A bilinear resize runs as plain convolutions, with quicker copies and no overstated cycles",
    {"RESIZE_BILINEAR"},
    _rewrite,
    reshapes=True,
)
