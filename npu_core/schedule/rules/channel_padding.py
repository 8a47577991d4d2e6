"""PAD on the channel axis, as a convolution that passes its input through.

Vela copies the padding from a constant in flash, a few bytes to a pixel and so to a burst. Zero weights cost no reads.

    x ─ PAD (channels) ─ y          x ─ CONV_2D (1×1, identity) ─ y
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Operator
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require


def appended_channels(pad: Operator) -> int:
    """How many channels a PAD puts after an image's own. It must do nothing else."""
    (x, widths), y = pad.inputs[:2], pad.output
    require_images(x, y)
    require(x.q == y.q, "the PAD changes the quantisation")
    require(
        widths.is_constant and np.flatnonzero(widths.values).tolist() == [7], "the PAD does not just append channels"
    )
    return y.shape[3] - x.shape[3]


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    (x, widths), y = operator.inputs[:2], operator.output
    require_images(x, y)
    require(widths.is_constant and widths.values[3].any(), "it pads no channels")
    require(x.q == y.q, "it changes the quantisation")
    _, rows, columns, (before, _) = map(tuple, widths.values.tolist())
    identity = Convolution.unscaled(np.eye(y.shape[3], x.shape[3], -before)[:, None, None, :], x)
    out = Replacement(operator)
    result = replace(identity, padding=(rows, columns)).emit(out, x, y.q)
    return out.edit(result, f"{x.shape[3]} channels to {y.shape[3]}")


RULE = LocalRule("channel_padding", "Padded channels are computed, not copied from flash", {"PAD"}, _rewrite)
