"""Upsampling that was exported as TILE, as the resize that it is.

Keras 3 writes a nearest-neighbour UpSampling2D as two TILEs of five axes, which Vela copies a row or a column at a
time. The NPU can repeat pixels as it reads them.

    x ─ RESHAPE ─ TILE ─ RESHAPE ─ TILE ─ RESHAPE ─ y          x ─ RESIZE_NEAREST_NEIGHBOR ─ y
"""

import numpy as np

from npu_core.graph import Operator
from npu_core.graph.operators import RESHAPES
from npu_core.graph.options import make_options
from npu_core.schedule.rewriter.emit import Replacement, is_image
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, require
from npu_core.schedule.rules.repeated_pixels import NATIVE_FACTORS

_COPIES = {"TILE", "BROADCAST_TO"}
_LONGEST_CHAIN = 8


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    y, chain = operator.output, [operator]
    require(is_image(y), "it does not make an image")
    while len(chain) < _LONGEST_CHAIN and (source := context.source(chain[0].inputs[0], *RESHAPES, *_COPIES)):
        chain.insert(0, source)
    for start, first in enumerate(chain):
        x = first.inputs[0]
        if not is_image(x) or (x.q, x.shape[3]) != (y.q, y.shape[3]):
            continue
        factors = y.shape[1] // x.shape[1], y.shape[2] // x.shape[2]
        if factors in NATIVE_FACTORS and _repeats_pixels(chain[start:], factors):
            out, options = Replacement(operator), make_options("ResizeNearestNeighbor", halfPixelCenters=True)
            result = out.add("RESIZE_NEAREST_NEIGHBOR", [x, out.constant(y.shape[1:3])], out.tensor(y), options)
            return out.edit(result, f"pixels repeated {factors[0]} times each way", chain[start:-1])
    raise Refusal("it does not end a chain that repeats pixels 2, 4 or 8 times each way")


def _repeats_pixels(chain: list[Operator], factors: tuple[int, int]) -> bool:
    """Follows each value's position through the chain."""
    x = chain[0].inputs[0]
    positions = start = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    for link in chain:
        if link.activations != link.inputs[:1]:
            return False
        if link.kind == "TILE":
            positions = np.tile(positions, link.inputs[1].values)
        elif link.kind == "BROADCAST_TO":
            positions = np.broadcast_to(positions, link.output.shape)
        positions = positions.reshape(link.output.shape)
    return np.array_equal(positions, start.repeat(factors[0], 1).repeat(factors[1], 2))


RULE = LocalRule("tiled_upsampling", "Pixels are repeated in one pass, not copied line by line", RESHAPES, _rewrite)
