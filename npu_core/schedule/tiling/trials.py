"""Sends the most promising plans to Vela, a pair at a time, and plans again from what comes back.

Placing a tiled graph's tensors can take Vela twenty times as long as scheduling it. Plans are therefore first compiled
with its trivial allocator, which gives the same cycles and the same live bytes, and only the best are finished.
"""

import copy
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from npu_core.estimate import Candidate, Figures, Judge
from npu_core.graph import Model, write_model
from npu_core.schedule.tiling.fragmentation import first_fit_bytes
from npu_core.schedule.tiling.planner import Estimate
from npu_core.schedule.tiling.ranker import Key, PlanRanker, Proposal
from npu_core.schedule.tiling.variant import GraphVariant
from npu_core.vela import VelaError, VelaOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TilingEffort:
    """Bounds the search by counts, so that its result does not depend on the machine."""

    rounds: int
    """The rounds of compilations without allocation, two to a round, before the best plans are finished."""
    finals: int
    """The further short passes of both kinds that may follow."""
    steps: int
    """The most that a plan may add to Vela's schedule. Compile time grows faster than they do."""
    thorough: bool


@dataclass(frozen=True, eq=False)
class _Trial:
    """A plan as a model for Vela, with the arena size to ask for."""

    variant: GraphVariant
    estimate: Estimate
    model: Model
    written: bytes
    arena_bytes: int | None


