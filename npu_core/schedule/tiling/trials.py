"""Sends the most promising plans to Vela, a pair at a time, and plans again from what comes back."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from npu_core.estimate import Candidate, Figures, Goal, Judge
from npu_core.graph import Model, write_model
from npu_core.schedule.tiling.planner import Estimate
from npu_core.schedule.tiling.prepare import group_channels, recompute_skips
from npu_core.schedule.tiling.variant import Variant, with_rewrite
from npu_core.vela import VelaError, VelaOptions

_log = logging.getLogger(__name__)

_STEP_PRICE_CYCLES = {"cycles": 150, "sram": 200, "flash": 3000}
_LEAST_GAIN = 0.005
_CYCLES_WORTH_IN_SRAM = 0.1
"""With no limit on cycles, 1% of SRAM is still not worth more than 10% of them."""
_MARGINS = (1.03, 1.12)
"""Each round tries the plan that would be best if cycles came out this much higher than predicted."""
_MOST_GRADED_SEGMENTS = 8
_NEAR_PEAK = 0.93


@dataclass(frozen=True)
class Effort:
    """Bounds the search by counts, so that its result does not depend on the machine."""

    rounds: int
    steps: int
    """The most of Vela's steps in one plan; compile time grows faster than they do."""
    total_steps: int
    thorough: bool


@dataclass(frozen=True)
class _Proposal:
    variant: Variant
    estimate: Estimate
    key: tuple[float, ...]


