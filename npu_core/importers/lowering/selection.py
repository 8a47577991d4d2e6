"""Choices between two values: by a constant mask, or by a threshold where that only spells out an activation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_core.importers.lowering.elementwise import add, curves_of, multiply, prelu, recognise, same_curve
from npu_core.importers.lowering.movement import broadcast, on_constants
from npu_core.importers.lowering.view import Unsupported, Value, View, as_value, checked_shape, constant

CANNOT_COMPARE = "it compares computed values, which is supported only as part of an activation"
_SWALLOWS_SCORES = -1e9
"""In float32, a score that is added to so large a number leaves no trace."""


@dataclass(frozen=True)
class Threshold:
    """The comparison of a computed value with a number. No operator computes it, and only `where` can use it."""

    x: View
    test: np.ufunc
    limit: float


def comparison(test: np.ufunc) -> Callable[[Any, Any], Value | Threshold]:
    def compare(a: Any, b: Any) -> Value | Threshold:
        if not isinstance(a, View) and not isinstance(b, View):
            return on_constants(test)(a, b)
        if not isinstance(a, View) or isinstance(b, View) or np.size(b) > 1:
            raise Unsupported(CANNOT_COMPARE)
        limit = float(np.asarray(b).item())
        # No integer is infinite, so the guard that exporters put round an attention's softmax never acts.
        return np.full(a.shape, test(0.0, limit)) if np.isinf(limit) else Threshold(a, test, limit)

    return compare


def where(condition: Any, a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    if isinstance(condition, Threshold):
        return _activation(condition, a, b)
    chosen = constant(condition, "the condition").astype(bool)
    shape = checked_shape(np.broadcast_shapes(chosen.shape, a.shape, b.shape))
    if not isinstance(a, View) and not isinstance(b, View):
        return np.asarray(np.where(chosen, a, b))
    if chosen.all() or not chosen.any():
        return broadcast(a if chosen.all() else b, shape)
    if not isinstance(a, View):
        chosen, a, b = ~chosen, b, a
    if isinstance(b, View):
        return add(multiply(a, chosen), multiply(b, ~chosen))
    fill = np.where(chosen, 0, b)
    return add(a if b.max() <= _SWALLOWS_SCORES else multiply(a, chosen), fill)


def _activation(condition: Threshold, a: Value, b: Value) -> Value:
    """A PReLU, a known curve, or one of the two sides where the other only stands in for it, as in a softplus."""
    x = condition.x
    above, below = (a, b) if condition.test(1, 0) else (b, a)
    splits_at_zero = condition.limit == 0 and condition.test(1, 0) != condition.test(-1, 0)
    origin = below.origin if isinstance(below, View) else None
    if splits_at_zero and above is x and origin and origin.operation == "scale" and origin.source is x:
        return prelu(x, origin.detail)
    for root, compared in curves_of(x).items():
        sides = [
            curves_of(each).get(root) if isinstance(each, View) else each if each.size == 1 else None for each in (a, b)
        ]
        if sides[0] is None or sides[1] is None:
            continue
        samples = np.where(condition.test(compared, condition.limit), sides[0].ravel(), sides[1].ravel())
        alike = (
            each
            for each, side in zip((a, b), sides, strict=True)
            if isinstance(each, View) and same_curve(samples, side)
        )
        if result := recognise(root, samples) or next(alike, None):
            return result
    raise Unsupported(CANNOT_COMPARE)
