"""Lays out flatbuffer tables and vectors in bulk.

The generated builders make a Python call for every field and element, which for a tiled graph takes as long as
compiling it. Offsets in a flatbuffer are relative, so each piece here is made alone and can be reused anywhere.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import flatbuffers

_WORD = struct.Struct("<i")


class Piece(NamedTuple):
    """A serialised flatbuffer object, with all that it points to."""

    data: bytes
    entry: int
    """Where, within `data`, an offset to this piece points."""
    alignment: int


def vector(elements: bytes, count: int, alignment: int = 4) -> Piece:
    """The elements are aligned, and their count comes just before them."""
    return Piece(bytes(alignment - 4) + _WORD.pack(count) + elements, alignment - 4, alignment)


def string(text: str | None) -> Piece | None:
    if text is None:
        return None
    encoded = text.encode()
    return vector(encoded + b"\0", len(encoded))


def integers(values: Sequence[int]) -> Piece:
    return Piece(struct.pack(f"<{len(values) + 1}i", len(values), *values), 0, 4)


def pieces(items: Sequence[Piece]) -> Piece:
    """A vector of tables."""
    return _assemble(_WORD.pack(len(items)), items, 0)


def table(*fields: Piece | int | None) -> Piece:
    """The fields in the schema's order; None or zero leaves one out. A number takes the low bytes of a word."""
    head, entry = _table_head(tuple(map(bool, fields)))
    return _assemble(head, [field for field in fields if field], entry)


def generated(value: Any) -> Piece:
    """An object of the generated schema, packed by its own code."""
    builder = flatbuffers.Builder(64)
    builder.Finish(value.Pack(builder))
    data = bytes(builder.Output())
    return Piece(data, _WORD.unpack_from(data)[0], 8)


def finish(root: Piece, identifier: bytes) -> bytes:
    start = max(root.alignment, 8)
    return (_WORD.pack(start + root.entry) + identifier).ljust(start, b"\0") + root.data


@lru_cache(maxsize=256)
def _table_head(present: tuple[bool, ...]) -> tuple[bytes, int]:
    """The vtable, then the table's first word, which points back at it."""
    slots = [4 * sum(present[: index + 1]) if here else 0 for index, here in enumerate(present)]
    vtable = struct.pack(f"<{len(slots) + 2}H", 4 + 2 * len(slots), 4 + 4 * sum(present), *slots)
    vtable += bytes(-len(vtable) % 4)
    return vtable + _WORD.pack(len(vtable)), len(vtable)


def _assemble(head: bytes, fields: Sequence[Piece | int], entry: int) -> Piece:
    """`head`, a word for each field, then the pieces that those words point at."""
    slot, end, alignment = len(head), len(head) + 4 * len(fields), 4
    words, tail = list[int](), list[bytes]()
    for field in fields:
        if isinstance(field, Piece):
            data, offset, boundary = field
            gap = -end % boundary
            words.append(end + gap + offset - slot)
            tail += (bytes(gap), data)
            end += gap + len(data)
            alignment = max(alignment, boundary)
        else:
            words.append(field)
        slot += 4
    return Piece(b"".join((head, struct.pack(f"<{len(words)}i", *words), *tail)), entry, alignment)