class Trials:
    def __init__(self, judge: Judge, goal: Goal, effort: Effort) -> None:
        self.judge, self.goal, self.effort = judge, goal, effort
        self.variants: list[Variant] = []
        self.candidates: list[Candidate] = []
        self.notes: list[str] = []
        self._tried: set[tuple[Variant, object]] = set()
        self._spent_steps = 0

    def add(self, model: Model, profile: Candidate) -> Variant:
        _log.info("Planning tiles for %d operators", len(model.graph.operators))
        variant = Variant(model, profile, self.judge, _STEP_PRICE_CYCLES[self.goal.minimise])
        self.variants.append(variant)
        return variant

    def run(self, best: Figures) -> None:
        """Look for builds that serve the goal better than `best`."""
        if self.effort.thorough:
            self._prepare()
        self.variants = sorted(self.variants, key=lambda variant: self._best([variant]).key)[:2]
        for _ in range(self.effort.rounds):
            self._grade()
            bar = self._key(min((best, *(c.figures for c in self.candidates)), key=self._key), 1 - _LEAST_GAIN)
            proposals: list[_Proposal] = []
            for margin in _MARGINS:
                found = self._best(self.variants, margin, untried=True)
                if found.key < bar and (found.variant, _identity(found.estimate)) not in self._tried:
                    self._tried.add((found.variant, _identity(found.estimate)))
                    proposals.append(found)
            if not proposals or self._spent_steps >= self.effort.total_steps:
                return
            self._compile(proposals)

    def sample(self, choose: Callable[[Variant], Sequence[Estimate]]) -> None:
        """Compile some plans whatever they promise for the goal."""
        self._compile([_Proposal(v, e, ()) for v in self.variants for e in choose(v) if e.plan.segments], learn=False)

    def _key(self, figures: Figures, scale: float = 1.0) -> tuple[float, ...]:
        """Like the goal's rank, and `scale` times as good."""
        objective, limits = float(self.goal.objective(figures)), self.goal.limits
        if self.goal.minimise == "sram" and limits.cycles is None and limits.latency_ms is None:
            objective *= figures.cycles**_CYCLES_WORTH_IN_SRAM
        return self.goal.excess(figures) * scale, objective * scale

    def _ranked(self, variants: Sequence[Variant], margin: float = 1.0) -> Iterator[_Proposal]:
        for variant in variants:
            for estimate in variant.estimates:
                if estimate.steps - variant.untiled_steps <= self.effort.steps or estimate is variant.estimates[-1]:
                    figures = variant.predict(estimate)
                    if self.goal.minimise != "cycles":
                        figures = replace(
                            figures, cycles=round(figures.cycles * margin), latency_ms=figures.latency_ms * margin
                        )
                    else:
                        figures = replace(figures, sram_bytes=round(figures.sram_bytes * (1 + (margin - 1) / 3)))
                    yield _Proposal(variant, estimate, self._key(figures))

    def _best(self, variants: Sequence[Variant], margin: float = 1.0, untried: bool = False) -> _Proposal:
        def key(proposal: _Proposal) -> tuple[object, ...]:
            return untried and (proposal.variant, _identity(proposal.estimate)) in self._tried, proposal.key

        return min(self._ranked(variants, margin), key=key)

    def _grade(self) -> None:
        """Refine the segments that set the peak, in the best plan and in its neighbours on the frontier."""
        for variant in self.variants:
            at = variant.estimates.index(self._best([variant]).estimate)
            nearest = sorted(enumerate(variant.estimates), key=lambda entry: (entry[0] > at + 2, abs(entry[0] - at)))
            segments = {
                (part.segment.first, part.segment.last): part.segment
                for _, estimate in nearest
                for part in estimate.parts
                if part.segment.tilings and part.peak_bytes >= _NEAR_PEAK * estimate.peak_bytes
            }
            if variant.planner.grade(list(segments.values())[:_MOST_GRADED_SEGMENTS]):
                variant.replan()

    def _prepare(self) -> None:
        """Try each preparation where the best variant's peak is, and build on it if it promises a gain."""
        for name, description, prepare in _PREPARATIONS:
            leader = self._best(self.variants)
            model, count = prepare(leader.variant, leader.estimate)
            if count and (profile := self._judge([(model, VelaOptions())])[0]):
                places = f"{count} places" if count > 1 else "1 place"
                self.add(model, with_rewrite(leader.variant.profile, profile, name, f"{description} ({places})"))

    def _compile(self, proposals: Sequence[_Proposal], learn: bool = True) -> None:
        models = [proposal.variant.build(proposal.estimate) for proposal in proposals]
        requests = [(model, self._options(proposal, learn)) for model, proposal in zip(models, proposals, strict=True)]
        results = self._judge(requests)
        for proposal, model, result in zip(proposals, models, results, strict=True):
            variant, estimate = proposal.variant, proposal.estimate
            self._spent_steps += estimate.steps
            if result is not None:
                figures = result.figures
                _log.info("Tiled: %s bytes of SRAM, %s cycles", f"{figures.sram_bytes:,}", f"{figures.cycles:,}")
                self.candidates.append(variant.describe(estimate, result))
                if learn:
                    variant.learn(estimate, model, result)
        for variant in dict.fromkeys(proposal.variant for proposal in proposals) if learn else ():
            variant.replan()

    def _options(self, proposal: _Proposal, for_goal: bool) -> VelaOptions:
        if self.judge.target.system.arena != "Sram":
            return VelaOptions()
        peak, predicted = proposal.estimate.peak_bytes, proposal.variant.predict(proposal.estimate)
        room = self.judge.arena_for(self.goal, predicted) if for_goal and self.goal.minimise != "sram" else None
        # Half of any room to spare goes to Vela's buffers, and half to the gaps that its allocator leaves.
        return VelaOptions(arena_cache_bytes=-(-max(peak, (peak + (room or 0)) // 2) // 16) * 16)

    def _judge(self, requests: Sequence[tuple[Model, VelaOptions]]) -> list[Candidate | None]:
        found: list[Candidate | None] = []
        for result in self.judge.judge_many([(write_model(model), options) for model, options in requests]):
            if isinstance(result, VelaError):
                self.notes.append(f"A tiling was dropped, because Vela failed on it: {result}")
            elif result.figures.cpu_operators > max(v.profile.figures.cpu_operators for v in self.variants):
                self.notes.append("A tiling was dropped, because Vela would run some of its pieces on the CPU.")
            else:
                found.append(result)
                continue
            found.append(None)
        return found


def _identity(estimate: Estimate) -> object:
    """Plans that differ only away from their peak are not worth a compilation each."""
    return tuple(part.segment for part in estimate.parts if part.peak_bytes >= _NEAR_PEAK * estimate.peak_bytes)


def _near_peak(estimate: Estimate) -> set[int]:
    parts = [part for part in estimate.parts if part.peak_bytes >= _NEAR_PEAK * estimate.peak_bytes]
    return {position for part in parts for position in part.segment.positions}


def _recompute(variant: Variant, estimate: Estimate) -> tuple[Model, int]:
    flow, peak = variant.flow, _near_peak(estimate)
    stored = (flow.nodes[part.segment.last].output for part in estimate.parts)
    large = [tensor for tensor in stored if variant.planner.size(tensor) * 6 >= estimate.peak_bytes]
    held = [t for t in large if t in flow.readers and any(flow.writers[t] <= at <= flow.readers[t][-1] for at in peak)]
    return recompute_skips(variant.model, flow, held)


def _group(variant: Variant, estimate: Estimate) -> tuple[Model, int]:
    return group_channels(variant.model, variant.flow, _near_peak(estimate))


_PREPARATIONS = (
    ("recomputed_skips", "A skip connection is computed again from a smaller tensor, not held", _recompute),
    ("channel_groups", "A wide layer and the depthwise one after it run a few channels at a time", _group),
)
