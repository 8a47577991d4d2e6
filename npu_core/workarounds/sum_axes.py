"""Vela reduces only the first axis of a SUM over several. Gathered into one axis, they give the same sum.

x ─ SUM (several axes) ─ y          x ─ TRANSPOSE, if they are not neighbours ─ RESHAPE ─ SUM (one axis) ─ y
"""

import math

from npu_core.graph import Operator
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_feature_map
from npu_core.workarounds.workaround import Readers, Workaround


def _rewrite(operator: Operator, _: Readers) -> list[Operator] | None:
    x, out = operator.inputs[0], Emitter(operator.output)
    if operator.activations != [x] or not is_feature_map(x) or operator.inputs[1].size < 2:
        return None
    summed = sorted({axis % len(x.shape) for axis in operator.inputs[1].values.ravel().tolist()})
    before = list(range(summed[0]))
    after = [axis for axis in range(summed[0], len(x.shape)) if axis not in summed]
    rows, length, depth = (math.prod(x.shape[axis] for axis in axes) for axes in (before, summed, after))
    gathered = out.reshape(out.transpose(x, [*before, *summed, *after]), (1, rows, length, depth))
    total = out.repeat(operator, [gathered, out.constant([2])], (1, rows, 1, depth), keepDims=True)
    return out.write_to(total, operator.output)


WORKAROUND = Workaround("one_summed_axis", "Vela would reduce only the first axis of a SUM", "SUM", _rewrite)
