"""Where the values of a feature map lie in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from npu_core.graph import Array
from npu_core.hardware.operations import BRICK_DEPTH, FeatureMap, Span
from npu_core.simulate.errors import Fault
from npu_core.simulate.memory import Extent, Region

_ALIGNMENT = 16
_DTYPES = {(bits, signed): np.dtype(f"<{'ui'[signed]}{bits // 8}") for bits in (8, 16, 32, 64) for signed in (0, 1)}


def integer_type(bits: int, signed: bool) -> np.dtype[Any]:
    return _DTYPES[bits, signed]


class Piece(NamedTuple):
    """The whole bricks, or the last part-filled one, of a tile."""

    where: tuple[slice, slice, slice, slice]
    extent: Extent


class Placed(NamedTuple):
    """A feature map with its addresses worked out and checked."""

    what: str
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    pieces: tuple[Piece, ...]

    @property
    def extents(self) -> list[Extent]:
        return [piece.extent for piece in self.pieces]

    def load(self) -> Array:
        """NHWC values, which may be a view of the memory."""
        parts = [extent.read(self.what, self.dtype) for _, extent in self.pieces]
        if len(parts) == 1:
            return parts[0].reshape(len(parts[0]), *self.shape)
        values = np.empty((len(parts[0]) if parts else 1, *self.shape), self.dtype)
        for (where, _), part in zip(self.pieces, parts, strict=True):
            values[where] = part.reshape(*part.shape[:3], -1)
        return values

    def coincides_with(self, other: Placed) -> bool:
        """Whether each value has the same bytes in both."""
        if (self.shape, self.dtype.itemsize) != (other.shape, other.dtype.itemsize):
            return False
        return self.pieces == other.pieces or np.array_equal(self._addresses(), other._addresses())

    def _addresses(self) -> Array:
        addresses, size = np.empty((1, *self.shape), np.int64), self.dtype.itemsize
        for where, extent in self.pieces:
            grids = np.indices((*extent.counts, extent.run // size), sparse=True)
            offsets = sum(grid * stride for grid, stride in zip(grids, (*extent.strides, size), strict=True))
            addresses[where] = extent.start + np.reshape(offsets, (*extent.counts[:2], -1))
        return addresses

    def store(self, values: Array) -> None:
        for where, extent in self.pieces:
            extent.write(values[where].reshape(len(values), *extent.counts, -1))


class AddressSpace:
    """The regions that one command stream can reach."""

    def __init__(self, regions: Mapping[int, Region]) -> None:
        self._regions = regions

    def region(self, what: str, index: int) -> Region:
        if index not in self._regions:
            raise Fault(f"its {what} is in region {index}, which the operator does not have")
        return self._regions[index]

    def span(self, what: str, span: Span) -> Extent:
        _check_alignment(what, _ALIGNMENT, span.address, span.length)
        return self.region(what, span.region).extent(what, span.address, span.length)

    def place(self, what: str, feature_map: FeatureMap, *, writes: bool = False) -> Placed:
        region, size = self.region(what, feature_map.region), feature_map.element_bytes
        strides = (feature_map.stride_y, feature_map.stride_x, feature_map.stride_c)
        pieces = []
        for base, rows, columns in _tiles(feature_map):
            _check_alignment(what, _ALIGNMENT if feature_map.bricked else size, base, *strides)
            for first, bricks, depth in _channel_groups(feature_map):
                address = base + first // BRICK_DEPTH * feature_map.stride_c
                counts = (rows.stop - rows.start, columns.stop - columns.start, bricks)
                extent = region.extent(what, address, depth * size, counts, strides, writes=writes)
                pieces.append(Piece((slice(None), rows, columns, slice(first, first + bricks * depth)), extent))
        return Placed(what, feature_map.shape, integer_type(feature_map.bits, feature_map.signed), tuple(pieces))


def _check_alignment(what: str, alignment: int, *quantities: int) -> None:
    if any(quantity % alignment for quantity in quantities):
        raise Fault(f"an address, stride or length of its {what} is not a multiple of {alignment}")


def _tiles(feature_map: FeatureMap) -> Iterator[tuple[int, slice, slice]]:
    height, width, _ = feature_map.shape
    left = min(feature_map.width0, width)
    for side, columns, split in (
        (0, slice(0, left), feature_map.height0),
        (1, slice(left, width), feature_map.height1),
    ):
        if columns.start < columns.stop and height:
            yield feature_map.bases[side], slice(0, min(split, height)), columns
            if split < height:
                yield feature_map.bases[side + 2], slice(split, height), columns


def _channel_groups(feature_map: FeatureMap) -> list[tuple[int, int, int]]:
    """The first channel, number of bricks and channels in each brick."""
    depth = feature_map.shape.depth
    if not feature_map.bricked:
        return [(0, 1, depth)]
    bricks, rest = divmod(depth, BRICK_DEPTH)
    return [group for group in ((0, bricks, BRICK_DEPTH), (depth - rest, 1, rest)) if group[1] and group[2]]
