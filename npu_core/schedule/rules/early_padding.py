"""Channels appended by the layers that make a tensor, not by a pass of their own.

The new channels lie in the last brick's padding, which is written and read anyway. Zero weights make them zero.

    x ─ CONV_2D (28) ─ MAX_POOL_2D ─ PAD (32) ─ y          x ─ CONV_2D (32) ─ MAX_POOL_2D ─ y
"""

import numpy as np

from npu_core.graph import Operator
from npu_core.graph.operators import NPU_POOLS
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rewriter.channel_groups import EMPTY, Channels
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.schedule.rules.channel_padding import appended_channels

_KEEP_ZERO = NPU_POOLS | {"RELU", "RELU6", "PRELU", "LEAKY_RELU"}
_COMBINE_ZEROS = {"ADD", "SUB", "MUL"}


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, extra = operator.inputs[0], appended_channels(operator)
    require(extra <= -x.shape[3] % BRICK_DEPTH, "the new channels need another brick")
    pads = [
        op for op in context.graph.operators if op.kind == "PAD" and op.inputs[0].shape[-1:] != op.output.shape[-1:]
    ]
    channels = Channels(context, adjusted=pads)
    group = channels.groups[x]
    require(not group.is_fixed, "something depends on the number of channels")
    for tensor in group.tensors:
        source = context.producers[tensor]
        combines = source.kind in _COMBINE_ZEROS and source.activations == source.inputs
        renames = source.kind == "RESHAPE" and source.inputs[0].quantisation == tensor.q
        keeps_zero = source in channels.layers or source in pads or source.kind in _KEEP_ZERO or combines or renames
        require(keeps_zero, f"{source.kind} would not leave the new channels zero")
    widened, views = channels.select({group: np.r_[: x.shape[3], [EMPTY] * extra]}, {})
    for pad in pads:
        if pad.inputs[0] in views or pad.output in views:
            missing = appended_channels(pad) + extra * ((pad.output in views) - (pad.inputs[0] in views))
            require(missing >= 0, "another PAD wants fewer channels")
            inputs, result = [views.get(tensor, tensor) for tensor in pad.inputs], views.get(pad.output, pad.output)
            out = Replacement(pad.like(inputs, [result]))
            widths = out.constant([(0, 0)] * 3 + [(0, missing)])
            widened[pad] = out.finish(out.add("PAD", [inputs[0], widths], out.tensor(result)) if missing else inputs[0])
    return Edit(widened, f"{x.shape[3]} channels to {x.shape[3] + extra}")


RULE = LocalRule(
    "early_padding", "Padded channels come with the layer before, in its last brick", {"PAD"}, _rewrite, separable=False
)
