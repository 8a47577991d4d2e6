"""Integer division and rounding, upwards."""

from typing import Any, TypeVar

from numpy.typing import NDArray

Integers = TypeVar("Integers", int, NDArray[Any])


def ceil_div(dividend: Integers, divisor: int | Integers) -> Integers:
    quotient: Integers = -(-dividend // divisor)
    return quotient


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
