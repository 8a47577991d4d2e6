"""A function of 8-bit operands has at most 65,536 cases. For large inputs it is quicker to tabulate them once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from npu_core.arithmetic import look_up, look_up_pairs
from npu_core.graph import Array
from npu_core.hardware.operations import Storage
from npu_core.simulate.output import OutputUnit

_LEAST_ELEMENTS = 4096


class Tabulator:
    """A cache of elementwise operations as lookup tables.

    Stripes of one layer differ only in their addresses and sizes, so they share a table.
    """

    def __init__(self) -> None:
        self._tables: dict[object, Array] = {}
        self._elements: dict[object, int] = {}

    def apply(self, function: Callable[..., Array], output: OutputUnit, operands: Sequence[Array]) -> Array:
        operation = output.operation
        elements = max(operand.size for operand in operands)
        eligible = output.channels is None and operation.mode != "div" and all(x.itemsize == 1 for x in operands)
        if not eligible or elements < _LEAST_ELEMENTS:
            return function(*operands)
        maps = [fm for fm in (operation.ifm, operation.ifm2, operation.ofm) if fm is not None]
        varying = [index for index in range(len(operands)) if maps[index].storage is not Storage.SCALAR]
        key = (
            *((fm.bits, fm.signed, fm.zero_point, fm.storage is Storage.SCALAR, fm.scalar) for fm in maps),
            *(operation.mode, operation.scale, operation.ifm_scale, operation.ifm2_scale, operation.swap_operands),
            *(operation.activation, output.table),
        )
        if key not in self._tables:
            self._elements[key] = self._elements.get(key, 0) + elements
            if self._elements[key] < 256 ** len(varying):
                return function(*operands)
            cases = list(operands)
            for index, grid in zip(varying, np.indices((256,) * len(varying), np.uint8, sparse=True), strict=True):
                cases[index] = grid.view(operands[index].dtype)
            self._tables[key] = function(*cases).ravel()
        if len(varying) == 1:
            return look_up(self._tables[key], operands[varying[0]])
        return look_up_pairs(self._tables[key], *operands)
