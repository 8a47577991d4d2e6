"""The Ethos-U85's fast weight format: a 32-byte header, then 2, 4 or 8 bits for every weight.

The header's bit 0 says that weights are plain bytes, and bit 1 that the table has only four entries. Byte 13 is what
was added to plain weights to bring them into int8, and the last 18 bytes are a table of sixteen folded weights.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.support.errors import InputError
from npu_core.weights.codec.syntax import StreamError, checked_weights, fold, unfold

_BLOCK_BYTES = 32
_PLAIN, _SMALL_TABLE = 1, 2
_OFFSET_BYTE = 13
_TABLE_ENTRIES, _ENTRY_BITS = 16, 9


def _pack(values: NDArray[Any], bits: int) -> bytes:
    return np.packbits(values[:, None] >> np.arange(bits, dtype=np.uint8) & 1, bitorder="little").tobytes()


def encode_fast_stream(weights: NDArray[Any], *, allow_table: bool = True) -> bytes:
    """A fast stream of weights that are already in the NPU's order. Sparse operations cannot use the table."""
    values = checked_weights(weights).ravel()
    folded = fold(values)
    table = np.flatnonzero(np.bincount(folded))
    header = bytearray(_BLOCK_BYTES)
    if allow_table and len(table) <= _TABLE_ENTRIES:
        bits = 2 if len(table) <= 4 else 4
        header[0] = _SMALL_TABLE if bits == 2 else 0
        header[_OFFSET_BYTE + 1 :] = _pack(np.pad(table, (0, _TABLE_ENTRIES - len(table))), _ENTRY_BITS)
        body = _pack(np.searchsorted(table, folded).astype(np.uint8), bits)
    else:
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        if high - low > 255:
            raise InputError(f"Weights from {low} to {high} span more than a byte. Use the standard format.")
        offset = max(-128 - low, 0) + min(127 - high, 0)
        header[0], header[_OFFSET_BYTE] = _PLAIN, offset & 0xFF
        body = (values + offset).astype(np.int8).tobytes()
    return bytes(header) + body + bytes(-len(body) % _BLOCK_BYTES)


def decode_fast_stream(stream: bytes) -> NDArray[np.int16]:
    """The weights of a fast stream. It does not record their number, so the filler of its last block comes too."""
    if not stream or len(stream) % _BLOCK_BYTES:
        raise StreamError(f"A fast weight stream is whole blocks of {_BLOCK_BYTES} bytes, not {len(stream)} bytes.")
    header, body = np.split(np.frombuffer(stream, np.uint8), [_BLOCK_BYTES])
    if header[0] > _SMALL_TABLE or header[1:_OFFSET_BYTE].any():
        raise StreamError("The header of a fast weight stream has reserved bits set.")
    if header[0] == _PLAIN:
        plain: NDArray[np.int16] = body.view(np.int8).astype(np.int16) - header.view(np.int8)[_OFFSET_BYTE]
        return plain
    entries = np.unpackbits(header[_OFFSET_BYTE + 1 :], bitorder="little").reshape(_TABLE_ENTRIES, _ENTRY_BITS)
    table = unfold(entries @ (1 << np.arange(_ENTRY_BITS)))
    bits = 2 if header[0] == _SMALL_TABLE else 4
    weights_of_byte: NDArray[np.int16] = table[np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1]
    return weights_of_byte.take(body, axis=0).ravel()
