"""Applies a plan: replaces each segment's operators by those of its tiles.

Vela ignores the order of a file's operators and computes each tensor when it is first needed. Every ordering here is
therefore expressed through data: a tile runs when its place in the joined output comes up.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from npu_core.graph import Model, Operator, Tensor
from npu_core.schedule.tiling.access import Fit, Span, Upsample, Window
from npu_core.schedule.tiling.flow import Flow
from npu_core.schedule.tiling.nodes import CHANNELS, COLUMNS, ROWS, UNARY, Node, Region, extents
from npu_core.schedule.tiling.pieces import Piece, Workshop, with_span
from npu_core.schedule.tiling.plan import Halo, Plan, Segment, Tiling


def apply_plan(model: Model, flow: Flow, plan: Plan) -> Model:
    """A model that shares its untouched tensors and operators with `model`, whose main graph is the flow's."""
    shop, unpacked = Workshop(), set(plan.packed)
    replacements: dict[Operator, list[Operator]] = {}
    for segment in plan.segments:
        last, made = flow.nodes[segment.last], len(shop.operators)
        if segment.tilings:
            _tile_segment(shop, flow, segment, unpacked)
            shop.operators[-1].outputs = [last.output]
            replacements[last.operator] = shop.operators[made:]
    operators = [new for old in flow.graph.operators for new in replacements.get(old, [old])]
    graph = replace(flow.graph, operators=operators)
    graph.remove_dead_operators()
    return replace(model, subgraphs=[graph, *model.subgraphs[1:]])


def is_cheap(flow: Flow, position: int) -> bool:
    """Whether a thrifty tiling recomputes this node's halo: it only widens a smaller tensor or the graph's input."""
    node = flow.nodes[position]
    while node.kind in UNARY and node.sources[0] in flow.writers and len(flow.readers[node.sources[0]]) == 1:
        node = flow.nodes[flow.writers[node.sources[0]]]
    if len(node.sources) != 1 or not node.accesses:
        return False
    source, rows = node.sources[0], node.accesses[ROWS]
    if source not in flow.writers:
        return True
    pointwise = isinstance(rows, Upsample) or (isinstance(rows, Window) and rows.reach == 1)
    return pointwise and source.size < node.output.size


