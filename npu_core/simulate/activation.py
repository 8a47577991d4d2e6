"""The last stage of the output unit: lookup tables, and the 16-bit tanh and sigmoid."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from npu_core.graph import Array
from npu_core.hardware.operations import Activation
from npu_core.simulate.errors import Unsupported

_SEGMENTS = 512
_FRACTION_BITS = {"table": 7, "tanh": 8, "sigmoid": 9}


def activate(values: Array, activation: Activation, table: bytes | None, dtype: np.dtype[Any]) -> Array:
    """The activation function of the output unit: a lookup table, tanh or sigmoid.

    `values` have been clipped if they index a table. Tanh and sigmoid take wider values, of 1/12288 a step.
    """
    if activation.function != "table":
        return _sigmoid_or_tanh(values, activation.function, table)
    assert table is not None
    index = values.astype(np.int32) + (1 << activation.bits - 1 if activation.signed else 0)
    if activation.bits == 8:
        if len(table) != 256 * dtype.itemsize:
            raise Unsupported(f"it writes {dtype} values from a table of {len(table)} bytes")
        return np.frombuffer(table, dtype).take(index)
    bits = _FRACTION_BITS["table"]
    exact = _interpolate(table, index >> bits, index & (1 << bits) - 1, bits)
    return exact if dtype.itemsize > 2 else exact + (1 << bits - 1) >> bits


def _interpolate(table: bytes, segment: Array, fraction: Array, bits: int) -> Array:
    """A lookup in a table of line segments.

    Each segment is a 16-bit base and a 16-bit slope. The result keeps the fraction's bits.
    """
    base, slope = np.frombuffer(table, "<i2").reshape(_SEGMENTS, 2).T.astype(np.int64)
    exact: Array = (base.take(segment) << bits) + slope.take(segment) * fraction
    return exact


def _sigmoid_or_tanh(values: Array, function: str, table: bytes | None) -> Array:
    """The hardware's built-in sigmoid or tanh.

    Both read a table of sigmoid − ½, since tanh(x) = 2 sigmoid(2x) − 1. Halves round away from the centre.
    """
    bits, negative = _FRACTION_BITS[function], values < 0
    limit = (_SEGMENTS // 2 << bits) - 1
    position = np.clip(values, -limit, limit) + limit + 1
    segment = position - negative >> bits
    exact = _interpolate(table or _built_in_table(function), segment, position - (segment << bits), bits)
    if function == "sigmoid":
        exact, bits = exact + (1 << 15 + bits), bits + 1
    rounded: Array = exact + (1 << bits - 1) - negative >> bits
    return rounded


@cache
def _built_in_table(function: str) -> bytes:
    """The curve that U55 and U65 share with TFLite's 16-bit kernels: sigmoid(i / 24) at 256 points.

    Each point is raised by half the error that interpolation would make midway to the next, and the last saturates.
    """
    here, midway, following = (65536 / (1 + np.exp(-(np.arange(256) + step) / 24)) for step in (0, 0.5, 1))
    points = np.round(here + (midway - (here + following) / 2) / 2) - 32768
    points[-1] = 32767
    knots = np.concatenate([[-32767], -points[:0:-1], points, [32767]])
    slopes = np.diff(knots)
    if function == "sigmoid":
        slopes[0] = 1  # The lowest sigmoid is one step above zero.
    return np.stack([knots[:-1], slopes], axis=1).astype("<i2").tobytes()
