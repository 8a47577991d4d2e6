"""Cuts a graph into segments and picks a tiling for each: the fewest cycles under each of many memory limits."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.schedule.slices import extents
from npu_core.schedule.tiling.choices import nonuniform_choices, uniform_choices
from npu_core.schedule.tiling.corrections import Corrections
from npu_core.schedule.tiling.costs import GraphCosts
from npu_core.schedule.tiling.emit import is_wasteful
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.footprint import footprints, piece_bytes, reuses_input
from npu_core.schedule.tiling.nodes import COLUMNS
from npu_core.schedule.tiling.pareto_sets import ParetoSet, Style, nonuniform_pareto_set, uniform_pareto_set
from npu_core.schedule.tiling.plan import Plan, Segment
from npu_core.support.integers import round_up
from npu_core.support.pareto import pareto_front


@dataclass(frozen=True)
class Part:
    """A segment of a plan, with the figures that the planner expects of it."""

    segment: Segment
    style: Style
    peak_bytes: int
    cycles: int
    steps: int
    gap_bytes: int
    """The share of `peak_bytes` that is an allowance for gaps between tensors."""
    entry: int
    """Its place in the Pareto set of its last node."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """A plan, with the figures that the planner expects of it."""

    parts: tuple[Part, ...]
    plan: Plan
    peak_bytes: int
    cycles: int
    steps: int
    tiled_cycles: int
    """The part of `cycles` that is spent in tiles, and so is least certain."""

    @property
    def arena_bytes(self) -> int:
        """How much Vela may fill."""
        return round_up(max(part.peak_bytes - part.gap_bytes for part in self.parts), 16)


class SegmentOptions(NamedTuple):
    """A node's Pareto set in its place in the graph, where other tensors are live too, and with all corrections."""

    ways: ParetoSet
    peak_bytes: Array
    cycles: Array
    cost: Array


