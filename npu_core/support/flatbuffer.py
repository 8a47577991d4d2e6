"""Reads the tables of a flatbuffer that has no generated code here, checking every offset against the file."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Table:
    """A table, whose fields are known by their position in the schema. A union takes two: its type, then its value.

    Each method raises `ValueError` where the file points outside itself.
    """

    data: bytes
    position: int

    @classmethod
    def root(cls, data: bytes) -> "Table":
        return cls(data, _unpack(data, "I", 0))

    def scalar(self, field: int, code: str) -> Any:
        """A number, in the format that `struct` calls `code`. One that is left out is zero."""
        at = self._field(field)
        return _unpack(bytes(8), code, 0) if at is None else _unpack(self.data, code, at)

    def table(self, field: int) -> "Table | None":
        at = self._target(field)
        return None if at is None else Table(self.data, at)

    def required(self, field: int) -> "Table":
        if (table := self.table(field)) is None:
            raise ValueError("a table is missing")
        return table

    def tables(self, field: int) -> "list[Table]":
        return [Table(self.data, at) for at in self._targets(field)]

    def numbers(self, field: int, code: str) -> NDArray[Any]:
        start, count = self.span(field, np.dtype(code).itemsize)
        return np.frombuffer(self.data, f"<{code}", count, start)

    def text(self, field: int) -> str:
        return self.numbers(field, "u1").tobytes().decode(errors="replace")

    def texts(self, field: int) -> list[str]:
        spans = (self._span_at(at, 1) for at in self._targets(field))
        return [self.data[start : start + count].decode(errors="replace") for start, count in spans]

    def span(self, field: int, element_bytes: int = 1) -> tuple[int, int]:
        """Where a vector's elements start in the file, and how many there are."""
        at = self._target(field)
        return (0, 0) if at is None else self._span_at(at, element_bytes)

    def _span_at(self, at: int, element_bytes: int) -> tuple[int, int]:
        count: int = _unpack(self.data, "I", at)
        if at + 4 + count * element_bytes > len(self.data):
            raise ValueError("a vector runs past the end of the file")
        return at + 4, count

    def _targets(self, field: int) -> list[int]:
        start, _ = self.span(field, 4)
        return [start + 4 * index + step for index, step in enumerate(self.numbers(field, "u4").tolist())]

    def _field(self, field: int) -> int | None:
        vtable = self.position - _unpack(self.data, "i", self.position)
        slot = 4 + 2 * field
        offset: int = _unpack(self.data, "H", vtable + slot) if slot < _unpack(self.data, "H", vtable) else 0
        return self.position + offset if offset else None

    def _target(self, field: int) -> int | None:
        at = self._field(field)
        return None if at is None else at + int(_unpack(self.data, "I", at))


def _unpack(data: bytes, code: str, at: int) -> Any:
    if not 0 <= at <= len(data) - struct.calcsize(f"<{code}"):
        raise ValueError("an offset points outside the file")
    return struct.unpack_from(f"<{code}", data, at)[0]
