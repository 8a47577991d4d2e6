"""Work on single pixels before they are repeated, not after.

    x ─ RESIZE_NEAREST_NEIGHBOR ─ CONV_2D (1×1) ─ y          x ─ CONV_2D (1×1) ─ RESIZE_NEAREST_NEIGHBOR ─ y

A bilinear resize rounds, so it can only be passed when its input is one pixel.
"""

from npu_core.graph import Operator
from npu_core.graph.operators import CONVOLUTIONS, NPU_UNARY, RESIZES
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import Edit, LocalRule, RewriteContext, require
from npu_core.schedule.rewriter.tables import is_per_channel


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    resizes = [source for tensor in operator.activations if (source := context.source(tensor, *RESIZES))]
    require(resizes and len(resizes) == len(operator.activations), "it does not follow a resize")
    resize, smaller = resizes[0], {source.output: source.inputs[0] for source in resizes}
    small, large, y = resize.inputs[0], resize.output, operator.output
    require(len({_mapping(source) for source in resizes}) == 1, "its inputs are resized in different ways")
    require_images(small, large)
    require_images(y)
    require(
        all(a.quantisation == b.quantisation for a, b in smaller.items()) and small.size < large.size,
        "the resize does not enlarge",
    )
    require(resize.kind != "RESIZE_BILINEAR" or small.shape[1:3] == (1, 1), "a bilinear resize rounds")
    if operator.kind in CONVOLUTIONS:
        require(Convolution.read(context, operator)[1].kernel == (1, 1), "it mixes pixels")
    else:
        require(all(t in smaller or is_per_channel(t) for t in operator.inputs), "its constant varies across the image")
    require(y.shape[1:3] == large.shape[1:3], "it skips pixels")
    out = Replacement(operator)
    early = out.repeat(operator, [smaller.get(t, t) for t in operator.inputs], (*small.shape[:3], y.shape[3]))
    out.layer = large
    result = out.add(resize.kind, [early, resize.inputs[1]], out.tensor(y), resize.options)
    return out.edit(result, f"{operator.kind} on {large.size // small.size} times fewer pixels", resizes)


def _mapping(resize: Operator) -> tuple[object, ...]:
    options = resize.options.alignCorners, resize.options.halfPixelCenters
    return resize.kind, resize.inputs[0].shape, resize.output.shape, options


RULE = LocalRule(
    "late_resize",
    "Pixels are computed once and then repeated",
    {*CONVOLUTIONS, *NPU_UNARY, "PRELU", "ADD", "SUB", "MUL"},
    _rewrite,
    separable=False,
)
