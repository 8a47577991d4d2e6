"""Applies a plan: replaces each segment's operators by those of its tiles.

Vela ignores the order of a file's operators and computes each tensor when it is first needed. Every ordering here is
therefore expressed through data: a tile runs when its place in the joined output comes up.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from npu_core.graph import Model, Operator, Tensor
from npu_core.graph.operators import NPU_UNARY
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rewriter.shared_weights import separate_shared_weights
from npu_core.schedule.slices import extents
from npu_core.schedule.tiling.access import Fit, Sliding, Span, Upsample
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.nodes import CHANNELS, COLUMNS, ROWS, Node, Region
from npu_core.schedule.tiling.pieces import WRITES_IN_PLACE, Piece, TileEmitter, with_span
from npu_core.schedule.tiling.plan import Halo, Plan, Segment, Tiling
from npu_core.support.integers import ceil_div

_FUSED_READERS = NPU_UNARY | {"CONCATENATION", "RESHAPE"}


def apply_plan(model: Model, flow: ExecutionOrder, plan: Plan) -> Model:
    """The tiled model. It shares its untouched tensors and operators with `model`, the source of `flow`."""
    emitter, unpacked = TileEmitter(), set(plan.packed)
    replacements: dict[Operator, list[Operator]] = {}
    for segment in plan.segments:
        last, made = flow.nodes[segment.last], len(emitter.operators)
        if segment.tilings:
            _tile_segment(emitter, flow, segment, unpacked)
            emitter.operators[-1].outputs = [last.output]
            replacements[last.operator] = emitter.operators[made:]
    operators = [new for old in flow.graph.operators for new in replacements.get(old, [old])]
    graph = replace(flow.graph, operators=operators)
    graph.remove_dead_operators()
    if any(
        s.tilings and s.tilings[0].tile[CHANNELS] < extents(flow.nodes[s.last].output)[CHANNELS] for s in plan.segments
    ):
        separate_shared_weights(graph, set(flow.graph.operators))  # groups of filters may be equal where layers are not
    return replace(model, subgraphs=[graph, *model.subgraphs[1:]])


def is_cheap(flow: ExecutionOrder, position: int) -> bool:
    """Whether this node's halo is cheap to recompute: it only widens a smaller tensor or the graph's input."""
    node = flow.nodes[position]
    while node.kind in NPU_UNARY and node.sources[0] in flow.writers and len(flow.readers[node.sources[0]]) == 1:
        node = flow.nodes[flow.writers[node.sources[0]]]
    if len(node.sources) != 1 or not node.accesses:
        return False
    source, rows = node.sources[0], node.accesses[ROWS]
    if source not in flow.writers:
        return True
    pointwise = isinstance(rows, Upsample) or (isinstance(rows, Sliding) and rows.reach == 1)
    return pointwise and source.size < node.output.size


def is_chained(flow: ExecutionOrder, position: int) -> bool:
    """Whether Vela can cascade this node into the next, given a padded tensor between them."""
    node = flow.nodes[position]
    if flow.readers.get(node.output) != [position + 1] or position + 1 == len(flow.nodes):
        return False
    following = flow.nodes[position + 1]
    if not (_can_cascade(flow, node) and _can_cascade(flow, following)):
        return False
    primary = next(read for read in following.reads if not read.source.is_constant)
    unsliced = primary.source is node.output and primary.sizes == extents(node.output)
    return unsliced and extents(following.output)[ROWS] > 1


def _can_cascade(flow: ExecutionOrder, node: Node) -> bool:
    """An activation is in a cascade only as part of the operator before it, and a QUANTIZE never is."""
    if not node.accesses or node.kind not in WRITES_IN_PLACE - {"PRELU", "QUANTIZE"}:
        return False
    if node.kind not in NPU_UNARY:
        return True
    writer = flow.writers.get(node.sources[0])
    is_fused = writer is not None and flow.nodes[writer].kind in WRITES_IN_PLACE - {"QUANTIZE"}
    return is_fused and len(flow.readers[node.sources[0]]) == 1


def is_wasteful(flow: ExecutionOrder, position: int, last: int) -> bool:
    """Whether a packed tiling holds this node's output unpadded: that saves much, and its readers lose no fusion."""
    output = flow.nodes[position].output
    channels, readers = extents(output)[CHANNELS], (flow.nodes[at] for at in flow.readers[output] if at <= last)
    if position == last or output.dtype != flow.nodes[last].output.dtype or -channels % BRICK_DEPTH < channels / 6:
        return False
    return flow.nodes[position].kind != "STRIDED_SLICE" and not any(r.kind in _FUSED_READERS for r in readers)


