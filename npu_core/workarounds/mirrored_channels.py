"""Vela never writes the part that a MIRROR_PAD adds on the last axis. Slices of single channels do.

x ─ MIRROR_PAD ─ y          x ─ SLICE for each mirrored channel ─ CONCATENATION ─ MIRROR_PAD of the other axes ─ y
"""

import numpy as np

from npu_core.graph import Operator
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_feature_map
from npu_core.workarounds.workaround import Readers, Workaround

_MODES = ("reflect", "symmetric")


def _rewrite(operator: Operator, _: Readers) -> list[Operator] | None:
    x, y, out = operator.inputs[0], operator.output, Emitter(operator.output)
    if operator.activations != [x] or not is_feature_map(x) or x.quantisation != y.quantisation:
        return None
    widths, axis = operator.inputs[1].values.copy(), len(x.shape) - 1
    if not widths[axis].any():
        return None
    before, depth = int(widths[axis, 0]), x.shape[axis]
    channels = np.pad(np.arange(depth), widths[axis], _MODES[operator.options.mode]).tolist()  # type: ignore[call-overload]
    added = [out.slice(x, axis, channel, channel + 1) for channel in channels[:before] + channels[before + depth :]]
    wide = out.concatenate([*added[:before], x, *added[before:]], axis)
    widths[axis] = 0
    return out.write_to(out.repeat(operator, [wide, out.constant(widths)], y.shape) if widths.any() else wide, y)


WORKAROUND = Workaround(
    "mirrored_channels", "Vela would leave out the channels that a MIRROR_PAD adds", "MIRROR_PAD", _rewrite
)
