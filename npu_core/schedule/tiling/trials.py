"""Sends the most promising plans to Vela, a pair at a time, and plans again from what comes back.

Placing a tiled graph's tensors can take Vela twenty times as long as scheduling it. Plans are therefore rehearsed with
its trivial allocator, which gives the same cycles and the same live bytes, and only the best are compiled in earnest.
"""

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

_LEAST_GAIN = 0.004
_MARGINS = (0.0, 0.08)
_NEAR_MISS = 0.15
_GAPS_LEFT = 0.25
"""About this share of a first placement's gaps survives the allocator's search."""
_WIDE_GAPS = 0.05


@dataclass(frozen=True)
class TilingEffort:
    """Bounds the search by counts, so that its result does not depend on the machine."""

    rehearsals: int
    finals: int
    """Rounds of each, with two compilations in a round."""
    steps: int
    """The most that a plan may add to Vela's schedule. Compile time grows faster than they do."""
    thorough: bool


@dataclass(frozen=True, eq=False)
class _Trial:
    variant: GraphVariant
    estimate: Estimate
    model: Model
    written: bytes
    arena_bytes: int | None


class Trials:
    def __init__(self, ranker: PlanRanker, effort: TilingEffort) -> None:
        self.ranker, self.effort, self.judge = ranker, effort, ranker.judge
        self.candidates: list[Candidate] = []
        self.notes: list[str] = []
        self._in_sram = self.judge.target.system.arena == "Sram"
        self._tried: set[object] = set()
        self._rehearsed: dict[_Trial, Figures] = {}
        self._gaps: dict[_Trial, int] = {}
        self._finished: set[_Trial] = set()

    def run(self, best: Figures) -> None:
        """Look for builds that serve the goal better than `best`."""
        ranker, spent = self.ranker, 0
        for final in range(self.effort.finals + 1):
            bar = min(map(ranker.key, (best, *(candidate.figures for candidate in self.candidates))))
            if not bar[0] and (final == self.effort.finals or spent > self.effort.steps / 2):
                return  # the extra round is for a budget that is still missed
            for _ in range(2 if final else self.effort.rehearsals):
                if not self._compile_without_allocation(
                    self._proposals(min([bar, *map(self._promise, self._waiting())]))
                ):
                    break
            if self.effort.thorough and self._in_sram:
                self._compile_without_allocation(self._with_more_room())
                self._compile_without_allocation(self._with_less_room())
            finalists = [t for t in sorted(self._waiting(), key=self._promise) if _beats(self._promise(t), bar)][:2]
            # The allocator's search takes time in proportion to the steps, and the pair runs side by side.
            spent += max((t.estimate.steps for t in finalists if self._gaps[t]), default=0)
            if not finalists or (final and spent > self.effort.steps and not bar[0]):
                return
            self.finish(finalists)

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
            if trial in self._rehearsed:
                trial.variant.gap_bytes += max(figures.tensor_bytes - self._rehearsed[trial].tensor_bytes, 0) // 2

    def _waiting(self) -> list[_Trial]:
        return [trial for trial in self._rehearsed if trial not in self._finished]

    def _promise(self, trial: _Trial) -> Key:
        figures = self._rehearsed[trial]
        return self.ranker.key(trial.variant.with_tensor_bytes(figures, figures.tensor_bytes + trial.variant.gap_bytes))

    def _proposals(self, bar: Key) -> list[_Trial]:
        self.ranker.grade()
        found: list[Proposal] = []
        for margin in _MARGINS:
            proposal = self.ranker.best(margin=margin, but=self._tried)
            if proposal.identity not in self._tried and _beats(proposal.key, bar):
                self._tried.add(proposal.identity)
                found.append(proposal)
        return [self.trial(proposal.variant, proposal.estimate) for proposal in found]

    def _with_more_room(self) -> list[_Trial]:
        """A plan that is a little too slow may only lack room for its weight buffers."""
        goal, known = self.ranker.goal, [*self._rehearsed.values(), *(c.figures for c in self.candidates)]
        fitting = min((figures.tensor_bytes for figures in known if goal.fits(figures)), default=None)
        missed = [t for t in self._waiting() if 0 < goal.excess(self._rehearsed[t]) < _NEAR_MISS and t.arena_bytes]
        if goal.minimise != "sram" or not missed:
            return []
        trial = min(missed, key=lambda t: goal.excess(self._rehearsed[t]))
        self._finished.add(trial)
        least = self._rehearsed[trial].tensor_bytes
        room = min((fitting or 2 * least) - least, least // 6)
        return [replace(trial, arena_bytes=least + room * share // 4) for share in (1, 3)] if room > least // 50 else []

    def _with_less_room(self) -> list[_Trial]:
        """Vela fills the room that it is given with buffers, which makes a crowded plan harder still to place."""
        trial = min(self._waiting(), key=self._promise, default=None)
        if trial is None or not trial.arena_bytes or self._gaps[trial] < _WIDE_GAPS * trial.arena_bytes:
            return []
        return [replace(trial, arena_bytes=round(trial.arena_bytes * share)) for share in (0.9, 0.75)]

    def _compile_without_allocation(self, trials: Sequence[_Trial]) -> bool:
        judge = self.judge
        base = replace(judge.base, allocator="LinearAlloc") if self._in_sram else judge.base
        hasty = Judge(
            judge.target, judge.compiler, base=base, strategy=judge.strategy, reserve_bytes=judge.reserve_bytes
        )
        for trial, result in self._compile(hasty, trials):
            trial.variant.learn(trial.estimate, trial.model, result)
            figures, self._gaps[trial] = result.figures, 0
            if self._in_sram:
                live = max(step.sram_bytes for step in result.build.steps)
                self._gaps[trial] = first_fit_bytes([a for a in result.build.allocations if a.memory == "Sram"]) - live
                figures = trial.variant.with_tensor_bytes(figures, live + round(self._gaps[trial] * _GAPS_LEFT))
            self._rehearsed[trial] = figures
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


def _beats(key: Key, bar: Key) -> bool:
    return key < (bar[0] * (1 - _LEAST_GAIN), bar[1] * (1 - _LEAST_GAIN))