def _spans(size: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def _tile_segment(emitter: TileEmitter, flow: ExecutionOrder, segment: Segment, unpacked: set[Tensor]) -> None:
    positions, tilings = segment.positions, segment.tilings
    nodes = [flow.nodes[position] for position in positions]
    sizes = extents(nodes[-1].output)

    def strip(tiling: Tiling, bands: Sequence[Span], columns: Span, channels: Span) -> list[Piece]:
        inner = positions[:-1] if tiling.halo else ()
        kept = {flow.nodes[at].output for at in inner if not (tiling.recompute_cheap_halos and is_cheap(flow, at))}
        wasteful = [at for at in positions if tiling.packed and is_wasteful(flow, at, segment.last)]
        to_pack = {flow.nodes[at].output for at in wasteful if not (tiling.cascaded and is_chained(flow, at))}
        return _Strip(emitter, nodes, tiling, kept, to_pack, unpacked).build(
            [(band, columns, channels) for band in bands]
        )

    rows, columns, channels = map(_spans, sizes, tilings[0].tile)
    if len(tilings) == 1:
        groups = [
            emitter.join([emitter.join(strip(tilings[0], rows, across, group), ROWS) for across in columns], COLUMNS)
            for group in channels
        ]
        emitter.join(groups, CHANNELS)
        return
    stops = [min(stop, sizes[segment.axis]) for stop in accumulate(tiling.tile[segment.axis] for tiling in tilings)]
    stretches = list(pairwise([0, *stops]))
    if segment.axis == ROWS:
        parts = strip(tilings[0], stretches, columns[0], channels[0])
    else:
        parts = [
            emitter.join(strip(tiling, _spans(sizes[ROWS], tiling.tile[ROWS]), stretch, channels[0]), ROWS)
            for tiling, stretch in zip(tilings, stretches, strict=True)
        ]
    emitter.join_at_the_end(parts, segment.axis)


@dataclass(frozen=True)
class _TileTrace:
    """What one tile reads of each tensor, and computes of each."""

    wanted: dict[Tensor, Region]
    fresh: dict[Tensor, Region]
    fits: dict[Node, list[Fit]]


@dataclass
class _Strip:
    """A column of tiles, from top to bottom."""

    emitter: TileEmitter
    nodes: Sequence[Node]
    tiling: Tiling
    kept: Collection[Tensor]
    to_pack: Collection[Tensor]
    unpacked: set[Tensor]
    """Whole tensors that the plan wants unpadded, and that no tile has made so yet."""
    held: dict[Tensor, Piece] = field(default_factory=dict)
    reach: dict[Tensor, Region] = field(default_factory=dict)
    """What the first tile would need of each tensor, were nothing kept."""
    due: list[Piece] = field(default_factory=list)
    """Pieces that the current tile's result must wait for, in order."""

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    def build(self, tiles: Sequence[Region]) -> list[Piece]:
        done: dict[Tensor, int] = {}
        steps = [self._trace(ahead, done) for ahead in self._lead_in(tiles[0])]
        steps += [self._trace({self.output: tile}, done) for tile in tiles]
        still_needed: list[dict[Tensor, int]] = [{}]
        for step in steps[:0:-1]:
            later = still_needed[-1]
            starts = {tensor: region[ROWS][0] for tensor, region in step.wanted.items()}
            still_needed.append(later | {t: min(start, later.get(t, start)) for t, start in starts.items()})
        results = []
        for step, later in zip(steps, still_needed[::-1], strict=True):
            ready = self._run(step, later)
            if self.output in ready:
                result = self.emitter.cut(ready[self.output], step.wanted[self.output])
                results.append(self.emitter.copy(result, self.due) if self.due else result)
                self.due = []
        return results

    def _lead_in(self, first: Region) -> list[dict[Tensor, Region]]:
        """Steps that fill the early layers at the usual pace, or the first tile would be taller than all the others."""
        reach = self._trace({self.output: first}, {}).wanted
        pace = {t: ceil_div(self.tiling.tile[ROWS] * extents(t)[ROWS], extents(self.output)[ROWS]) for t in self.kept}
        steps: list[dict[Tensor, Region]] = []
        while True:
            stops = {t: reach[t][ROWS][1] - (len(steps) + 1) * pace[t] for t in self.kept}
            ahead = {t: with_span(reach[t], ROWS, s - 1, s) for t, s in stops.items() if s > reach[t][ROWS][0]}
            if not ahead:
                self.reach = reach
                return steps[::-1]
            steps.append(ahead)

    def _trace(self, demands: Mapping[Tensor, Region], done: dict[Tensor, int]) -> _TileTrace:
        step = _TileTrace({t: region for t, region in demands.items() if t is self.output}, {}, {})
        for node in reversed(self.nodes):
            tensor = node.output
            asked = [regions[tensor] for regions in (step.wanted, demands) if tensor in regions]
            if not asked:
                continue
            region = _hull(asked[0], asked[-1])
            if tensor in self.kept and self.reach:
                top: int = self.reach[tensor][ROWS][0]
                start, stop = done.get(tensor, top), region[ROWS][1]
                if start >= stop:
                    continue
                region, done[tensor] = with_span(self.reach[tensor], ROWS, start, stop), stop
            fits = [Fit(*((int(start), int(stop)) for start, stop in fit)) for fit in node.fit(region)]
            step.fresh[tensor], step.fits[node] = region, fits
            for read in node.reads:
                needed = read.region(fits)
                step.wanted[read.source] = _hull(step.wanted.get(read.source, needed), needed)
        return step

    def _run(self, step: _TileTrace, later: Mapping[Tensor, int]) -> dict[Tensor, Piece]:
        ready = dict(self.held)
        for node in self.nodes:
            if node not in step.fits:
                continue
            tensor, fits = node.output, step.fits[node]
            reads = [self._read(ready, read.source, read.region(fits)) for read in node.reads]
            piece = self.emitter.compute(node, fits, reads)
            if tensor in self.kept:
                wanted = step.wanted.get(tensor, step.fresh[tensor])[ROWS][0]
                piece = self._window(
                    self.emitter.cut(piece, step.fresh[tensor]), min(wanted, later.get(tensor, wanted))
                )
            ready[tensor] = piece
            if tensor in self.to_pack:
                self.due.append(piece)
            if tensor in self.kept:
                self._hold(piece, later.get(tensor, piece.region[ROWS][1]))
        return ready

    def _window(self, fresh: Piece, first: int) -> Piece:
        """The rows from `first` on: those that are held, then the fresh ones."""
        start = fresh.region[ROWS][0]
        if fresh.of not in self.held or first >= start:
            return fresh
        carried = self.emitter.cut(self.held[fresh.of], with_span(fresh.region, ROWS, first, start))
        # The last window should be freed as soon as can be; an edge is small, and can wait for the fresh rows.
        late = self.tiling.halo == Halo.EDGE
        return self.emitter.join([carried if late else self.emitter.copy(carried), fresh], ROWS, int(late))

    def _hold(self, window: Piece, first: int) -> None:
        start, stop = window.region[ROWS]
        if self.tiling.halo == Halo.EDGE and first < stop:
            if first > start:
                window = self.emitter.copy(self.emitter.cut(window, with_span(window.region, ROWS, first, stop)))
            self.due.append(window)
        self.held[window.of] = window

    def _read(self, ready: Mapping[Tensor, Piece], source: Tensor, region: Region) -> Piece:
        if source in ready:
            return self.emitter.cut(ready[source], region)
        whole, (left, right) = Piece.whole(source), region[COLUMNS]
        if source in self.unpacked and right - left > 1:
            self.unpacked.remove(source)
            if right - left == extents(source)[COLUMNS]:
                # Vela stores a tensor without padding as soon as anything reads only some of its columns.
                halves = (with_span(region, COLUMNS, *span) for span in _spans(right, ceil_div(right, 2)))
                return self.emitter.join([self.emitter.cut(whole, half) for half in halves], COLUMNS)
        return self.emitter.cut(whole, region)


def _hull(one: Region, other: Region) -> Region:
    return tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(one, other, strict=True))
