"""The tilings that are considered for a segment's output, as arrays with one entry for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from npu_core.graph import Array
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.tiling.nodes import COLUMNS, ROWS
from npu_core.schedule.tiling.parameters import TilingParameters
from npu_core.schedule.tiling.plan import Halo, Tiling
from npu_core.support.integers import ceil_div

FIRST, MIDDLE, LAST = PLACES = (0, 1, 2)


class Choice(NamedTuple):
    """A tiling of a whole output, or one band or strip of a non-uniform tiling."""

    tiling: Tiling
    nonuniform_axis: int | None = None
    """If given, the choice covers only one tile's length of this axis, at `place`."""
    place: int = MIDDLE


@dataclass(frozen=True)
class Choices:
    """Many choices for one output, with their fields as arrays so that all are costed at once."""

    sizes: tuple[int, ...]
    entries: tuple[Choice, ...]
    tile: Array
    """By axis, then by choice; so are `starts`, `counts` and `fill`."""
    starts: Array
    """Where a typical tile starts."""
    counts: Array
    fill: Array
    """The average tile's share of a typical one: the last may be short."""
    tiled: Array
    halo: Array
    recompute_cheap_halos: Array
    cascaded: Array
    packed: Array

    @cached_property
    def pace(self) -> Array:
        """A tile's share of each axis."""
        share: Array = self.tile / np.array(self.sizes)[:, None]
        return share


@lru_cache(maxsize=64)
def uniform_choices(sizes: tuple[int, ...], packing: bool, parameters: TilingParameters) -> Choices:
    """The tilings with equal tiles of an output of these sizes. The first leaves the segment alone."""
    rows, columns, channels = sizes
    heights, widths = (
        _lengths(rows, parameters.row_counts),
        _lengths(columns, parameters.column_counts if rows > 1 else parameters.row_counts),
    )
    depths = [depth for depth in _lengths(channels, parameters.channel_counts, BRICK_DEPTH) if depth < channels]
    found = [
        choice
        for height, width in product(heights, widths)
        if ceil_div(rows, height) * ceil_div(columns, width) <= parameters.most_tiles
        for choice in _ways(
            (height, width, channels), rows, width * parameters.most_streamed_strips >= columns, parameters
        )
    ]
    found += _packed([way for way in found if packing and way.tiling.tile != sizes])
    found += [Choice(Tiling((height, columns, depth))) for depth in depths for height in heights[:4]]
    return _as_arrays(sizes, found)


@lru_cache(maxsize=16)
def nonuniform_choices(sizes: tuple[int, ...], packing: bool, parameters: TilingParameters) -> Choices:
    """The single bands and strips that non-uniform tilings are put together from."""
    rows, columns, channels = sizes
    found = [
        way._replace(nonuniform_axis=ROWS, place=place)
        for height, place in product(
            _lengths(rows, (*parameters.nonuniform_counts, *parameters.row_counts[1:])), PLACES
        )
        for way in _ways((height, columns, channels), rows, True, parameters)
    ]
    found += [
        way._replace(nonuniform_axis=COLUMNS, place=place)
        for height, width, place in product(
            _lengths(rows, parameters.row_counts[:-2]), _lengths(columns, parameters.nonuniform_counts), PLACES
        )
        for way in _ways((height, width, channels), rows, True, parameters)
    ]
    return _as_arrays(sizes, found + _packed(found) if packing else found)


def _packed(ways: Sequence[Choice]) -> list[Choice]:
    return [way._replace(tiling=replace(way.tiling, packed=True)) for way in ways if way.tiling.halo != Halo.WINDOW]


def _lengths(size: int, counts: Sequence[float], granule: int = 1) -> list[int]:
    return sorted({min(math.ceil(size / (count * granule)) * granule, size) for count in counts}, reverse=True)


def _ways(tile: tuple[int, ...], rows: int, may_stream: bool, parameters: TilingParameters) -> Iterator[Choice]:
    yield Choice(Tiling(tile))
    if tile[ROWS] * parameters.most_cascaded_bands >= rows:
        yield Choice(Tiling(tile, cascaded=True))
    if may_stream and tile[ROWS] < rows:
        yield from (Choice(Tiling(tile, *way)) for way in product((Halo.WINDOW, Halo.EDGE), (False, True)))


def _as_arrays(sizes: tuple[int, ...], entries: Sequence[Choice]) -> Choices:
    whole, tile = np.array(sizes)[:, None], np.array([entry.tiling.tile for entry in entries]).T.copy()
    nonuniform = np.array([[entry.nonuniform_axis == axis for entry in entries] for axis in range(3)])
    halo, place = np.array([(entry.tiling.halo, entry.place) for entry in entries]).T
    counts = ceil_div(whole, tile)
    starts = np.where(nonuniform, (whole - tile) * place // 2, (counts - 1) // 2 * tile)
    # Near the top, the rows that a stream computes ahead do not run into the bottom edge.
    starts[ROWS] = np.where(halo, np.minimum(2, sizes[ROWS] - tile[ROWS]), starts[ROWS])
    return Choices(
        sizes,
        tuple(entries),
        tile,
        starts,
        np.where(nonuniform, 1, counts),
        np.where(nonuniform, 1, whole / (tile * counts)),
        counts.prod(axis=0) > 1,
        halo,
        np.array([entry.tiling.recompute_cheap_halos for entry in entries]),
        np.array([entry.tiling.cascaded for entry in entries]),
        np.array([entry.tiling.packed for entry in entries]),
    )
