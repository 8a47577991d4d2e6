"""The fast model: the memory and cycles of every segment that ends at one node, under every tiling at once.

It walks back from the last node and follows one typical tile. Each node adds two rows to a table of the bytes that are
live: one for while it runs, and one for between it and the next.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.graph.operators import NPU_ELEMENTWISE, NPU_UNARY
from npu_core.schedule.layout import stored_depth
from npu_core.schedule.slices import extents
from npu_core.schedule.tiling.access import SameSliding, Sliding
from npu_core.schedule.tiling.choices import Choices
from npu_core.schedule.tiling.costs import GraphCosts
from npu_core.schedule.tiling.emit import is_chained, is_cheap, is_wasteful
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.nodes import COLUMNS, ROWS, Node, Read, Region
from npu_core.schedule.tiling.pieces import UPSAMPLERS, WRITES_IN_PLACE
from npu_core.schedule.tiling.plan import Halo
from npu_core.schedule.tiling.timing import tile_timing

_REGROUPING = frozenset({"RESHAPE", "RESIZE_BILINEAR", "SOFTMAX"})
_WIDEST_BORDER = 4


@dataclass(frozen=True)
class Footprint:
    """The memory and cycles of a segment under each choice of tiling, without its whole inputs and output."""

    first: int
    peak_bytes: Array
    """With no room for weight buffers, then with room for them; so is `cycles`."""
    cycles: Array
    steps: Array
    gap_bytes: Array
    """The part of `peak_bytes` that is an allowance."""


def piece_bytes(tensor: Tensor, sizes: Sequence[Any], padded: Any) -> Any:
    rows, columns, channels = sizes
    depth = stored_depth(channels, padded)
    return rows * columns * (depth * (math.prod(tensor.shape[:-3]) * tensor.dtype.itemsize))


def reuses_input(flow: ExecutionOrder, costs: GraphCosts, position: int, source: Tensor) -> bool:
    """Whether a node writes its output over this input."""
    node = flow.nodes[position]
    if flow.readers[source] != [position] or source.nbytes != node.output.nbytes:
        return False
    alike = len({(tensor.shape, tensor.dtype, tensor in costs.unpadded) for tensor in (source, node.output)}) == 1
    return node.kind == "RESHAPE" or (node.kind in NPU_ELEMENTWISE and alike and costs.nodes[position].steps <= 1)


def footprints(flow: ExecutionOrder, costs: GraphCosts, last: int, choices: Choices) -> Iterator[Footprint]:
    """The footprints of ever longer segments that end at `last`, as far back as they can be tiled."""
    walk = _Walk(flow, costs, last, choices)
    for first in range(last, max(last - costs.parameters.longest_segment, -1), -1):
        node = flow.nodes[first]
        if first < last and (not node.accesses or flow.readers[node.output][-1] > last):
            return
        walk.prepend(first)
        yield walk.footprint(first)
        if not node.accesses:
            return


class _Walk:
    def __init__(self, flow: ExecutionOrder, costs: GraphCosts, last: int, choices: Choices) -> None:
        self.flow, self.costs, self.last = flow, costs, last
        node = flow.nodes[last]
        self.output_sizes, self.choices = choices.sizes, choices
        longest = costs.parameters.longest_segment
        self.origin = last - longest + 1
        self.tiles = choices.counts.prod(axis=0)
        self.tiled = choices.tiled
        self.live = np.zeros((2 * longest, len(choices.entries)))
        self.buffers, self.buffered, self.unbuffered = np.zeros((3, longest, len(choices.entries)))
        self.held, self.largest_window, self.steps, self.copy_cycles = np.zeros((4, len(choices.entries)))
        typical = tuple(zip(choices.starts, choices.starts + choices.tile, strict=True))
        self.wanted: dict[Tensor, Region] = {node.output: typical}
        self.sliced: dict[Tensor, Any] = defaultdict(bool)
        """For which choices something reads only part of a piece's columns or channels."""
        self.chain_ends: dict[int, int] = {}
        self.direct: dict[int, Any] = {last: True}
        """By node: for which choices it writes straight into something larger."""
        self.packed: dict[int, Any] = {}
        self.concatenations: dict[int, tuple[Array, int]] = {}

    def footprint(self, first: int) -> Footprint:
        row = first - self.origin
        live, buffers = self.live[2 * row :], self.buffers[row:]
        needs = live[::2] + buffers
        tight = np.maximum(live.max(axis=0), self.largest_window)
        roomy = np.maximum(needs.max(axis=0), tight)
        cramped = np.where(needs <= tight, self.buffered[row:], self.unbuffered[row:]).sum(axis=0)
        cycles = np.stack([cramped, self.buffered[row:].sum(axis=0)]) + self.copy_cycles
        gaps = self.costs.parameters.halo_gap_share * (tight + self.held) * (self.choices.halo > 0)
        return Footprint(first, np.stack([tight, roomy]) + (self.held + gaps), cycles, self.steps.copy(), gaps)

    def prepend(self, position: int) -> None:
        node, cost = self.flow.nodes[position], self.costs.nodes[position]
        if not node.accesses:
            self._live(position, position, cost.scratch_bytes)
            self._add_cycles(position, [1, 1, 1], False)
            return
        region, window = self._fresh(position)
        fits = node.fit(region)
        for read in node.reads:
            self._want(read, read.region(fits))
        sizes = [stop - start for (start, stop), _ in fits]
        share = math.prod(sizes) / math.prod(extents(node.output))
        linked = self._is_linked(position)
        self.chain_ends[position] = self.chain_ends[position + 1] if linked else position
        if linked:
            row = 2 * (position - self.origin)
            self.live[row : row + 2] = np.where(self.choices.cascaded, self.live[row + 2], 0)
        self._add_output(position, sizes, window, linked)
        scratch = cost.scratch_bytes * share
        if node.kind in UPSAMPLERS or (
            node.kind == "RESHAPE" and not reuses_input(self.flow, self.costs, position, node.sources[0])
        ):
            scratch = scratch + self._add_input_copy(node, node.reads[0].region(fits))
        self._live(position, position, scratch)
        self._add_cycles(position, sizes, linked)

    def _want(self, read: Read, needed: Region) -> None:
        known = self.wanted.get(read.source, needed)
        self.wanted[read.source] = needed if known is needed else _hull(known, needed)
        narrower = (known[COLUMNS][0] != needed[COLUMNS][0]) | (known[COLUMNS][1] != needed[COLUMNS][1])
        self.sliced[read.source] |= narrower | (read.sizes[1:] != extents(read.source)[1:])

    def _fresh(self, position: int) -> tuple[Region, Array]:
        """What a tile computes of the node's output, and how many rows its readers see where it keeps a halo."""
        output, choices = self.flow.nodes[position].output, self.choices
        region = self.wanted[output]
        start, stop = region[ROWS]
        pace = np.ceil(choices.pace[ROWS] * _advancing_rows(output, self.output_sizes[ROWS]) - 1e-9).astype(int)
        kept = (choices.halo > 0) & (stop - start > pace) & (position < self.last)
        if is_cheap(self.flow, position):
            kept &= ~choices.recompute_cheap_halos
        return ((np.where(kept, stop - pace, start), stop), *region[1:]), (stop - start) * kept

    def _is_linked(self, position: int) -> bool:
        return 0 <= position < self.last and is_chained(self.flow, position) and not self._is_regrouped(position)

    def _is_regrouped(self, position: int) -> bool:
        """Whether the node's writer and readers see different shapes, in a tile as in the whole."""
        node = self.flow.nodes[position]
        if node.output not in self.costs.unpadded:
            return False
        readers = [self.flow.nodes[at] for at in self.flow.readers[node.output] if at <= self.last]
        if any(n.kind in _REGROUPING for n in (node, *readers)):
            return True
        # Vela regroups a narrow elementwise operator only if it reads no slice, which in a tile it seldom does.
        narrow = [n for n in (node, *readers) if n.kind in NPU_ELEMENTWISE]
        return not narrow or all(len(n.sources) == 1 and n.sources[0] in self.flow.writers for n in narrow)

    def _is_padded(self, position: int, kept: Array, linked: bool) -> Any:
        output, choices = self.flow.nodes[position].output, self.choices
        packed = choices.packed & ~(choices.cascaded & linked) & is_wasteful(self.flow, position, self.last)
        self.steps += packed * self.tiles / 2  # a step that makes no tensor takes less of the allocator's time
        unpadded = np.where(self.tiled, self._is_regrouped(position) & ~kept, output in self.costs.unpadded)
        return ~(unpadded | packed | self.sliced[output]), packed

    def _add_output(self, position: int, sizes: Sequence[Array], window: Array, linked: bool) -> None:
        node, kept = self.flow.nodes[position], window > 0
        padded, self.packed[position] = self._is_padded(position, kept, linked)
        row_bytes = piece_bytes(node.output, (1, *sizes[1:]), padded)
        if position == self.last:
            self._add_result(node, row_bytes * sizes[ROWS])
            return
        self.direct[position] = kept
        if kept.any():
            self._add_halo(position, sizes, window, row_bytes)
        until, *others = self.flow.readers[node.output][::-1]
        if not others and until in self.concatenations and node.kind in WRITES_IN_PLACE:
            joined, since = self.concatenations[until]
            self.live[2 * (position - self.origin) : 2 * (since - self.origin)] += joined
            self.concatenations[until], self.direct[position] = (joined, position), True
        else:
            self._add_buffer(position, sizes[ROWS] * ~kept, row_bytes, linked)

    def _add_halo(self, position: int, sizes: Sequence[Array], window: Array, row_bytes: Array) -> None:
        node, kept = self.flow.nodes[position], window > 0
        windowed, edged = (kept & (self.choices.halo == halo) for halo in (Halo.WINDOW, Halo.EDGE))
        window_bytes, halo_rows = row_bytes * window, np.maximum(window - sizes[ROWS], 0)
        self.held += np.where(windowed, window_bytes, piece_bytes(node.output, (halo_rows, *sizes[1:]), False))
        np.maximum(self.largest_window, window_bytes * windowed, out=self.largest_window)
        self._live(position, self.flow.readers[node.output][-1], window_bytes * edged)
        self._add_copies(row_bytes * halo_rows * (1 + 2 * edged), windowed / 2 + 2 * edged)
        if node.kind not in WRITES_IN_PLACE:
            self._live(position, position, row_bytes * sizes[ROWS] * kept)
            self._add_copies(row_bytes * sizes[ROWS] * kept, kept)

    def _add_buffer(self, position: int, rows: Array, row_bytes: Array, linked: bool) -> None:
        """Count the memory of a piece that lives only within its tile."""
        flow, choices, node = self.flow, self.choices, self.flow.nodes[position]
        output, until, size = node.output, flow.readers[node.output][-1], rows * row_bytes
        reader = flow.nodes[until]
        if node.kind == "CONCATENATION":
            self.concatenations[position] = size, position
        fused = reader.kind in NPU_UNARY and reader.kind != "QUANTIZE" and node.kind in WRITES_IN_PLACE - NPU_UNARY
        reused = reuses_input(flow, self.costs, until, output)
        if linked:
            rolling = np.minimum(self._rolling_rows(until), rows) * row_bytes
            rolling *= not (reused and (fused or until < self.chain_ends[until]))
            self._live(position, self.chain_ends[position], rolling * choices.cascaded)
            size = size * ~choices.cascaded
        if reused and fused:
            self.direct[position] = self.direct[until] | self.direct[position]
            size = size * np.logical_not(self.direct[until])
        self._live(position, until, size)
        if reused:
            self.live[2 * (until - self.origin)] -= size * ~(
                self.direct[until] | self.packed[position] | self.packed[until]
            )
        if self.chain_ends[until] > until:
            self.live[2 * (until - self.origin) + 1 : 2 * (self.chain_ends[until] - self.origin) + 1] += (
                size * choices.cascaded
            )

    def _add_result(self, node: Node, size: Array) -> None:
        choices, splits = self.choices, self.choices.counts > 1
        cropped = any(isinstance(access, SameSliding) and access.reach > access.stride for access in node.accesses)
        copied = (
            self.tiled & (cropped or node.kind not in WRITES_IN_PLACE) | choices.packed | (choices.halo == Halo.EDGE)
        )
        self.direct[self.last] = ~copied
        self._live(self.last, self.last, size * copied)
        if node.kind == "CONCATENATION":
            self.concatenations[self.last] = size * copied, self.last
        self._add_copies(size * copied, copied)
        # A grid is joined in two stages, as Vela cannot write through one concatenation into another.
        nested = splits.sum(axis=0) > 1
        strip = piece_bytes(node.output, (self.output_sizes[ROWS], *choices.tile[1:]), True) * nested
        self.held += strip
        self._add_copies(strip / choices.counts[ROWS], nested / choices.counts[ROWS])

    def _add_input_copy(self, node: Node, region: Region) -> Array:
        source = node.sources[0]
        size: Array = piece_bytes(source, [stop - start for start, stop in region], True) * self.tiled
        self._add_copies(size, self.tiled)
        return size

    def _rolling_rows(self, reader: int) -> int:
        """The rows of a cascade's buffer: twice what the reader needs for one stripe of the node after it."""
        nodes = self.flow.nodes
        rows, after = nodes[reader].accesses[ROWS], nodes[min(reader + 1, len(nodes) - 1)].accesses[:1]
        stripe = after[0].stride if after and isinstance(after[0], Sliding) and reader < self.last else 1
        return 2 * ((stripe - 1) * rows.stride + rows.reach if isinstance(rows, Sliding) else stripe)

    def _add_cycles(self, position: int, sizes: Sequence[Any], linked: bool) -> None:
        node, cost, row = self.flow.nodes[position], self.costs.nodes[position], position - self.origin
        cascaded = self.choices.cascaded
        in_chain = cascaded & (linked or self._is_linked(position - 1))
        buffered, unbuffered, self.buffers[row] = tile_timing(node, cost, self.costs, self.choices, sizes, in_chain)
        self.buffered[row], self.unbuffered[row] = buffered * self.tiles, unbuffered * self.tiles
        self.steps += cost.steps * self.tiles
        if linked:
            end = self.chain_ends[position] - self.origin + 1
            self.buffers[row:end] = np.where(cascaded, self.buffers[row] + self.buffers[row + 1], self.buffers[row:end])

    def _add_copies(self, size: Any, count: Any) -> None:
        self.copy_cycles += (size * self.costs.cycles_per_copied_byte) * self.tiles
        self.steps += count * self.tiles

    def _live(self, first: int, last: int, size: Any) -> None:
        self.live[2 * (first - self.origin) : 2 * (last - self.origin) + 1] += size


def _advancing_rows(tensor: Tensor, output_rows: int) -> int:
    """The tensor's rows, less those of a border: its tiles advance by whole strides of the output's."""
    rows = extents(tensor)[ROWS]
    border = rows % output_rows
    return rows - border if rows > output_rows and border <= min(_WIDEST_BORDER, output_rows // 4) else rows


def _hull(one: Region, other: Region) -> Region:
    return tuple((np.minimum(a[0], b[0]), np.maximum(a[1], b[1])) for a, b in zip(one, other, strict=True))
