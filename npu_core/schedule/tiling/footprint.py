"""The fast model: the memory and cycles of every segment that ends at one node, under every tiling at once.

It walks back from the last node and follows one typical tile. Each node adds two rows to a table of the bytes that are
live: one for while it runs, and one for just after, when halos are copied.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.schedule.tiling.access import SameWindow, Window
from npu_core.schedule.tiling.choices import BRICK_CHANNELS, Choices
from npu_core.schedule.tiling.costs import Costs
from npu_core.schedule.tiling.emit import is_cheap
from npu_core.schedule.tiling.flow import Flow
from npu_core.schedule.tiling.nodes import (
    CHANNELS,
    COLUMNS,
    CONVOLUTIONS,
    ELEMENTWISE,
    ROWS,
    UNARY,
    Node,
    Region,
    extents,
)
from npu_core.schedule.tiling.pieces import UPSAMPLERS, WRITES_IN_PLACE
from npu_core.schedule.tiling.plan import Halo

LONGEST_SEGMENT = 48
_START_CYCLES = 150  # to fill and drain the pipeline for one more operation


@dataclass(frozen=True)
class Footprint:
    """Of nodes `first` to the last, by choice of tiling. The segment's whole inputs and output are not counted."""

    first: int
    peak_bytes: Array
    """With no room for weight buffers, then with room for them; so is `cycles`."""
    cycles: Array
    steps: Array


