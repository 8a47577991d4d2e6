"""The vocabulary of tilings. A plan is only a description; `emit` applies it."""

from dataclasses import dataclass
from enum import IntEnum

from npu_core.graph import Tensor


class Halo(IntEnum):
    """What becomes of the rows that two neighbouring tiles both need."""

    RECOMPUTE = 0
    WINDOW = 1
    """Each tensor holds the rows that its readers last needed, and copies the shared ones into the next window."""
    EDGE = 2
    """Each tensor holds only the shared rows. It takes twice the copying, and less memory where tiles are tall."""


@dataclass(frozen=True)
class Tiling:
    """How a segment's output is cut into tiles, and how those are run."""

    tile: tuple[int, ...]
    """The rows, columns and channels of the segment's output that one tile computes."""
    halo: Halo = Halo.RECOMPUTE
    recompute_cheap_halos: bool = False
    """Recompute the halos of tensors that are cheap to make from a smaller one, and keep only the rest."""
    cascaded: bool = False
    """Count on Vela to cascade the chains inside each tile, and put nothing in its way."""
    packed: bool = False
    """Hold inner tensors without padding their channels to 16, where that saves much."""


@dataclass(frozen=True)
class Segment:
    """Nodes `first` to `last` of a flow. Only the last one's output is read from outside."""

    first: int
    last: int
    tilings: tuple[Tiling, ...]
    """None leaves it to Vela, and one covers the whole output. Several are non-uniform: each covers one tile's length
    of `axis`, and the output is joined at the end, so early tiles have the room that later results will take."""
    axis: int = 0

    @property
    def positions(self) -> range:
        return range(self.first, self.last + 1)


@dataclass(frozen=True)
class Plan:
    """The tiled segments of a graph."""

    segments: tuple[Segment, ...]
    packed: frozenset[Tensor] = frozenset()
    """Whole tensors to hold without padding their channels to 16."""
