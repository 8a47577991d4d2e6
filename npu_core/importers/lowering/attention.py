"""Scaled dot-product attention."""

import numpy as np

from npu_core.importers.lowering.activations import softmax
from npu_core.importers.lowering.elementwise import add, multiply
from npu_core.importers.lowering.linear import matmul
from npu_core.importers.lowering.movement import swap_axes, take
from npu_core.importers.lowering.view import Value, View


def attention(
    query: Value, key: Value, value: Value, mask: Value | None, *, causal: bool, scale: float | None
) -> Value:
    """Operands are [..., heads, tokens, features]. A boolean mask says what is seen; another adds to the scores."""
    if query.ndim > 2 and 1 < key.shape[-3] < query.shape[-3]:  # heads that share keys
        shared = np.arange(query.shape[-3]) // (query.shape[-3] // key.shape[-3])
        key, value = take(key, shared, -3), take(value, shared, -3)
    scores = matmul(multiply(query, query.shape[-1] ** -0.5 if scale is None else scale), swap_axes(key, -1, -2))
    offsets: Value = np.zeros((), np.float32)
    for each in (mask, np.tri(scores.shape[-2], scores.shape[-1]) > 0 if causal else None):
        if each is not None:
            offsets = add(offsets, each if isinstance(each, View) or each.dtype != bool else np.where(each, 0, -np.inf))
    return matmul(softmax(add(scores, offsets), -1), value)
