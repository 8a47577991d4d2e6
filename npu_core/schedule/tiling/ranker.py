"""The forms of a graph that are worth tiling, and which of their plans promises most for a goal."""

import logging
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from npu_core.estimate import Candidate, Figures, Goal, Judge
from npu_core.graph import Model, write_model
from npu_core.schedule.rules.row_sums import ROW_SUMS
from npu_core.schedule.tiling.planner import Estimate
from npu_core.schedule.tiling.prepare import group_channels, recompute_skips
from npu_core.schedule.tiling.variant import GraphVariant
from npu_core.vela import VelaError

_log = logging.getLogger(__name__)

Key = tuple[float, float]
_LEAST_STEP_PRICE_CYCLES = 150
_LONG_GRAPH_OPERATORS = 60
_CYCLES_WORTH_IN_SRAM = 0.1
"""With no limit on cycles, 1% of SRAM is still not worth more than 10% of them."""
_MOST_NONUNIFORM_SEGMENTS = 8
_NEAR_PEAK = 0.93
_LARGE_SHARE = 6
_CLOSE = 1.15
_MOST_VARIANTS = 2


@dataclass(frozen=True)
class Proposal:
    variant: GraphVariant
    estimate: Estimate
    key: Key

    @property
    def identity(self) -> object:
        """Plans that differ only away from their peak are not worth a compilation each."""
        return self.variant, tuple(p.segment for p in self.estimate.parts if _is_near(p.peak_bytes, self.estimate))


class PlanRanker:
    def __init__(self, judge: Judge, goal: Goal, most_steps: int, skip: Container[str] = ()) -> None:
        """No plan may add more than `most_steps` to Vela's schedule."""
        self.judge, self.goal, self.most_steps = judge, goal, most_steps
        self.skip = skip
        self.variants: list[GraphVariant] = []
        self.prepared: list[Candidate] = []
        """The build after each preparation."""

    def add(self, model: Model, profile: Candidate) -> GraphVariant:
        _log.info("Planning tiles for %d operators", len(model.graph.operators))
        self.variants.append(GraphVariant(model, profile, self.judge, self._step_price(model, profile.figures)))
        return self.variants[-1]

    def key(self, figures: Figures) -> Key:
        """Like the goal's rank, but only what tiling trades."""
        objective, limits = float(self.goal.objective(figures)), self.goal.limits
        if self.goal.minimise == "sram" and limits.cycles is None and limits.latency_ms is None:
            objective *= figures.cycles**_CYCLES_WORTH_IN_SRAM
        return self.goal.excess(figures), objective

    def best(self, among: Sequence[GraphVariant] = (), margin: float = 0.0, but: Container[object] = ()) -> Proposal:
        """The best plan, were the figure that it trades away to come out worse by the share `margin`."""
        proposals = [
            Proposal(variant, estimate, self.key(self._with_margin(variant.predict(estimate), margin)))
            for variant in among or self.variants
            for estimate in variant.estimates
            if estimate.steps - variant.untiled_steps <= self.most_steps or estimate is variant.estimates[-1]
        ]
        return min(proposals, key=lambda p: (p.identity in but, p.key, p.estimate.cycles))

    def keep_distinct(self) -> None:
        """Keep the variants that come close to the best, but of near twins only the faster."""
        proposals = sorted(
            (self.best([variant]) for variant in self.variants), key=lambda p: (p.key, p.estimate.cycles)
        )
        self.variants = []
        for proposal in proposals:
            variant = proposal.variant
            close = proposal.estimate.peak_bytes < _CLOSE * proposals[0].estimate.peak_bytes
            if close and not any(
                _peak_layers(p) == _peak_layers(proposal) for p in proposals if p.variant in self.variants
            ):
                self.variants.append(variant)
        del self.variants[_MOST_VARIANTS:]

    def grade(self) -> None:
        """Refine the segments that set the peak, in each variant's best plan and its neighbours on the frontier."""
        for variant in self.variants:
            at = variant.estimates.index(self.best([variant]).estimate)
            nearest = sorted(enumerate(variant.estimates), key=lambda entry: (entry[0] > at + 2, abs(entry[0] - at)))
            segments = {
                (part.segment.first, part.segment.last): part.segment
                for _, estimate in nearest
                for part in estimate.parts
                if part.segment.tilings and _is_near(part.peak_bytes, estimate)
            }
            if variant.planner.grade(list(segments.values())[:_MOST_NONUNIFORM_SEGMENTS]):
                variant.replan()

    def prepare(self, variant: GraphVariant) -> None:
        """Try each preparation where the peak is, and build on it unless it promises less."""
        for name, description, preparation in _PREPARATIONS:
            if name in self.skip:
                continue
            leader = self.best([variant])
            model, count = preparation(variant, leader.estimate)
            if not count:
                continue
            try:
                profile = self.judge.judge(write_model(model))
            except VelaError:
                continue
            if profile.figures.cpu_operators <= variant.profile.figures.cpu_operators:
                text = f"{description} ({count} {'place' if count == 1 else 'places'})"
                prepared = self.add(model, self.judge.with_rewrite(variant.profile, profile, name, text))
                self.prepared.append(prepared.profile)
                if self.best([prepared]).key < leader.key:
                    variant = prepared

    def _step_price(self, model: Model, figures: Figures) -> float:
        """What one more step is worth in cycles, so that a long graph's steps and spare cycles run out together."""
        goal, cycles = self.goal, figures.cycles
        allowed = goal.limits.cycles or (goal.limits.latency_ms or 2 * figures.latency_ms) / figures.latency_ms * cycles
        spare = {"sram": min(allowed, 4 * cycles) - cycles, "cycles": cycles / 8, "flash": 16 * cycles}[goal.minimise]
        length = min(len(model.graph.operators) / _LONG_GRAPH_OPERATORS, 1)
        return max(spare * length / (2 * self.most_steps), _LEAST_STEP_PRICE_CYCLES)

    def _with_margin(self, figures: Figures, margin: float) -> Figures:
        if self.goal.minimise == "sram":
            return replace(
                figures, cycles=round(figures.cycles * (1 + margin)), latency_ms=figures.latency_ms * (1 + margin)
            )
        return figures if not margin else replace(figures, sram_bytes=round(figures.sram_bytes * (1 + margin / 2)))


