"""On U55 and U65, Vela clips the values of a uint8 TRANSPOSE at 127. The same values as int8 survive.

x ─ TRANSPOSE ─ y          x ─ QUANTIZE (to int8) ─ TRANSPOSE ─ QUANTIZE (to uint8) ─ y
"""

import numpy as np

from npu_core.graph import Operator, Quantisation
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_feature_map
from npu_core.target.npu import Family
from npu_core.workarounds.workaround import Readers, Workaround


def _rewrite(operator: Operator, _: Readers) -> list[Operator] | None:
    x, y, out = operator.inputs[0], operator.output, Emitter(operator.output)
    if x.dtype != np.uint8 or not is_feature_map(x) or x.quantisation != y.quantisation or operator.activations != [x]:
        return None
    order = (operator.inputs[1].values % len(x.shape)).tolist()
    moved = [axis for axis in order if x.shape[axis] > 1]
    if moved == sorted(moved):
        return out.write_to(x, y)  # it moves no bytes
    signed = out.add("QUANTIZE", [x], out.tensor(x, q=Quantisation.of(x.q.scale, x.q.zero_point - 128), dtype=np.int8))
    out.add("QUANTIZE", [out.transpose(signed, order)], y)
    return out.operators


WORKAROUND = Workaround(
    "signed_transpose",
    "Vela would clip a uint8 TRANSPOSE at 127",
    "TRANSPOSE",
    _rewrite,
    frozenset({Family.U55, Family.U65}),
)
