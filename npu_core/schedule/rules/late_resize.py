"""Work on single pixels before they are repeated, not after.

    x ─ RESIZE_NEAREST_NEIGHBOR ─ CONV_2D (1×1) ─ y          x ─ CONV_2D (1×1) ─ RESIZE_NEAREST_NEIGHBOR ─ y

A bilinear resize rounds, so it can only be passed when its input is one pixel.
"""

from npu_core.graph import Operator
from npu_core.schedule.layout import RESIZES, UNARY
from npu_core.schedule.rules.convolution import CONVOLUTIONS, Convolution
from npu_core.schedule.rules.emit import Emitter, require_images
from npu_core.schedule.rules.rule import Edit, LocalRule, Refusal, Scene, require
from npu_core.schedule.rules.tables import is_per_channel


def _rewrite(scene: Scene, operator: Operator) -> Edit:
    resize = scene.source(operator.activations[0], *RESIZES) if len(operator.activations) == 1 else None
    if resize is None:
        raise Refusal("it does not follow a resize")
    small, large, y = resize.inputs[0], resize.output, operator.output
    require_images(small, large)
    require_images(y)
    require(small.q == large.q and small.size < large.size, "the resize does not enlarge")
    require(resize.kind != "RESIZE_BILINEAR" or small.shape[1:3] == (1, 1), "a bilinear resize rounds")
    if operator.kind in CONVOLUTIONS:
        require(Convolution.read(scene, operator)[1].kernel == (1, 1), "it mixes pixels")
    else:
        require(all(t is large or is_per_channel(t) for t in operator.inputs), "its constant varies across the image")
    require(y.shape[1:3] == large.shape[1:3], "it skips pixels")
    out = Emitter(operator)
    early = out.repeat(operator, [small if t is large else t for t in operator.inputs], (*small.shape[:3], y.shape[3]))
    result = out.add(resize.kind, [early, resize.inputs[1]], out.tensor(y), resize.options)
    return out.edit(result, f"{operator.kind} on {large.size // small.size} times fewer pixels", [resize])


RULE = LocalRule(
    "late_resize",
    "Pixels are computed once and then repeated",
    {*CONVOLUTIONS, *UNARY, "PRELU", "ADD", "SUB", "MUL"},
    _rewrite,
    separable=False,
)
