import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.arithmetic import Rounding, quantise_multiplier, rescale

HALF = Fraction(1, 2)


def away(value):
    return math.floor(abs(value) + HALF) * (1 if value > 0 else -1)


def up(value):
    return math.floor(value + HALF)


def by_definition(product, shift, rounding, first_shift):
    if rounding in (Rounding.DOUBLE, Rounding.DOUBLE_UP):
        first = min(shift, first_shift)
        second = away if rounding is Rounding.DOUBLE else up
        return second(Fraction(up(Fraction(product, 2**first)), 2 ** (shift - first)))
    once = {Rounding.NATURAL: up, Rounding.AWAY: away, Rounding.TOWARDS_ZERO: math.trunc, Rounding.DOWN: math.floor}
    return once[rounding](Fraction(product, 2**shift))


@pytest.mark.parametrize("rounding", Rounding)
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**31 - 1), st.integers(0, 62), st.sampled_from([31, 16, 11]))
def test_rescaling_rounds_as_defined(rounding, value, multiplier, shift, first_shift):
    expected = by_definition(value * multiplier, shift, rounding, first_shift)
    assert rescale(value, multiplier, shift, rounding, first_shift) == expected


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("shift", [30, 31, 32, 33, 34])
def test_ties_round_as_defined(rounding, shift):
    values = range(-70, 70)
    expected = [by_definition(value << 29, shift, rounding, 31) for value in values]
    assert rescale(list(values), 1 << 29, shift, rounding).tolist() == expected


def test_multipliers_are_normalised():
    multiplier, shift = quantise_multiplier([0.5, 3.0, 1 - 2**-40, 2**-32, 2**-33, 0, -0.75])
    assert multiplier.tolist() == [2**30, 3 * 2**29, 2**30, 2**30, 0, 0, -3 * 2**29]
    assert shift.tolist() == [31, 29, 30, 62, 31, 31, 31]
