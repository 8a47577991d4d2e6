"""The operators that Vela lowers so that they round unlike TFLM's kernels, and what counts as rounding."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from npu_core.graph import Array, Operator, Tensor
from npu_core.graph.operators import CLAMPS
from npu_core.simulate.micro_kernels import LSTM

COMPARISONS = frozenset({"EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"})
LOWERINGS = {
    "RESIZE_BILINEAR": "the NPU interpolates in fixed point",
    **dict.fromkeys(
        (*CLAMPS, LSTM, "FULLY_CONNECTED", "MUL", "LEAKY_RELU", "SUM"),
        "its multiplier is worked out in another precision",
    ),
    **dict.fromkeys(COMPARISONS, "near ties, the NPU rounds its operands differently"),
}
OTHER_ROUNDING = "the NPU rounds it differently"
FUSION = "Vela merges it with the operator before it, and does not round between them"

_MOST_SHARE = 0.75
"""Even truncation in the place of rounding moves only half of the values. A wrong zero point moves them all."""
_FEW_VALUES = 100


def is_rounding(
    operator: Operator, tensor: Tensor, ours: Array, theirs: Array, operands: Mapping[Tensor, Array]
) -> bool:
    """Whether rounding alone can make these two values of `tensor` differ, when `operator` has the same `operands`."""
    differs = ours.reshape(theirs.shape) != theirs
    if operator.kind in COMPARISONS and tensor is operator.output and all(t.quantisation for t in operator.inputs):
        a, b = (_real(operand, operands, len(tensor.shape)) for operand in operator.inputs)
        return bool((~differs | (np.abs(a - b) <= max(operand.q.scale for operand in operator.inputs))).all())
    if tensor.quantisation is None or tensor.dtype.kind not in "iu":
        return not differs.any()
    within_a_step = np.abs(np.subtract(ours.reshape(theirs.shape), theirs, dtype=np.int64)).max(initial=0) <= 1
    return bool(within_a_step and (differs.size < _FEW_VALUES or differs.mean() <= _MOST_SHARE))


def _real(tensor: Tensor, values: Mapping[Tensor, Array], rank: int) -> Array:
    return tensor.dequantise(values.get(tensor)).reshape(-1, *(1,) * (rank - len(tensor.shape)), *tensor.shape)