class Planner:
    """Finds the frontier of plans for one graph, and learns from what Vela makes of them."""

    def __init__(
        self, flow: ExecutionOrder, costs: GraphCosts, step_price_cycles: float, crowding_cycles: float = 0
    ) -> None:
        """Each of Vela's steps takes flash and compile time; `step_price_cycles` weighs that against cycles.

        A segment that comes near the limit makes the tensors harder to place, and is charged `crowding_cycles`.
        """
        self.flow, self.costs, self.parameters = flow, costs, costs.parameters
        self.price, self.crowding_cycles = step_price_cycles, crowding_cycles
        self._least_bytes = max(sum(t.nbytes for t in edge) for edge in (flow.graph.inputs, flow.graph.outputs))
        self._ways: list[ParetoSet] = []
        across, hot = self._across(frozenset()), -self.parameters.longest_tail
        for last, node in enumerate(flow.nodes):
            if across[last] + self.size(node.output) + costs.nodes[last].scratch_bytes > self._least_bytes:
                hot = last
            self._ways.append(self._uniform_ways(last, hot))
        self._refined: set[tuple[int, int]] = set()
        alone = (ways.cycles[(ways.first == at) & (ways.styles == 0)].min() for at, ways in enumerate(self._ways))
        errors = [cost.measured_cycles - cycles for cost, cycles in zip(costs.nodes, alone, strict=True)]
        self._corrections = Corrections(np.array(errors), self.parameters)

    def frontier(self) -> list[Estimate]:
        """The plans that no other beats, by rising memory and falling cost."""
        found = self._solve(frozenset())
        least_saving = self.parameters.packing_share * found[0].peak_bytes
        wasteful = frozenset(tensor for tensor in self.flow.writers if self._saving(tensor) >= least_saving)
        found += self._solve(wasteful) if wasteful else []
        return pareto_front(found, lambda estimate: (estimate.peak_bytes, self.cost(estimate)))

    def cost(self, estimate: Estimate) -> float:
        return estimate.cycles + self.price * estimate.steps

    def refine(self, segments: Iterable[Segment]) -> bool:
        """Consider non-uniform tilings of these segments too, which is too slow to do for all. True if any is new."""
        wanted: dict[int, set[int]] = {}
        for first, last in sorted({(segment.first, segment.last) for segment in segments} - self._refined):
            self._refined.add((first, last))
            wanted.setdefault(last, set()).add(first)
        for last, firsts in wanted.items():
            output = self.flow.nodes[last].output
            choices = nonuniform_choices(extents(output), self._has_waste(min(firsts), last), self.parameters)
            found = islice(footprints(self.flow, self.costs, last, choices), last - min(firsts) + 1)
            more = (
                nonuniform_pareto_set(footprint, choices, output, self.price, self.parameters)
                for footprint in found
                if footprint.first in firsts
            )
            self._ways[last] = ParetoSet.joined([self._ways[last], *more])
        return bool(wanted)

    def correct(self, part: Part, cycles: int | None, peak_bytes: int | None) -> None:
        """Learn the cycles that Vela gave a segment, and its peak if that was higher than foreseen."""
        last = part.segment.last
        if cycles is not None:
            self._corrections.learn_cycles(last, self._ways[last], part.entry, cycles)
        if peak_bytes is not None:
            self._corrections.learn_overshoot(last, self._ways[last], part.entry, part.peak_bytes, peak_bytes)

    def size(self, tensor: Tensor, packed: Collection[Tensor] = ()) -> int:
        return int(piece_bytes(tensor, extents(tensor), tensor not in self.costs.unpadded and tensor not in packed))

    def options(self, packed: frozenset[Tensor]) -> list[SegmentOptions]:
        """The options of the segments that end at each node, with the tensors in `packed` stored unpadded."""
        across = self._across(packed)
        return [self._options(last, across, packed) for last in range(len(self.flow.nodes))]

    def _across(self, packed: frozenset[Tensor]) -> Array:
        """The bytes of the whole tensors that are live at the cut before each node, and at the end."""
        across = np.zeros(len(self.flow.nodes) + 1)
        for tensor, readers in self.flow.readers.items():
            if not tensor.is_constant:
                across[self.flow.writers.get(tensor, -1) + 1 : readers[-1] + 1] += self.size(tensor, packed)
        return across

    def _uniform_ways(self, last: int, hot: int) -> ParetoSet:
        """The uniform tilings that end at `last`, if that is near `hot`, the last node that needs much memory."""
        parameters, node = self.parameters, self.flow.nodes[last]
        near = last - hot < parameters.longest_tail
        packing = near and self._has_waste(max(last - parameters.longest_segment // 2, 0), last)
        choices = uniform_choices(extents(node.output) if node.accesses else (1, 1, 1), packing, parameters)
        found = islice(footprints(self.flow, self.costs, last, choices), None if near else 1)
        return ParetoSet.joined([uniform_pareto_set(footprint, choices, self.price, parameters) for footprint in found])

    def _has_waste(self, first: int, last: int) -> bool:
        return any(self.flow.nodes[at].accesses and is_wasteful(self.flow, at, last) for at in range(first, last))

    def _saving(self, tensor: Tensor) -> int:
        readers = self.flow.readers.get(tensor, [len(self.flow.nodes)])
        packable = readers[-1] < len(self.flow.nodes) and self.flow.nodes[readers[-1]].accesses
        return self.size(tensor) - self.size(tensor, [tensor]) if packable and extents(tensor)[COLUMNS] > 1 else 0

    def _options(self, last: int, across: Array, packed: frozenset[Tensor]) -> SegmentOptions:
        flow, node, ways = self.flow, self.flow.nodes[last], self._ways[last]
        # Only tiles make Vela store a tensor unpadded, so the segment that reads one last must be tiled.
        must_tile, untiled = np.zeros(ways.first.size, bool), ways.styles == Style.UNTILED
        for tensor in packed:
            if (reader := flow.readers[tensor][-1]) <= last:
                must_tile |= (flow.writers[tensor] < ways.first) & (ways.first <= reader)
        reuses = node.output not in packed and any(reuses_input(flow, self.costs, last, x) for x in node.sources)
        in_place = untiled & (ways.first == last) & reuses
        peaks = ways.peak_bytes + across[ways.first] + self._corrections.extra_bytes(last, ways)
        whole = peaks + sum(self.size(tensor, packed) for tensor in node.operator.outputs) * ~in_place
        peaks = np.where(ways.nonuniform, np.maximum(peaks, across[last + 1] + node.output.nbytes), whole)
        cycles = self._corrections.cycles(last, ways)
        cost = np.where(must_tile & untiled, np.inf, cycles + self.price * ways.steps)
        return SegmentOptions(ways, peaks, cycles, cost)

    def _solve(self, packed: frozenset[Tensor]) -> list[Estimate]:
        """A shortest path over the cuts between nodes, for all limits at once."""
        options, count = self.options(packed), self.parameters.memory_limits
        most = max(each.peak_bytes[each.ways.first == last].max() for last, each in enumerate(options))
        limits = self._least_bytes + np.geomspace(1, 500, count) * max(most + 1 - self._least_bytes, 1) / 500
        total, taken = np.zeros((len(options) + 1, count)), np.zeros((len(options), count), int)
        for last, each in enumerate(options):
            entries, cost = self._cheapest(each, last, limits)
            cost += total[last + 1 - len(cost) : last + 1][::-1]
            best = cost.argmin(axis=0), np.arange(count)
            taken[last], total[last + 1] = entries[best], cost[best]
        known: dict[tuple[int, int], Part] = {}
        found = []
        for path in taken.T[total[-1] < np.append(np.inf, total[-1, :-1])].tolist():
            parts, last = [], len(options) - 1
            while last >= 0:
                if (last, path[last]) not in known:
                    known[last, path[last]] = _part(options[last], last, path[last])
                parts.append(known[last, path[last]])
                last = parts[-1].segment.first - 1
            found.append(self._estimate(tuple(parts[::-1]), packed))
        return found

    def _cheapest(self, options: SegmentOptions, last: int, limits: Array) -> tuple[Array, Array]:
        """The cheapest entry that fits and its cost, infinite if none does, by segment length and by limit."""
        # Each entry stands twice: with the charge for crowding, and without it under a higher limit.
        cost = np.append(options.cost + self.crowding_cycles, options.cost)
        needs = np.append(options.peak_bytes, options.peak_bytes / self.parameters.crowded_share)
        order, lengths = np.argsort(cost, kind="stable"), np.tile(last - options.ways.first, 2)
        ranks = np.full((lengths.max() + 1, limits.size + 1), cost.size)
        np.minimum.at(ranks, (lengths[order], np.searchsorted(limits, needs[order])), np.arange(cost.size))
        ranks = np.minimum.accumulate(ranks[:, :-1], axis=1)
        return np.append(order % options.cost.size, 0)[ranks], np.append(cost[order], np.inf)[ranks]

    def _estimate(self, parts: tuple[Part, ...], packed: frozenset[Tensor]) -> Estimate:
        tiled = [part for part in parts if part.segment.tilings]
        stored = packed and packed & {self.flow.nodes[part.segment.last].output for part in parts}
        return Estimate(
            parts,
            Plan(tuple(part.segment for part in tiled), stored),
            max(part.peak_bytes for part in parts),
            sum(part.cycles for part in parts),
            sum(part.steps for part in parts),
            sum(part.cycles for part in tiled),
        )


def _part(options: SegmentOptions, last: int, entry: int) -> Part:
    ways = options.ways
    choices, style = ways.choices[entry], Style(ways.styles[entry])
    tilings = tuple(choice.tiling for choice in choices) if style else ()
    segment = Segment(int(ways.first[entry]), last, tilings, choices[0].nonuniform_axis or 0)
    peak, cycles, steps, gap = (int(v[entry]) for v in (options.peak_bytes, options.cycles, ways.steps, ways.gap_bytes))
    return Part(segment, style, peak, cycles, steps, gap, entry)
