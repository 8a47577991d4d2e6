"""A shortcut padded with channels, added without padding it.

The new channels add zero, which is only a rescaling of the other branch. That branch's last convolution is split in two
so that nothing has to be sliced, and the parts meet at the start of a brick.

    s ─ PAD ─────┐                  s ────────────────────┐
                 ├ ADD ─ y            ┌ CONV_2D (first) ── ADD ───────┐
    x ─ CONV_2D ─┘                  x ┤                               ├ CONCATENATION ─ y
                                      └ CONV_2D (rest) ─── DEPTHWISE ─┘
"""

import numpy as np

from npu_core.graph import Operator
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, is_ordinary, require
from npu_core.schedule.rules.affine_chain import as_weights
from npu_core.schedule.rules.channel_padding import appended_channels


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    sources = {
        source.kind: source for tensor in operator.inputs if (source := context.source(tensor, "PAD", "CONV_2D"))
    }
    require(len(sources) == 2 and is_ordinary(sources["CONV_2D"]), "it does not add a padded tensor to a convolution")
    pad, convolution, y = sources["PAD"], sources["CONV_2D"], operator.output
    shortcut, branch, extra = pad.inputs[0], convolution.output, appended_channels(pad)
    require_images(shortcut, branch, y)
    require(pad.output.shape == branch.shape, "it broadcasts")
    require(shortcut.shape[3] % BRICK_DEPTH == 0, "the new channels start inside a brick")
    require(context.sole_reader(branch), "the convolution has other readers")
    x, layer = Convolution.read(context, convolution)
    out, channels = Replacement(operator), np.split(np.arange(y.shape[3]), [shortcut.shape[3]])
    first, rest = (layer.with_channels(part).emit(out, x, branch.q) for part in channels)
    summed = out.repeat(operator, [first if tensor is branch else shortcut for tensor in operator.inputs], first.shape)
    zero = out.constant([shortcut.q.zero_point], shortcut.dtype, shortcut.q)
    alone = operator.like(
        [rest if tensor is branch else zero for tensor in operator.inputs], [out.tensor(y, rest.shape)]
    )
    try:
        out.operators += as_weights([alone]).replacements[alone]
    except Refusal:
        out.operators.append(alone)
    result = out.concatenate([summed, alone.output], 3)
    return out.edit(result, f"{extra} channels rescaled, not added", [pad, convolution])


RULE = LocalRule("padded_addition", "Zero channels of a shortcut are neither written nor added", {"ADD"}, _rewrite)
