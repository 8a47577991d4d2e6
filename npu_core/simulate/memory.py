"""Bytes for each sample of a batch, with a record of which of them have been written."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from npu_core.graph import Array
from npu_core.simulate.errors import Fault, SamplesDiverge


class Memory:
    """One memory, for a batch of samples.

    `data` has a row for each sample; constants have one row for all. Every sample writes the same addresses.
    """

    def __init__(self, name: str, size: int, constants: Array | None = None) -> None:
        self.name, self.size = name, size
        self.read_only = constants is not None
        self.data: Array = np.empty((0, size), np.uint8) if constants is None else constants.reshape(1, size)
        self.written: Array = np.full(size, self.read_only)
        self.touched_bytes = 0
        """One past the highest address read or written."""

    def clear(self, samples: int) -> None:
        if not self.read_only:
            self.written[:] = False
            if len(self.data) != samples:
                self.data = np.zeros((samples, self.size), np.uint8)


class Extent(NamedTuple):
    """Runs of consecutive bytes, repeated along some strided axes. All lie between `low` and `high`."""

    memory: Memory
    start: int
    run: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]
    low: int
    high: int

    @property
    def total_bytes(self) -> int:
        return self.run * math.prod(self.counts)

    def values(self, dtype: DTypeLike = np.uint8) -> Array:
        """A view, with the sample axis first and the run's elements last."""
        data, size = self.memory.data, np.dtype(dtype).itemsize
        shape, strides = (len(data), *self.counts, self.run // size), (self.memory.size, *self.strides, size)
        return np.ndarray(shape, dtype, data, self.start, strides)

    def flags(self, within: Array | None = None, origin: int = 0) -> Array:
        """A view of its entries in `written`, or in another array with a flag for each byte from `origin`."""
        flags: Any = self.memory.written if within is None else within
        return np.ndarray((*self.counts, self.run), np.bool_, flags, self.start - origin, (*self.strides, 1))

    def read(self, what: str, dtype: DTypeLike = np.uint8) -> Array:
        if not self.memory.read_only and not self.flags().all():
            position = np.unravel_index(int(self.flags().argmin()), (*self.counts, self.run))
            address = self.start + int(np.dot(position, (*self.strides, 1)))
            raise Fault(f"its {what} reads {self.memory.name}+{address:#x}, which was never written")
        return self.values(dtype)

    def read_shared(self, what: str) -> bytes:
        """Bytes that steer the NPU, which therefore have to be the same for every sample."""
        values = self.read(what)
        if len(values) > 1 and (values[1:] != values[:1]).any():
            raise SamplesDiverge
        return values[:1].tobytes()

    def write(self, values: Array) -> None:
        self.values(values.dtype)[...] = values
        self.flags()[...] = True

    def overlaps(self, other: Extent) -> bool:
        if self.memory is not other.memory or self.high <= other.low or other.high <= self.low:
            return False
        origin = min(self.low, other.low)
        marks = np.zeros(max(self.high, other.high) - origin, np.bool_)
        self.flags(marks, origin)[...] = True
        return bool(other.flags(marks, origin).any())

    def __str__(self) -> str:
        return f"{self.memory.name}+{self.low:#x}..{self.high:#x}"


@dataclass(frozen=True)
class Region:
    """The part of a memory that one base pointer of the NPU, or one tensor, stands for."""

    memory: Memory
    base: int
    size: int

    def extent(
        self,
        what: str,
        address: int,
        run: int,
        counts: tuple[int, ...] = (),
        strides: tuple[int, ...] = (),
        *,
        writes: bool = False,
    ) -> Extent:
        """The bytes of one access. Every access is made through here, so none can leave its region."""
        low, high = address, address + run
        for count, stride in zip(counts, strides, strict=True):
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        memory, base = self.memory, self.base
        if low < 0 or high > self.size:
            raise Fault(f"its {what} covers {low:#x}..{high:#x}, outside the {self.size:,} bytes of {memory.name}")
        extent = Extent(memory, base + address, run, counts, strides, base + low, base + high)
        if writes and memory.read_only:
            raise Fault(f"its {what} would overwrite {extent}, which is read-only")
        if writes and extent.total_bytes > high - low:
            raise Fault(f"the strides of its {what} put several values at one address")
        memory.touched_bytes = max(memory.touched_bytes, base + high)
        return extent

    def whole(self) -> Extent:
        return self.extent("tensor", 0, self.size)
