"""Cuts a flow into segments and picks a tiling for each: the fewest cycles under each of many memory limits."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.schedule.tiling.choices import nonuniform_choices, uniform_choices
from npu_core.schedule.tiling.costs import GraphCosts
from npu_core.schedule.tiling.emit import is_wasteful
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.footprint import LONGEST_SEGMENT, footprints, piece_bytes, reuses_input
from npu_core.schedule.tiling.nodes import COLUMNS, extents
from npu_core.schedule.tiling.pareto_sets import ParetoSet, Style, nonuniform_pareto_set, uniform_pareto_set
from npu_core.schedule.tiling.plan import Plan, Segment
from npu_core.support.integers import round_up
from npu_core.support.pareto import pareto_front

_LIMITS = 400
_CROWDED = 0.88
_LONGEST_TAIL = 10
_WORTH_PACKING = 0.03
_CORRECTION_REACH = 12


@dataclass(frozen=True)
class Part:
    """A segment as the model sees it."""

    segment: Segment
    style: Style
    peak_bytes: int
    cycles: int
    steps: int
    gap_bytes: int
    """The share of `peak_bytes` that is an allowance for gaps between tensors."""
    uncorrected: tuple[float, float]
    """Its peak and cycles before anything was learnt from Vela."""


@dataclass(frozen=True, eq=False)
class Estimate:
    parts: tuple[Part, ...]
    plan: Plan
    peak_bytes: int
    cycles: int
    steps: int

    @property
    def arena_bytes(self) -> int:
        """How much Vela may fill."""
        return round_up(max(part.peak_bytes - part.gap_bytes for part in self.parts), 16)


class SegmentOption(NamedTuple):
    """A menu in its place in the graph, where other tensors are live too."""

    menu: ParetoSet
    peak_bytes: Array
    cycles: Array
    cost: Array


class Planner:
    def __init__(
        self, flow: ExecutionOrder, costs: GraphCosts, step_price_cycles: float, crowding_cycles: float = 0
    ) -> None:
        """Each of Vela's steps takes flash and compile time; `step_price_cycles` weighs that against cycles.

        A segment that comes near the limit makes the tensors harder to place, and is charged `crowding_cycles`.
        """
        self.crowding_cycles = crowding_cycles
        self.flow, self.costs, self.price = flow, costs, step_price_cycles
        self._least_bytes = max(sum(t.nbytes for t in edge) for edge in (flow.graph.inputs, flow.graph.outputs))
        self.pareto_sets: list[list[ParetoSet]] = []
        across, hot = self._across(frozenset()), -LONGEST_SEGMENT
        for last, node in enumerate(flow.nodes):
            if across[last] + self.size(node.output) + costs.nodes[last].scratch_bytes > self._least_bytes:
                hot = last
            self.pareto_sets.append(self._uniform_sets(last, hot))
        self._nonuniform: list[dict[int, ParetoSet | None]] = [{} for _ in flow.nodes]
        self._cycle_scales = np.ones((len(flow.nodes), len(Style)))
        self._measured = np.zeros((len(flow.nodes), len(Style)), bool)
        self._extra_bytes = np.zeros((len(flow.nodes), len(Style)))

    def frontier(self) -> list[Estimate]:
        """By rising memory and falling cost."""
        found = self._solve(frozenset())
        wasteful = frozenset(t for t in self.flow.writers if self._saving(t) >= _WORTH_PACKING * found[0].peak_bytes)
        found += self._solve(wasteful) if wasteful else []
        return pareto_front(found, lambda estimate: (estimate.peak_bytes, self.cost(estimate)))

    def cost(self, estimate: Estimate) -> float:
        return estimate.cycles + self.price * estimate.steps

    def grade(self, segments: Iterable[Segment]) -> bool:
        """Consider graded tilings of these segments too, which takes too long to do for all. True if any is new."""
        wanted: dict[int, set[int]] = {}
        for segment in segments:
            if segment.first not in self._nonuniform[segment.last]:
                wanted.setdefault(segment.last, set()).add(segment.first)
        for last, firsts in wanted.items():
            output = self.flow.nodes[last].output
            choices = nonuniform_choices(extents(output), self._has_waste(min(firsts), last))
            for footprint in footprints(self.flow, self.costs, last, choices):
                if footprint.first in firsts:
                    self._nonuniform[last][footprint.first] = nonuniform_pareto_set(
                        footprint, choices, output, self.price
                    )
                if footprint.first == min(firsts):
                    break
        return bool(wanted)

    def correct(self, part: Part, cycles: int, peak_bytes: int | None) -> None:
        """Learn from what Vela made of a segment. Segments like it that are still unmeasured learn too."""
        first, last, style = part.segment.first, part.segment.last, part.style
        scale = np.clip((cycles + 1) / (part.uncorrected[1] + 1), 0.4, 4)
        if style != Style.UNTILED and last > first + 1:
            near = slice((first + last) // 2, last + _CORRECTION_REACH)
            self._cycle_scales[near, style] = np.where(
                self._measured[near, style], self._cycle_scales[near, style], scale
            )
        if style != Style.UNTILED or first == last:
            self._cycle_scales[last, style], self._measured[last, style] = scale, True
        if peak_bytes is not None:
            self._extra_bytes[last, style] = max(self._extra_bytes[last, style], peak_bytes - part.uncorrected[0])

    def size(self, tensor: Tensor, packed: Collection[Tensor] = ()) -> int:
        return int(piece_bytes(tensor, extents(tensor), tensor not in self.costs.unpadded and tensor not in packed))

    def options(self, packed: frozenset[Tensor]) -> list[list[SegmentOption]]:
        """By last node. The first option of each is that node alone."""
        across = self._across(packed)
        return [self._options(last, across, packed) for last in range(len(self.flow.nodes))]

    def _across(self, packed: frozenset[Tensor]) -> Array:
        """The bytes of the whole tensors that are live at the cut before each node, and at the end."""
        across = np.zeros(len(self.flow.nodes) + 1)
        for tensor, readers in self.flow.readers.items():
            if not tensor.is_constant:
                across[self.flow.writers.get(tensor, -1) + 1 : readers[-1] + 1] += self.size(tensor, packed)
        return across

    def _uniform_sets(self, last: int, hot: int) -> list[ParetoSet]:
        """`hot` is the latest node that needs more than the inputs do anyway. Tiles gain nothing without one."""
        node, near = self.flow.nodes[last], last - hot < _LONGEST_TAIL
        sizes = extents(node.output) if node.accesses else (1, 1, 1)
        choices = uniform_choices(sizes, near and self._has_waste(max(last - LONGEST_SEGMENT // 2, 0), last))
        found = islice(footprints(self.flow, self.costs, last, choices), None if near else 1)
        return [uniform_pareto_set(footprint, choices, self.price) for footprint in found]

    def _has_waste(self, first: int, last: int) -> bool:
        return any(self.flow.nodes[at].accesses and is_wasteful(self.flow, at, last) for at in range(first, last))

    def _saving(self, tensor: Tensor) -> int:
        readers = self.flow.readers.get(tensor, [len(self.flow.nodes)])
        packable = readers[-1] < len(self.flow.nodes) and self.flow.nodes[readers[-1]].accesses
        return self.size(tensor) - self.size(tensor, [tensor]) if packable and extents(tensor)[COLUMNS] > 1 else 0

    def _options(self, last: int, across: Array, packed: frozenset[Tensor]) -> list[SegmentOption]:
        flow, node = self.flow, self.flow.nodes[last]
        output_bytes = sum(self.size(tensor, packed) for tensor in node.operator.outputs)
        found, to_pack = [], set[Tensor]()
        for uniform in self.pareto_sets[last]:
            first = flow.nodes[uniform.first]
            to_pack |= {t for t in first.sources if t in packed and flow.readers[t][-1] <= last}
            to_pack.discard(first.output)
            for menu in filter(None, (uniform, self._nonuniform[last].get(uniform.first))):
                peaks = menu.peak_bytes + (across[menu.first] + self._extra_bytes[last, menu.styles])
                learnt = self._measured[last] | (last > menu.first + 1)
                cycles = menu.cycles * np.where(learnt, self._cycle_scales[last], 1)[menu.styles]
                cost = cycles + self.price * menu.steps
                if menu.graded:
                    peaks = np.maximum(peaks, across[last + 1] + node.output.nbytes)
                elif to_pack:
                    peaks, cost = peaks + output_bytes, np.where(menu.styles, cost, np.inf)
                else:
                    alone = menu.first == last and node.output not in packed
                    reuses = alone and any(reuses_input(flow, self.costs, last, source) for source in node.sources)
                    peaks = peaks + output_bytes * (menu.styles.astype(bool) | (not reuses))
                found.append(SegmentOption(menu, peaks, cycles, cost))
        return found

    def _solve(self, packed: frozenset[Tensor]) -> list[Estimate]:
        """A shortest path over the cuts between nodes, for all limits at once."""
        count, options = len(self.flow.nodes), self.options(packed)
        most = max(entries[0].peak_bytes.max() for entries in options)
        least = self._least_bytes
        limits = least + np.geomspace(1, 500, _LIMITS) * max(most + 1 - least, 1) / 500
        total, taken = np.zeros((count + 1, _LIMITS)), np.zeros((count, _LIMITS), int)
        for last, entries in enumerate(options):
            ways = np.empty((len(entries), _LIMITS))
            for row, (menu, peaks, _, cost) in enumerate(entries):
                order = np.argsort(peaks)
                cheapest = np.minimum.accumulate(np.append(np.inf, cost[order]))
                tight, loose = cheapest[np.searchsorted(peaks[order], (limits, limits * _CROWDED), "right")]
                ways[row] = total[menu.first] + np.minimum(tight + self.crowding_cycles, loose)
            taken[last], total[last + 1] = ways.argmin(axis=0), ways.min(axis=0)
        found = []
        for column in np.flatnonzero(total[count] < np.append(np.inf, total[count, :-1])):
            parts, last = [], count - 1
            while last >= 0:
                option = options[last][taken[last, column]]
                cost = option.cost + self.crowding_cycles * (option.peak_bytes > limits[column] * _CROWDED)
                entry = np.where(option.peak_bytes <= limits[column], cost, np.inf).argmin()
                parts.append(self._part(option, last, int(entry)))
                last = option.menu.first - 1
            found.append(self._estimate(tuple(parts[::-1]), packed))
        return found

    def _estimate(self, parts: tuple[Part, ...], packed: frozenset[Tensor]) -> Estimate:
        stored = {self.flow.nodes[part.segment.last].output for part in parts}
        return Estimate(
            parts,
            Plan(tuple(part.segment for part in parts if part.segment.tilings), packed & stored),
            max(part.peak_bytes for part in parts),
            sum(part.cycles for part in parts),
            sum(part.steps for part in parts),
        )

    def _part(self, option: SegmentOption, last: int, entry: int) -> Part:
        menu = option.menu
        choices, style = menu.choices[entry], Style(menu.styles[entry])
        tilings = tuple(choice.tiling for choice in choices) if style else ()
        peak, cycles, steps, gap = (
            int(v[entry]) for v in (option.peak_bytes, option.cycles, menu.steps, menu.gap_bytes)
        )
        uncorrected = peak - self._extra_bytes[last, style], menu.cycles[entry]
        return Part(
            Segment(menu.first, last, tilings, choices[0].nonuniform_axis or 0),
            style,
            peak,
            cycles,
            steps,
            gap,
            uncorrected,
        )
