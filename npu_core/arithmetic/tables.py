"""Functions of 8-bit values, as tables that are indexed by the values' raw bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def look_up(table: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    if table.itemsize == 1 and x.size:
        # Unlike `take`, `translate` does not first widen each index to 64 bits.
        return np.frombuffer(bytearray(x.tobytes()).translate(table.tobytes()), table.dtype).reshape(x.shape)
    return table.take(x.view(np.uint8))


def look_up_pairs(table: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """table[a, b] for a table of 256 × 256. The operands broadcast."""
    return table.take(np.multiply(a.view(np.uint8), 256, dtype=np.uint16) + b.view(np.uint8), mode="wrap")
