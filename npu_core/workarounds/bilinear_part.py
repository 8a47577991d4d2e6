"""On U55 and U65, Vela misplaces a half-pixel bilinear doubling that it writes straight into a concatenation.

x ─ RESIZE_BILINEAR ─ CONCATENATION          x ─ RESIZE_BILINEAR ─ barrier ─ CONCATENATION
"""

from npu_core.graph import Operator
from npu_core.target.npu import Family
from npu_core.workarounds.barrier import with_barrier_after
from npu_core.workarounds.workaround import Readers, Workaround


def _rewrite(operator: Operator, readers: Readers) -> list[Operator] | None:
    x, y = operator.inputs[0], operator.output
    doubles = operator.options.halfPixelCenters and y.shape[1:3] == (2 * x.shape[1], 2 * x.shape[2])
    if not doubles or len(readers[y]) != 1:
        return None
    (reader,) = readers[y]
    return with_barrier_after(operator) if reader.kind == "CONCATENATION" and reader.inputs[0] is not y else None


WORKAROUND = Workaround(
    "bilinear_barrier",
    "Vela would write a bilinear resize to the wrong part of a concatenation",
    "RESIZE_BILINEAR",
    _rewrite,
    frozenset({Family.U55, Family.U65}),
)
