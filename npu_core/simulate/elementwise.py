"""Elementwise operations. Both operands lose their zero points and are scaled before they meet."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npu_core.arithmetic import rescale
from npu_core.graph import Array
from npu_core.hardware.operations import Compute, FeatureMap, Scale
from npu_core.simulate.errors import Fault
from npu_core.simulate.output import OutputUnit, apply_scale
from npu_core.target.npu import Family

_TRUE = np.int64(-1)  # Comparisons give a mask.
_SHIFT_MASK = 63


def _divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise Fault("it divides by zero")
    quotient: Array = np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b)
    return quotient


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "div": _divide,
    "shl": lambda a, b: (a << (b & _SHIFT_MASK)).astype(np.int32),
    "equal": lambda a, b: (a == b) * _TRUE,
    "not_equal": lambda a, b: (a != b) * _TRUE,
    "greater": lambda a, b: (a > b) * _TRUE,
    "greater_equal": lambda a, b: (a >= b) * _TRUE,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "and_not": lambda a, b: a & ~b,
}
_UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "not": np.invert,
    "clz": lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1],
}


def elementwise(output: OutputUnit, family: Family, ifm: Array, ifm2: Array | None = None) -> Array:
    operation = output.operation
    if operation.mode == "leaky_relu":
        return _leaky_relu(output, family, _centred(ifm, operation.ifm))
    a = apply_scale(_centred(ifm, operation.ifm), operation.ifm_scale)
    if ifm2 is None or operation.ifm2 is None:
        return output(_UNARY[operation.mode](a))
    b = apply_scale(_centred(ifm2, operation.ifm2), operation.ifm2_scale)
    if operation.swap_operands:
        a, b = b, a
    if operation.mode in ("shr", "lsr"):
        a = a if operation.mode == "shr" else a & (1 << operation.ifm.bits) - 1
        shifted = rescale(a, 1, b & _SHIFT_MASK, operation.scale.rounding)
        return output(shifted if operation.mode == "shr" else shifted.astype(ifm.dtype), Scale())
    return output(_BINARY[operation.mode](a, b), _output_scale(operation, family))


def _centred(values: Array, feature_map: FeatureMap) -> Array:
    return np.asarray(np.subtract(values, feature_map.zero_point, dtype=np.int64))


def _output_scale(operation: Compute, family: Family) -> Scale:
    """The scale that an elementwise result gets.

    With 32-bit operands the result is only shifted: on U85 that of a product, on U55 and U65 any.
    """
    if operation.ifm.bits == 32 and (operation.mode == "mul" or family is not Family.U85):
        return operation.scale._replace(multiplier=1)
    return operation.scale


def _leaky_relu(output: OutputUnit, family: Family, x: Array) -> Array:
    operation = output.operation
    if family is Family.U85:
        return output(np.where(x < 0, apply_scale(x, operation.ifm2_scale), apply_scale(x, operation.ifm_scale)))
    return output(np.where(x < 0, apply_scale(x, operation.scale), x), Scale())
