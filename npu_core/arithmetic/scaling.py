"""Multiplying by a real number with integers: value × multiplier >> shift, in each way of rounding it."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Integers = NDArray[np.int64]

MULTIPLIER_BITS = 31


class Rounding(enum.Enum):
    """The ways in which the bits that a shift drops can be rounded."""

    DOUBLE = "twice: halves up at the first shift, then away from zero, as in TensorFlow Lite"
    DOUBLE_UP = "twice, halves up each time"
    NATURAL = "halves up"
    AWAY = "halves away from zero"
    TOWARDS_ZERO = "truncated towards zero"
    DOWN = "truncated towards minus infinity"


def quantise_multiplier(real: ArrayLike) -> tuple[Integers, Integers]:
    """The 31-bit multiplier and the right shift that stand for a real factor. One below 2⁻³² becomes zero."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = np.trunc(fraction * 2**MULTIPLIER_BITS + np.copysign(0.5, fraction)).astype(np.int64)
    carried = multiplier == 2**MULTIPLIER_BITS
    shift = MULTIPLIER_BITS - exponent.astype(np.int64) - carried
    vanishes = shift > 2 * MULTIPLIER_BITS
    return np.where(vanishes, 0, multiplier >> carried), np.where(vanishes, MULTIPLIER_BITS, shift)


def narrow_multiplier(multiplier: Integers, shift: Integers) -> tuple[Integers, Integers]:
    """The same factor with a multiplier of 15 bits, which is all that a 64-bit accumulator leaves room for."""
    return np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), shift - 16


def nudges(shift: ArrayLike, rounding: Rounding, first_shift: int = MULTIPLIER_BITS) -> tuple[Integers, Integers]:
    """What to add before the shift, to a product that is not negative and to one that is. Every rounding is this."""
    shifts = np.asarray(shift, np.int64)
    below = ~(-1 << shifts)
    half = below - (below >> 1)
    if rounding in (Rounding.DOUBLE, Rounding.DOUBLE_UP):
        first = np.where(shifts > first_shift, 1 << first_shift >> 1, 0)
        return half + first, half - first if rounding is Rounding.DOUBLE else half + first
    if rounding in (Rounding.NATURAL, Rounding.AWAY):
        return half, half if rounding is Rounding.NATURAL else below >> 1
    return 0 * half, below if rounding is Rounding.TOWARDS_ZERO else 0 * half


def rescale(
    values: ArrayLike,
    multiplier: ArrayLike,
    shift: ArrayLike,
    rounding: Rounding = Rounding.DOUBLE,
    first_shift: int = MULTIPLIER_BITS,
) -> Integers:
    """values × multiplier >> shift, where the product fits 64 bits. The parameters broadcast against the values."""
    product = np.asarray(np.multiply(values, multiplier, dtype=np.int64))
    positive, negative = nudges(shift, rounding, first_shift)
    if (positive != negative).any():
        product = product + (product >> 63 & negative - positive)
    result: Integers = product + positive >> np.asarray(shift, np.int64)
    return result


@dataclass(frozen=True, eq=False)
class Requantiser:
    """Turns accumulators into outputs. The first three fields are scalars, or have a value for each channel."""

    bias: ArrayLike
    multiplier: ArrayLike
    shift: ArrayLike
    rounding: Rounding
    zero_point: int
    low: int
    high: int
    dtype: DTypeLike
    first_shift: int = MULTIPLIER_BITS

    def __call__(self, accumulators: NDArray[Any]) -> NDArray[Any]:
        biased = np.add(accumulators, self.bias, dtype=np.int64)
        scaled = rescale(biased, self.multiplier, self.shift, self.rounding, self.first_shift) + self.zero_point
        return np.clip(scaled, self.low, self.high).astype(self.dtype)
