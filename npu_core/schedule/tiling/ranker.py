"""The forms of a graph that are worth tiling, and which of their plans promises most for a goal."""

import logging
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, replace

from npu_core.estimate import Candidate, Figures, Goal, Judge
from npu_core.graph import Model, write_model
from npu_core.schedule.rules.padded_maximum import RULE as PADDED_MAXIMUM
from npu_core.schedule.rules.row_sums import ROW_SUMS
from npu_core.schedule.tiling.early_branches import hoist_branches
from npu_core.schedule.tiling.output_order import order_outputs
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS, TilingParameters
from npu_core.schedule.tiling.planner import Estimate, Part
from npu_core.schedule.tiling.prepare import group_channels, recompute_skips
from npu_core.schedule.tiling.variant import GraphVariant
from npu_core.vela import VelaError

_log = logging.getLogger(__name__)

Key = tuple[float, float]


@dataclass(frozen=True)
class Proposal:
    """A plan for one form of the graph, and how well it is expected to serve the goal."""

    variant: GraphVariant
    estimate: Estimate
    key: Key

    @property
    def identity(self) -> object:
        return self.variant, self.estimate.plan


class PlanRanker:
    """Holds the forms of a graph that are worth tiling, and ranks their plans for a goal."""

    def __init__(
        self,
        judge: Judge,
        goal: Goal,
        most_steps: int,
        skip: Container[str] = (),
        parameters: TilingParameters = DEFAULT_PARAMETERS,
    ) -> None:
        """No plan may add more than `most_steps` to Vela's schedule."""
        self.judge, self.goal, self.most_steps = judge, goal, most_steps
        self.skip, self.parameters = skip, parameters
        self.variants: list[GraphVariant] = []
        self.prepared: list[Candidate] = []
        """The build after each preparation."""

    def add(self, model: Model, profile: Candidate) -> GraphVariant:
        _log.info("Planning tiles for %d operators", len(model.graph.operators))
        self.variants.append(
            GraphVariant(model, profile, self.judge, self._step_price(model, profile.figures), self.parameters)
        )
        return self.variants[-1]

    def key(self, figures: Figures) -> Key:
        """A sort key like the goal's rank, but of only the figures that tiling trades."""
        objective, limits = float(self.goal.objective(figures)), self.goal.limits
        if self.goal.minimise == "sram" and limits.cycles is None and limits.latency_ms is None:
            objective *= figures.cycles**self.parameters.cycles_worth_in_sram
        return self.goal.excess(figures), objective

    def best(self, among: Sequence[GraphVariant] = (), margin: float = 0.0, but: Container[object] = ()) -> Proposal:
        """The best plan, were the figure that it trades away to come out worse by the share `margin`."""
        proposals = [
            Proposal(variant, estimate, self.key(self._with_margin(variant, estimate, margin)))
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
            close = (
                proposal.estimate.peak_bytes < self.parameters.close_variant_ratio * proposals[0].estimate.peak_bytes
            )
            if close and not any(
                _peak_layers(p) == _peak_layers(proposal) for p in proposals if p.variant in self.variants
            ):
                self.variants.append(variant)
        del self.variants[self.parameters.most_variants :]

    def refine(self) -> None:
        """Refine the segments that set the peak, in each variant's best plan and its neighbours on the frontier."""
        for variant in self.variants:
            at = variant.estimates.index(self.best([variant]).estimate)
            nearest = sorted(enumerate(variant.estimates), key=lambda entry: (entry[0] > at + 2, abs(entry[0] - at)))
            segments = {
                (part.segment.first, part.segment.last): part.segment
                for _, estimate in nearest
                for part in _parts_near_peak(variant, estimate)
                if part.segment.tilings
            }
            if variant.planner.refine(list(segments.values())[: self.parameters.most_nonuniform_segments]):
                variant.replan()

    def tune_step_prices(self) -> None:
        """Lower the price of a step where cycles run out before steps do, and raise it where steps run out first."""
        for variant in self.variants:
            planner, before = variant.planner, self.best([variant])
            price, estimates = planner.price, variant.estimates
            has_steps_left = before.estimate.steps - variant.untiled_steps < 0.7 * self.most_steps
            planner.price *= self.parameters.step_price_factor ** (-1 if has_steps_left else 1)
            variant.replan()
            if self.best([variant]).key >= before.key:
                planner.price, variant.estimates = price, estimates

    def prepare(self, variant: GraphVariant, names: Collection[str]) -> list[str]:
        """Try these preparations where the peak is, build on each unless it promises less, and name those."""
        useful = []
        for name, description, preparation in _PREPARATIONS:
            if name in self.skip or name not in names:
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
                if name == PADDED_MAXIMUM.name:  # the fast model cannot see what a PAD costs each tile
                    self.variants.remove(variant)
                    variant = prepared
                elif self.best([prepared]).key < leader.key:
                    variant = prepared
                    useful.append(name)
        return useful

    def _step_price(self, model: Model, figures: Figures) -> float:
        """What one more step is worth in cycles, so that a long graph's steps and spare cycles run out together."""
        goal, cycles = self.goal, figures.cycles
        allowed = goal.limits.cycles or (goal.limits.latency_ms or 2 * figures.latency_ms) / figures.latency_ms * cycles
        spare = {"sram": min(allowed, 4 * cycles) - cycles, "cycles": cycles / 8, "flash": 16 * cycles}[goal.minimise]
        length = min(len(model.graph.operators) / self.parameters.long_graph_operators, 1)
        return max(spare * length / (2 * self.most_steps), self.parameters.least_step_price_cycles)

    def _with_margin(self, variant: GraphVariant, estimate: Estimate, margin: float) -> Figures:
        if self.goal.minimise == "sram":
            return variant.predict(replace(estimate, cycles=round(estimate.cycles + margin * estimate.tiled_cycles)))
        return variant.predict(replace(estimate, peak_bytes=round(estimate.peak_bytes * (1 + margin / 3))))


def _parts_near_peak(variant: GraphVariant, estimate: Estimate) -> list[Part]:
    least_bytes = variant.planner.parameters.near_peak_share * estimate.peak_bytes
    return [part for part in estimate.parts if part.peak_bytes >= least_bytes]


def _near_peak(variant: GraphVariant, estimate: Estimate) -> set[int]:
    return {at for part in _parts_near_peak(variant, estimate) for at in part.segment.positions}


def _peak_layers(proposal: Proposal) -> list[tuple[str, tuple[int, ...]]]:
    nodes = proposal.variant.flow.nodes
    return [(nodes[at].kind, nodes[at].output.shape) for at in sorted(_near_peak(proposal.variant, proposal.estimate))]


def _sum_rows(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    """Sum by rows each global average whose input is a large share of the peak, or would be of a lower one."""
    least_bytes = variant.planner.parameters.large_average_share * estimate.peak_bytes
    large = (n for n in variant.flow.nodes if any(variant.planner.size(x) >= least_bytes for x in n.sources))
    others = {operator.layer for operator in variant.model.graph.operators} - {node.operator.layer for node in large}
    rewritten = ROW_SUMS.apply(variant.model, variant.target, others)
    return (rewritten.model, len(rewritten.changes)) if rewritten else (variant.model, 0)


def _unpad(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    rewritten = PADDED_MAXIMUM.apply(variant.model, variant.target)
    return (rewritten.model, len(rewritten.changes)) if rewritten else (variant.model, 0)


def _recompute(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    flow, peak = variant.flow, _near_peak(variant, estimate)
    least_bytes = variant.planner.parameters.large_skip_share * estimate.peak_bytes
    stored = (flow.nodes[part.segment.last].output for part in estimate.parts)
    large = [t for t in stored if t in flow.readers and variant.planner.size(t) >= least_bytes]
    held = [t for t in large if any(flow.writers[t] <= at <= flow.readers[t][-1] for at in peak)]
    return recompute_skips(variant.model, flow, held, variant.planner.parameters)


def _group(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    return group_channels(variant.model, variant.flow, _near_peak(variant, estimate), variant.planner.parameters)


def _hoist(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    return hoist_branches(variant.model, variant.flow, variant.planner.parameters)


def _order(variant: GraphVariant, estimate: Estimate) -> tuple[Model, int]:
    return order_outputs(variant.model, variant.flow, variant.planner.parameters)


_PREPARATIONS: tuple[tuple[str, str, Callable[[GraphVariant, Estimate], tuple[Model, int]]], ...] = (
    (PADDED_MAXIMUM.name, PADDED_MAXIMUM.summary, _unpad),
    ("early_branches", "Side branches run early, so that the tensor that they read is not held", _hoist),
    ("output_order", "Outputs are computed in the order that holds least at the peak", _order),
    ("recomputed_skips", "A skip connection is computed again from a smaller tensor, not held", _recompute),
    ("channel_groups", "A wide layer and the depthwise one after it run a few channels at a time", _group),
    (ROW_SUMS.name, ROW_SUMS.summary, _sum_rows),
)
PREPARATION_NAMES = tuple(name for name, _, _ in _PREPARATIONS)
CHEAP_PREPARATIONS = (PADDED_MAXIMUM.name, "early_branches", "output_order", ROW_SUMS.name)
"""Those that add few cycles."""