def stored_bytes(tensor: Tensor, sizes: Sequence[Any], padded: bool) -> Any:
    rows, columns, channels = sizes
    depth = -(-channels // BRICK_CHANNELS) * BRICK_CHANNELS if padded else channels
    return rows * columns * (depth * (math.prod(tensor.shape[:-3]) * tensor.dtype.itemsize))


def reuses_input(flow: Flow, costs: Costs, position: int, source: Tensor) -> bool:
    """Whether a node writes its output over this input."""
    node = flow.nodes[position]
    if flow.readers[source] != [position] or source.nbytes != node.output.nbytes:
        return False
    alike = len({(tensor.shape, tensor.dtype, tensor in costs.unpadded) for tensor in (source, node.output)}) == 1
    return node.kind == "RESHAPE" or (node.kind in ELEMENTWISE and alike and costs.nodes[position].steps <= 1)


def footprints(flow: Flow, costs: Costs, last: int, choices: Choices) -> Iterator[Footprint]:
    """For ever longer segments, as far back as they can be tiled."""
    walk = _Walk(flow, costs, last, choices)
    for first in range(last, max(last - LONGEST_SEGMENT, -1), -1):
        node = flow.nodes[first]
        if first < last and (not node.accesses or flow.readers[node.output][-1] > last):
            return
        walk.prepend(first)
        yield walk.footprint(first)
        if not node.accesses:
            return


class _Walk:
    def __init__(self, flow: Flow, costs: Costs, last: int, choices: Choices) -> None:
        self.flow, self.costs, self.last = flow, costs, last
        node = flow.nodes[last]
        self.output_sizes, self.choices = choices.sizes, choices
        self.origin = last - LONGEST_SEGMENT + 1
        self.tiles = choices.counts.prod(axis=0)
        self.tiled = choices.tiled
        self.pace = choices.tile / np.array(self.output_sizes)[:, None]
        self.live = np.zeros((2 * LONGEST_SEGMENT, len(choices.entries)))
        self.buffers, self.buffered, self.unbuffered = np.zeros((3, LONGEST_SEGMENT, len(choices.entries)))
        self.held, self.largest_window, self.steps, self.copy_cycles = np.zeros((4, len(choices.entries)))
        typical = tuple(zip(choices.starts, choices.starts + choices.tile, strict=True))
        self.wanted: dict[Tensor, Region] = {node.output: typical}
        self.chain_ends: dict[int, int] = {}
        self.direct: dict[int, Any] = {last: True}
        """By node: for which choices it writes straight into something larger."""
        self.concatenations: dict[int, tuple[Array, int]] = {}

    def footprint(self, first: int) -> Footprint:
        row = first - self.origin
        live, buffers = self.live[2 * row :], self.buffers[row:]
        needs = live[::2] + buffers
        tight = np.maximum(live.max(axis=0), self.largest_window)
        roomy = np.maximum(needs.max(axis=0), tight)
        cramped = np.where(needs <= tight, self.buffered[row:], self.unbuffered[row:]).sum(axis=0)
        cycles = np.stack([cramped, self.buffered[row:].sum(axis=0)]) + self.copy_cycles
        return Footprint(first, np.stack([tight, roomy]) + self.held, cycles, self.steps.copy())

    def prepend(self, position: int) -> None:
        node, cost = self.flow.nodes[position], self.costs.nodes[position]
        if not node.accesses:
            self._live(position, position, cost.scratch_bytes)
            return self._add_cycles(position, 1.0, [1, 1, 1], False)
        region, window = self._fresh(position)
        fits = node.fit(region)
        for read in node.reads:
            needed, known = read.region(fits), self.wanted.get(read.source)
            self.wanted[read.source] = needed if known is None else _hull(known, needed)
        sizes = [stop - start for (start, stop), _ in fits]
        share = math.prod(sizes) / math.prod(extents(node.output))
        linked = self._is_linked(position)
        self.chain_ends[position] = self.chain_ends[position + 1] if linked else position
        if linked:
            row = 2 * (position - self.origin)
            self.live[row : row + 2] = np.where(self.choices.cascaded, self.live[row + 2], 0)
        self._add_output(position, sizes, window, linked)
        scratch = cost.scratch_bytes * share
        if node.kind in UPSAMPLERS or node.kind == "RESHAPE":
            scratch = scratch + self._add_input_copy(node, node.reads[0].region(fits))
        self._live(position, position, scratch)
        self._add_cycles(position, share, sizes, linked)

    def _fresh(self, position: int) -> tuple[Region, Array]:
        """What a tile computes of the node's output, and how many rows its readers see where it keeps a halo."""
        output, choices = self.flow.nodes[position].output, self.choices
        region = self.wanted[output]
        start, stop = region[ROWS]
        pace = np.ceil(self.pace[ROWS] * extents(output)[ROWS] - 1e-9).astype(int)
        kept = (choices.halo > 0) & (stop - start > pace) & (position < self.last)
        if is_cheap(self.flow, position):
            kept &= ~choices.thrifty
        return ((np.where(kept, stop - pace, start), stop), *region[1:]), (stop - start) * kept

    def _is_linked(self, position: int) -> bool:
        """Whether Vela can cascade this node into the next."""
        node = self.flow.nodes[position]
        if position == self.last or self.flow.readers[node.output] != [position + 1]:
            return False
        following = self.flow.nodes[position + 1]
        if not all(n.accesses and n.kind in WRITES_IN_PLACE and n.kind != "PRELU" for n in (node, following)):
            return False
        primary = next(read for read in following.reads if not read.source.is_constant)
        unsliced = primary.source is node.output and primary.sizes == extents(node.output)
        return unsliced and self._is_padded(node) and extents(following.output)[ROWS] > 1

    def _is_padded(self, node: Node) -> bool:
        """Vela regroups a narrow elementwise operator to avoid padding, but not once it reads a slice of the input."""
        reads_input = node.kind in ELEMENTWISE and not any(source in self.flow.writers for source in node.sources)
        return reads_input or node.output not in self.costs.unpadded

    def _add_output(self, position: int, sizes: Sequence[Array], window: Array, linked: bool) -> None:
        flow, choices, node = self.flow, self.choices, self.flow.nodes[position]
        output = node.output
        row_bytes = stored_bytes(output, (1, *sizes[1:]), self._is_padded(node))
        size = row_bytes * sizes[ROWS]
        if position == self.last:
            return self._add_result(node, size)
        until = flow.readers[output][-1]
        reader, kept = flow.nodes[until], window > 0
        windowed, edged = kept & (choices.halo == Halo.WINDOW), kept & (choices.halo == Halo.EDGE)
        self.direct[position] = windowed
        if kept.any():
            window_bytes, edge_bytes = row_bytes * window, row_bytes * np.maximum(window - sizes[ROWS], 0)
            self.held += np.where(windowed, window_bytes, edge_bytes)
            np.maximum(self.largest_window, window_bytes * windowed, out=self.largest_window)
            self._live(position, position, size * edged)
            self.live[2 * (position - self.origin) + 1] += (size + edge_bytes + window_bytes) * edged
            self._live(position + 1, until, window_bytes * edged)
            self._add_copies(edge_bytes * windowed + (size + 3 * edge_bytes) * edged, windowed + 4 * edged)
            size = size * ~kept
        if flow.readers[output] == [until] and until in self.concatenations and node.kind in WRITES_IN_PLACE:
            joined, since = self.concatenations[until]
            self.live[2 * (position - self.origin) : 2 * (since - self.origin)] += joined
            self.concatenations[until] = joined, position
            self.direct[position] = True
            return None
        if node.kind == "CONCATENATION":
            self.concatenations[position] = size, position
        fused = reader.kind in UNARY and reader.kind != "QUANTIZE" and node.kind in WRITES_IN_PLACE - UNARY
        reused = reuses_input(flow, self.costs, until, output)
        if linked:
            rolling = np.minimum(self._rolling_rows(until), sizes[ROWS]) * row_bytes
            rolling *= not (reused and (fused or until < self.chain_ends[until]))
            self._live(position, self.chain_ends[position], rolling * choices.cascaded)
            size = size * ~choices.cascaded
        if reused and fused:
            self.direct[position] = self.direct[until] | windowed
            size = size * np.logical_not(self.direct[until])
        self._live(position, until, size)
        if reused:
            self.live[2 * (until - self.origin)] -= size * np.logical_not(self.direct[until])
        if self.chain_ends[until] > until:
            self.live[2 * (until - self.origin) + 1 : 2 * (self.chain_ends[until] - self.origin) + 1] += (
                size * choices.cascaded
            )
        return None

    def _add_result(self, node: Node, size: Array) -> None:
        choices, splits = self.choices, self.choices.counts > 1
        cropped = any(isinstance(access, SameWindow) and access.reach > access.stride for access in node.accesses)
        copied = self.tiled & (cropped or node.kind not in WRITES_IN_PLACE)
        self.direct[self.last] = ~copied
        self._live(self.last, self.last, size * copied)
        if node.kind == "CONCATENATION":
            self.concatenations[self.last] = size * copied, self.last
        self._add_copies(size * copied, copied)
        # A grid is joined in two stages, as Vela cannot write through one concatenation into another.
        nested = splits.sum(axis=0) > 1
        strip = stored_bytes(node.output, (self.output_sizes[ROWS], *choices.tile[1:]), True) * nested
        self.held += strip
        self._add_copies(strip / choices.counts[ROWS], nested / choices.counts[ROWS])

    def _add_input_copy(self, node: Node, region: Region) -> Array:
        source = node.sources[0]
        size: Array = stored_bytes(source, [stop - start for start, stop in region], True) * self.tiled
        self._add_copies(size, self.tiled)
        return size * (node.kind != "RESHAPE")

    def _rolling_rows(self, reader: int) -> int:
        """Vela's buffer holds twice the rows that the reader needs for one stripe of the node after it."""
        nodes = self.flow.nodes
        rows, after = nodes[reader].accesses[ROWS], nodes[min(reader + 1, len(nodes) - 1)].accesses[:1]
        stripe = after[0].stride if after and isinstance(after[0], Window) and reader < self.last else 1
        return 2 * ((stripe - 1) * rows.stride + rows.reach if isinstance(rows, Window) else stripe)

    def _add_cycles(self, position: int, share: Any, sizes: Sequence[Any], linked: bool) -> None:
        node, cost, row = self.flow.nodes[position], self.costs.nodes[position], position - self.origin
        cascaded, repeats, whole = self.choices.cascaded, self.tiles, extents(node.output) if node.accesses else sizes
        in_chain = cascaded & (linked or (position > 0 and self._is_linked(position - 1)))
        work, depth = cost.cycles * share, sizes[CHANNELS] / whole[CHANNELS]
        for axis in (ROWS, COLUMNS) if node.kind in CONVOLUTIONS else ():
            work = work * (_in_pairs(sizes[axis]) / _in_pairs(whole[axis]))
        for axis in (ROWS, COLUMNS, CHANNELS):
            work = work * np.where(sizes[axis] < whole[axis], self.choices.fill[axis], 1)
        work = np.maximum(work, cost.pass_cycles * depth * np.where(in_chain, np.ceil(sizes[ROWS] / 2), 1))
        work = np.maximum(work, cost.cycles * self.pace.prod(axis=0) * self.choices.fill.prod(axis=0))
        work = work + _START_CYCLES * cost.steps * self.tiled
        self.steps += cost.steps * repeats
        weights = cost.weight_bytes * depth * (self.costs.cycles_per_weight_byte > 0)
        fetch = weights * self.costs.cycles_per_weight_byte
        blocks = np.ceil(sizes[ROWS] * sizes[COLUMNS] / self.costs.block_pixels)
        unbuffered = np.maximum(work, fetch * np.where(in_chain, sizes[ROWS], blocks))
        buffer = weights * np.where(in_chain, 1, np.minimum(BRICK_CHANNELS / sizes[CHANNELS], 1))
        buffered = np.maximum(work + buffer * self.costs.cycles_per_weight_byte / 2, fetch)
        self.unbuffered[row], self.buffered[row] = unbuffered * repeats, np.minimum(buffered, unbuffered) * repeats
        self.buffers[row] = buffer * (buffered < unbuffered)
        if linked:
            end = self.chain_ends[position] - self.origin + 1
            self.buffers[row:end] = np.where(cascaded, self.buffers[row] + self.buffers[row + 1], self.buffers[row:end])

    def _add_copies(self, size: Any, count: Any) -> None:
        self.copy_cycles += (size * self.costs.cycles_per_copied_byte + count * _START_CYCLES) * self.tiles
        self.steps += count * self.tiles

    def _live(self, first: int, last: int, size: Any) -> None:
        self.live[2 * (first - self.origin) : 2 * (last - self.origin) + 1] += size


def _in_pairs(size: Any) -> Any:
    """The MAC array computes 2 × 2 pixels at a time, so an odd length costs this much more."""
    return (size + size % 2) / size


def _hull(one: Region, other: Region) -> Region:
    return tuple((np.minimum(a[0], b[0]), np.maximum(a[1], b[1])) for a, b in zip(one, other, strict=True))