def _is_near(peak_bytes: int, estimate: Estimate) -> bool:
    return peak_bytes >= _NEAR_PEAK * estimate.peak_bytes


def _near_peak(estimate: Estimate) -> set[int]:
    return {at for part in estimate.parts if _is_near(part.peak_bytes, estimate) for at in part.segment.positions}


def _peak_layers(proposal: Proposal) -> list[tuple[str, tuple[int, ...]]]:
    nodes = proposal.variant.flow.nodes
    return [(nodes[at].kind, nodes[at].output.shape) for at in sorted(_near_peak(proposal.estimate))]


def _sum_rows(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    """Where a global average's input is a large share of the peak, or would be of a lower one."""
    large = (
        n for n in variant.flow.nodes if any(variant.planner.size(x) * 3 >= estimate.peak_bytes for x in n.sources)
    )
    others = {operator.layer for operator in variant.model.graph.operators} - {node.operator.layer for node in large}
    rewritten = ROW_SUMS.apply(variant.model, variant.target, others)
    return (rewritten.model, len(rewritten.changes)) if rewritten else (variant.model, 0)


def _recompute(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    flow, peak = variant.flow, _near_peak(estimate)
    stored = (flow.nodes[part.segment.last].output for part in estimate.parts)
    large = [t for t in stored if t in flow.readers and variant.planner.size(t) * _LARGE_SHARE >= estimate.peak_bytes]
    held = [t for t in large if any(flow.writers[t] <= at <= flow.readers[t][-1] for at in peak)]
    return recompute_skips(variant.model, flow, held)


def _group(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    return group_channels(variant.model, variant.flow, _near_peak(estimate))


_PREPARATIONS: tuple[tuple[str, str, Callable[[GraphVariant, Estimate], tuple[Model, int]]], ...] = (
    ("recomputed_skips", "A skip connection is computed again from a smaller tensor, not held", _recompute),
    ("channel_groups", "A wide layer and the depthwise one after it run a few channels at a time", _group),
    (ROW_SUMS.name, ROW_SUMS.summary, _sum_rows),
)
PREPARATION_NAMES = tuple(name for name, _, _ in _PREPARATIONS)
