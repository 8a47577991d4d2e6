"""Functions of 8-bit and 16-bit values, as tables that are indexed by the values' raw bytes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORTH_COMPILING = 2**16
"""From this many values on, a compiled loop saves more than the milliseconds that it takes to make."""


def look_up(table: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    """table[x] for a table with an entry for each value of the type."""
    if table.itemsize == x.itemsize == 1 and x.size:
        # Unlike `take`, `translate` does not first widen each index to 64 bits.
        return np.frombuffer(bytearray(x.tobytes()).translate(table.tobytes()), table.dtype).reshape(x.shape)
    return table.take(x.view(f"u{x.itemsize}"), mode="wrap")


def look_up_pairs(table: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """table[a, b] for a table of 256 × 256. The operands broadcast."""
    if table.itemsize > 1 or table.shape != (256, 256) or max(a.size, b.size) < _WORTH_COMPILING:
        return table.take(np.multiply(a.view(np.uint8), 256, dtype=np.uint16) + b.view(np.uint8), mode="wrap")
    arrays = [np.ascontiguousarray(each) for each in (table, *np.broadcast_arrays(a, b))]
    out = np.empty(arrays[1].shape, table.dtype)
    if out.size:
        _pair_loop()(*(array.ctypes.data for array in (*arrays, out)), out.size)
    return out


@cache
def _pair_loop() -> Callable[..., None]:
    from npu_core.arithmetic.codegen import COMPILING, I8, I64, FunctionWriter, host

    with COMPILING:
        writer = FunctionWriter(("table", "rows", "columns", "out"), ("count",))
        code, given = writer.code, writer.arguments
        with writer.loop(given["count"]) as (index, _):
            row, column = (code.zext(writer.load(given[name], I8, index), I64) for name in ("rows", "columns"))
            entry = writer.load(given["table"], I8, code.add(code.shl(row, I64(8)), column))
            code.store(entry, writer.address(given["out"], I8, index))
        compiled = writer.compile(*host())
    return lambda *arguments: compiled.run(*arguments)  # which keeps the machine code alive