class Trials:
    """Compiles the ranker's plans, feeds the results back to it, and collects the finished builds."""

    def __init__(self, ranker: PlanRanker, effort: TilingEffort) -> None:
        self.ranker, self.effort, self.judge = ranker, effort, ranker.judge
        self.parameters = ranker.parameters
        self.candidates: list[Candidate] = []
        self.notes: list[str] = []
        self._in_sram = self.judge.target.system.arena == "Sram"
        self._tried: set[object] = set()
        self._unallocated: dict[_Trial, Figures] = {}
        self._gaps: dict[_Trial, int] = {}
        self._finished: set[_Trial] = set()
        self._allocated_steps = 0

    def run(self, best: Figures) -> None:
        """Look for builds that serve the goal better than `best`."""
        if self.effort.thorough:
            self.ranker.refine()
            self.ranker.tune_step_prices()
        for rounds in (self.effort.rounds, *[2] * self.effort.finals):
            for turn in range(rounds):
                bar = min([self._bar(best), *map(self._promise, self._waiting())])
                if not self._compile_without_allocation(self._proposals(bar, turn)):
                    break
            if self.effort.thorough and self._in_sram:
                self._compile_without_allocation(self._with_more_room())
                self._compile_without_allocation(self._with_less_room())
            finished = self._finish_the_best(best)
            # A further pass is for a budget that is still missed, or for a search that has cost little so far.
            is_cheap = self.effort.thorough and self._allocated_steps < self.effort.steps / 2
            if not finished or not (self._bar(best)[0] or is_cheap):
                return

    def _bar(self, best: Figures) -> Key:
        return min(map(self.ranker.key, (best, *(candidate.figures for candidate in self.candidates))))

    def _finish_the_best(self, best: Figures) -> bool:
        """Compile in earnest the trials that may beat the best build, while the allocator has time. False if none."""
        count, budget = len(self._finished), self._allocated_steps + self.effort.steps * self.effort.thorough
        # Where first fit leaves no gaps, the allocator is done at once and the figures are certain.
        certain = min((t for t in self._waiting() if not self._gaps[t]), key=self._hope, default=None)
        if certain and self._beats(self._hope(certain), self._bar(best)):
            self.finish([certain])
        while self._allocated_steps <= budget:
            bar = self._bar(best)
            hopeful = [t for t in sorted(self._waiting(), key=self._promise) if self._is_worth_allocating(t, bar)]
            if not hopeful:
                break
            self._allocated_steps += sum(trial.estimate.steps for trial in hopeful[:2])
            self.finish(hopeful[:2])
        return len(self._finished) > count

    def _is_worth_allocating(self, trial: _Trial, bar: Key) -> bool:
        """The allocator closes all the gaps of a short plan more often than not, and is quick about it."""
        is_short = trial.estimate.steps <= self.parameters.short_plan_steps
        return self._beats(self._hope(trial) if is_short else self._promise(trial), bar)

    def _hope(self, trial: _Trial) -> Key:
        """How well the trial serves the goal if the allocator leaves no gaps."""
        return self.ranker.key(self._unallocated[trial])

    def trial(self, variant: GraphVariant, estimate: Estimate) -> _Trial:
        model = variant.build(estimate)
        arena = estimate.arena_bytes if self._in_sram else None
        goal = self.ranker.goal
        if arena and goal.minimise != "sram" and (room := self.judge.arena_for(goal, variant.predict(estimate))):
            # Half of any room to spare goes to Vela's buffers, and half to the gaps that its allocator leaves.
            arena += max(room - estimate.peak_bytes, 0) // 2 if room < 2 * estimate.peak_bytes else 0
        return _Trial(variant, estimate, model, write_model(model), arena)

    def finish(self, trials: Sequence[_Trial]) -> None:
        self._finished.update(trials)
        for trial, result in self._compile(self.judge, trials):
            figures = result.figures
            _log.info("Tiled: %s bytes of SRAM, %s cycles", f"{figures.sram_bytes:,}", f"{figures.cycles:,}")
            self.candidates.append(trial.variant.describe(trial.estimate, result))
            if trial in self._unallocated:
                trial.variant.gap_bytes += max(figures.tensor_bytes - self._unallocated[trial].tensor_bytes, 0) // 2

    def _waiting(self) -> list[_Trial]:
        return [trial for trial in self._unallocated if trial not in self._finished]

    def _promise(self, trial: _Trial) -> Key:
        """How well the trial serves the goal with the gaps that the allocator is likely to leave."""
        figures, gaps = self._unallocated[trial], round(self._gaps[trial] * self.parameters.surviving_gap_share)
        return self.ranker.key(trial.variant.with_tensor_bytes(figures, figures.tensor_bytes + gaps))

    def _proposals(self, bar: Key, turn: int) -> list[_Trial]:
        """The best untried plan, and the best under a margin; each only if it promises to beat `bar`."""
        self.ranker.refine()
        found: list[Proposal] = []
        margins = self.parameters.margins
        for margin in (0.0, *margins[turn % len(margins) :], *margins[: turn % len(margins)]):
            proposal = self.ranker.best(margin=margin, but=self._tried)
            if len(found) < 2 and proposal.identity not in self._tried and self._beats(proposal.key, bar):
                self._tried.add(proposal.identity)
                found.append(proposal)
        return [self.trial(proposal.variant, proposal.estimate) for proposal in found]

    def _with_more_room(self) -> list[_Trial]:
        """Trials of a plan that is a little too slow, with more room for its weight buffers."""
        goal, known = self.ranker.goal, [*self._unallocated.values(), *(c.figures for c in self.candidates)]
        fitting = min((figures.tensor_bytes for figures in known if goal.fits(figures)), default=None)
        missed = [
            t
            for t in self._waiting()
            if 0 < goal.excess(self._unallocated[t]) < self.parameters.near_miss and t.arena_bytes
        ]
        missed = [t for t in missed if fitting is None or self._unallocated[t].tensor_bytes < 0.98 * fitting]
        if goal.minimise != "sram" or not missed:
            return []
        trial = min(missed, key=lambda t: goal.excess(self._unallocated[t]))
        self._finished.add(trial)
        least = self._unallocated[trial].tensor_bytes
        room = min((fitting or 2 * least) - least, least // 6)
        return [replace(trial, arena_bytes=least + room * share // 4) for share in (1, 3)] if room > least // 50 else []

    def _with_less_room(self) -> list[_Trial]:
        """Trials of the best plan with less room, since Vela fills all that it is given with buffers."""
        trial = min(self._waiting(), key=self._promise, default=None)
        if trial is None or not trial.arena_bytes:
            return []
        is_crowded = self._gaps[trial] >= self.parameters.wide_gap_share * trial.arena_bytes
        shares = (0.9, 0.75) if is_crowded else (0.97, 0.9) if self.ranker.goal.minimise == "sram" else ()
        return [replace(trial, arena_bytes=round(trial.arena_bytes * share)) for share in shares]

    def _compile_without_allocation(self, trials: Sequence[_Trial]) -> bool:
        hasty = copy.copy(self.judge)
        if self._in_sram:
            hasty.base = replace(hasty.base, allocator="LinearAlloc")
        for trial, result in self._compile(hasty, trials):
            trial.variant.learn(trial.estimate, trial.model, result)
            figures, self._gaps[trial] = result.figures, 0
            if self._in_sram:
                live = max(step.sram_bytes for step in result.build.steps)
                self._gaps[trial] = first_fit_bytes([a for a in result.build.allocations if a.memory == "Sram"]) - live
                figures = trial.variant.with_tensor_bytes(figures, live)
            self._unallocated[trial] = figures
            _log.info(
                "Tried tiles: about %s bytes of SRAM, %s cycles", f"{figures.sram_bytes:,}", f"{figures.cycles:,}"
            )
        for variant in dict.fromkeys(trial.variant for trial in trials):
            variant.replan()
        return bool(trials)

    def _compile(self, judge: Judge, trials: Sequence[_Trial]) -> Iterable[tuple[_Trial, Candidate]]:
        results = judge.judge_many([(t.written, VelaOptions(arena_cache_bytes=t.arena_bytes)) for t in trials])
        for trial, result in zip(trials, results, strict=True):
            if isinstance(result, VelaError):
                self.notes.append(f"A tiling was dropped, because Vela failed on it: {result}")
            elif result.figures.cpu_operators > trial.variant.profile.figures.cpu_operators:
                self.notes.append("A tiling was dropped, because Vela would run some of its pieces on the CPU.")
            else:
                yield trial, result

    def _beats(self, key: Key, bar: Key) -> bool:
        share = 1 - self.parameters.least_gain
        return key < (bar[0] * share, bar[1] * share)