def _spans(size: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def _tile_segment(shop: Workshop, flow: Flow, segment: Segment, unpacked: set[Tensor]) -> None:
    positions, tilings = segment.positions, segment.tilings
    nodes = [flow.nodes[position] for position in positions]
    sizes = extents(nodes[-1].output)

    def strip(tiling: Tiling, bands: Sequence[Span], columns: Span, channels: Span) -> list[Piece]:
        inner = positions[:-1] if tiling.halo else ()
        kept = {flow.nodes[at].output for at in inner if not (tiling.thrifty and is_cheap(flow, at))}
        return _Strip(shop, nodes, kept, tiling, unpacked).build([(band, columns, channels) for band in bands])

    rows, columns, channels = map(_spans, sizes, tilings[0].tile)
    if len(tilings) == 1:
        groups = [
            shop.join([shop.join(strip(tilings[0], rows, across, group), ROWS) for across in columns], COLUMNS)
            for group in channels
        ]
        shop.join(groups, CHANNELS)
        return
    stops = [min(stop, sizes[segment.axis]) for stop in accumulate(tiling.tile[segment.axis] for tiling in tilings)]
    stretches = list(pairwise([0, *stops]))
    if segment.axis == ROWS:
        parts = strip(tilings[0], stretches, columns[0], channels[0])
    else:
        parts = [
            shop.join(strip(tiling, _spans(sizes[ROWS], tiling.tile[ROWS]), stretch, channels[0]), ROWS)
            for tiling, stretch in zip(tilings, stretches, strict=True)
        ]
    shop.join_at_the_end(parts, segment.axis)


@dataclass(frozen=True)
class _Step:
    """What one tile reads of each tensor, and computes of each."""

    wanted: dict[Tensor, Region]
    fresh: dict[Tensor, Region]
    fits: dict[Node, list[Fit]]


class _Strip:
    """A column of tiles, from top to bottom."""

    def __init__(
        self, shop: Workshop, nodes: Sequence[Node], kept: Collection[Tensor], tiling: Tiling, unpacked: set[Tensor]
    ) -> None:
        self.shop, self.nodes, self.kept, self.tiling, self.unpacked = shop, nodes, kept, tiling, unpacked
        self.output = nodes[-1].output
        self.held: dict[Tensor, list[Piece]] = {}
        self.reach: dict[Tensor, Region] = {}
        """What the first tile would need of each tensor, were nothing kept."""

    def build(self, tiles: Sequence[Region]) -> list[Piece]:
        done: dict[Tensor, int] = {}
        steps = [self._trace(ahead, done) for ahead in self._lead_in(tiles[0])]
        steps += [self._trace({self.output: tile}, done) for tile in tiles]
        still_needed: list[dict[Tensor, int]] = [{}]
        for step in steps[:0:-1]:
            later = still_needed[-1]
            starts = {tensor: region[ROWS][0] for tensor, region in step.wanted.items()}
            still_needed.append(later | {t: min(start, later.get(t, start)) for t, start in starts.items()})
        results = [self._run(step, later) for step, later in zip(steps, still_needed[::-1], strict=True)]
        return [self.shop.cut(r[self.output], tile) for r, tile in zip(results[-len(tiles) :], tiles, strict=True)]

    def _lead_in(self, first: Region) -> list[dict[Tensor, Region]]:
        """Steps that fill the early layers at the usual pace, or the first tile would be taller than all the others."""
        reach = self._trace({self.output: first}, {}).wanted
        pace = {t: -(-self.tiling.tile[ROWS] * extents(t)[ROWS] // extents(self.output)[ROWS]) for t in self.kept}
        steps: list[dict[Tensor, Region]] = []
        while True:
            stops = {t: reach[t][ROWS][1] - (len(steps) + 1) * pace[t] for t in self.kept}
            ahead = {t: with_span(reach[t], ROWS, s - 1, s) for t, s in stops.items() if s > reach[t][ROWS][0]}
            if not ahead:
                self.reach = reach
                return steps[::-1]
            steps.append(ahead)

    def _trace(self, demands: Mapping[Tensor, Region], done: dict[Tensor, int]) -> _Step:
        step = _Step({t: region for t, region in demands.items() if t is self.output}, {}, {})
        for node in reversed(self.nodes):
            tensor = node.output
            asked = [regions[tensor] for regions in (step.wanted, demands) if tensor in regions]
            if not asked:
                continue
            region = _hull(asked[0], asked[-1])
            if tensor in self.kept and self.reach:
                start, stop = done.get(tensor, self.reach[tensor][ROWS][0]), region[ROWS][1]
                if start >= stop:
                    continue
                region, done[tensor] = with_span(self.reach[tensor], ROWS, start, stop), stop
            fits = [Fit(*((int(start), int(stop)) for start, stop in fit)) for fit in node.fit(region)]
            step.fresh[tensor], step.fits[node] = region, fits
            for read in node.reads:
                needed = read.region(fits)
                step.wanted[read.source] = _hull(step.wanted.get(read.source, needed), needed)
        return step

    def _run(self, step: _Step, later: Mapping[Tensor, int]) -> dict[Tensor, Piece]:
        ready: dict[Tensor, Piece] = {}
        for node in self.nodes:
            tensor, fresh = node.output, None
            if node in step.fits:
                fits = step.fits[node]
                reads = [self._read(ready, read.source, read.region(fits)) for read in node.reads]
                fresh = ready[tensor] = self.shop.compute(node, fits, reads)
            if tensor in self.kept:
                fresh = fresh and self.shop.cut(fresh, step.fresh[tensor])
                keep = self._keep_window if self.tiling.halo == Halo.WINDOW else self._keep_edge
                window = keep(tensor, fresh, step.wanted.get(tensor), later.get(tensor))
                if window:
                    ready[tensor] = window
        return ready

    def _read(self, ready: Mapping[Tensor, Piece], source: Tensor, region: Region) -> Piece:
        if source in ready:
            return self.shop.cut(ready[source], region)
        whole, (left, right) = Piece.whole(source), region[COLUMNS]
        if source in self.unpacked and right - left > 1:
            self.unpacked.remove(source)
            if right - left == extents(source)[COLUMNS]:
                # Vela stores a tensor without padding as soon as anything reads only some of its columns.
                halves = (with_span(region, COLUMNS, *span) for span in _spans(right, -(-right // 2)))
                return self.shop.join([self.shop.cut(whole, half) for half in halves], COLUMNS)
        return self.shop.cut(whole, region)

    def _rows(self, pieces: Sequence[Piece], start: int, stop: int) -> list[Piece]:
        spans = ((p, max(p.region[ROWS][0], start), min(p.region[ROWS][1], stop)) for p in pieces)
        return [self.shop.cut(p, with_span(p.region, ROWS, low, high)) for p, low, high in spans if low < high]

    def _keep_window(
        self, tensor: Tensor, fresh: Piece | None, wanted: Region | None, later: int | None
    ) -> Piece | None:
        held = self.held.get(tensor, [])
        if fresh:
            start, stop = fresh.region[ROWS]
            first = min(wanted[ROWS][0] if wanted else start, start if later is None else later)
            carried = [self.shop.copy(part) for part in self._rows(held, first, start)]
            held = self.held[tensor] = [self.shop.join([*carried, fresh], ROWS)]
        return held[0] if held else None

    def _keep_edge(self, tensor: Tensor, fresh: Piece | None, wanted: Region | None, later: int | None) -> Piece | None:
        held = self.held.get(tensor, [])
        new, edge = [fresh] if fresh else [], None
        if fresh and wanted and later is not None and fresh.region[ROWS][0] < later < fresh.region[ROWS][1]:
            # The window is built from the edge, as that makes Vela copy the edge out now and free the rest.
            edge = self.shop.copy(self._rows(new, later, fresh.region[ROWS][1])[0])
            new = [*self._rows(new, 0, later), edge]
        self.held[tensor] = [edge] if edge else [p for p in held + new if p.region[ROWS][1] > (later or 0)]
        if wanted is None:
            return None
        old, new = self._rows(held, *wanted[ROWS]), self._rows(new, *wanted[ROWS])
        if not edge and later is not None and fresh and later < fresh.region[ROWS][1] and old:
            new = [self.shop.copy(part) for part in new]
        return self.shop.join([*old, *new[:-1], *(map(self.shop.copy, new[-1:]) if edge else new[-1:])], ROWS, len(old))


def _hull(one: Region, other: Region) -> Region:
    return tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(one, other, strict=True))
