"""The search: stock Vela, then algebraic rewrites, then tilings; and the best build that proves identical."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from npu_core.errors import InputError
from npu_core.estimate import Candidate, Goal, Judge
from npu_core.graph import Model, read_model
from npu_core.schedule.floor import sram_floor
from npu_core.schedule.rules.selection import Step, select_rewrites
from npu_core.schedule.tiling.costs import cpu_operators
from npu_core.schedule.tiling.planner import Estimate
from npu_core.schedule.tiling.trials import Effort, Trials
from npu_core.schedule.tiling.variant import Variant
from npu_core.schedule.verify import Original
from npu_core.vela import VelaError, VelaOptions

_log = logging.getLogger(__name__)

_QUICK = Effort(rounds=1, steps=300, total_steps=600, thorough=False)
_SAMPLED_SLOWDOWNS = (1.1, 1.6)
_SAMPLED_STEPS = 300


@dataclass(frozen=True)
class Schedule:
    ranked: tuple[Candidate, ...]
    """Best first, without those that were dropped. Stock Vela's builds are always among them."""
    chosen: Candidate
    """The best, which is known to give the original's outputs on the reference kernels."""
    frontier: tuple[Candidate, ...]
    """By rising SRAM and falling cycles. Only `chosen` has been verified."""
    stock: Candidate
    """The best that Vela's own options give."""
    floor_bytes: int
    """No build holds its tensors in less."""
    notes: tuple[str, ...]
    """What was dropped, and why."""


def search(
    model: bytes,
    judge: Judge,
    goal: Goal,
    *,
    effort: Literal["quick", "full"] = "full",
    accept: Callable[[Candidate], str | None] | None = None,
) -> Schedule:
    """`accept` is a further check on a rewritten build; a reason that it returns drops the build for the next best."""
    stock, source = judge.stock(model, goal), read_model(model)
    ample = judge.permitted(VelaOptions())
    profile = next((candidate for candidate in stock if candidate.build.options == ample), stock[0])
    floor = sram_floor(source.graph, cpu_operators(source.graph, profile.build))
    try:
        original = Original(model)
    except InputError as error:
        note = f"No rewrite was tried, because none could be verified. {error}"
        return Schedule(tuple(stock), stock[0], frontier_of(stock), stock[0], floor.bytes, (note,))
    steps = select_rewrites(source, judge, goal, effort, start=profile)
    bases = _bases(Step(source, profile, "", "", reshapes=False), steps)
    found = [*stock, *(step.candidate for step in steps)]
    found += _under_other_options(bases[0], judge, goal) if steps else []
    trials = Trials(judge, goal, _QUICK if effort == "quick" else _effort_for(source))
    _tile(trials, bases, min(found, key=lambda candidate: goal.rank(candidate.figures)))
    ranked = sorted([*found, *trials.candidates], key=lambda candidate: goal.rank(candidate.figures))
    notes = list(trials.notes)
    while ranked[0].rewrites and (reason := original.objection(ranked[0]) or (accept and accept(ranked[0]))):
        dropped = ranked[0]
        notes.append(f"A build with {', '.join(r.name for r in dropped.rewrites)} was dropped: {reason}")
        _log.warning("%s", notes[-1])
        ranked = [candidate for candidate in ranked if candidate.build.model != dropped.build.model]
    return Schedule(tuple(ranked), ranked[0], frontier_of(ranked), stock[0], floor.bytes, tuple(dict.fromkeys(notes)))


def frontier_of(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """Those that no other beats on both SRAM and cycles."""
    found: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (c.figures.sram_bytes, c.figures.cycles)):
        if not found or candidate.figures.cycles < found[-1].figures.cycles:
            found.append(candidate)
    return tuple(found)


def _bases(untouched: Step, steps: Sequence[Step]) -> list[Step]:
    """The forms of the graph to tile, likeliest first. A rule that saves cycles may stand in the way of tiles."""
    in_bricks = [step for step in steps if not step.reshapes]
    return list({id(step): step for step in (*steps[-1:], *in_bricks[-1:], untouched)}.values())


def _under_other_options(step: Step, judge: Judge, goal: Goal) -> list[Candidate]:
    try:
        builds = judge.stock(step.candidate.build.model, goal)
    except VelaError:
        return []
    return [replace(candidate, rewrites=step.candidate.rewrites) for candidate in builds]


def _effort_for(model: Model) -> Effort:
    """More layers and larger images need more tiles, and are worth a longer wait."""
    graph = model.graph
    scale = max(len(graph.operators) / 40, sum(tensor.nbytes for tensor in graph.inputs) / 30_000)
    steps = round(600 * min(max(scale, 1), 2.5))
    return Effort(rounds=5, steps=steps, total_steps=round(steps * min(max(3 * scale, 3), 6)), thorough=True)


def _tile(trials: Trials, bases: Sequence[Step], best: Candidate) -> None:
    goal, system = trials.goal, trials.judge.target.system
    if not best.figures.npu_calls or not best.build.steps:
        return
    limit = goal.limits.sram_bytes if system.arena == "Sram" else goal.limits.dram_bytes
    ample = bases[0].candidate.figures
    cramped = limit is not None and (ample.sram_bytes if system.arena == "Sram" else ample.dram_bytes) > limit
    if cramped or (goal.minimise == "sram" and system.arena == "Sram"):
        for base in bases if trials.effort.thorough else bases[:2]:
            trials.add(base.model, base.candidate)
        trials.run(best.figures)
    elif trials.effort.thorough:
        base = next(base for base in bases if not base.reshapes)
        trials.add(base.model, base.candidate)
        trials.sample(_showcase)


def _showcase(variant: Variant) -> list[Estimate]:
    """Memory is ample, but the frontier should show what a little time would buy. With the arena in DRAM, tiles that
    fit the cache may also be faster."""
    modest = [e for e in variant.estimates if e.steps - variant.untiled_steps <= _SAMPLED_STEPS]
    fastest = variant.estimates[-1].cycles
    picks = (next((e for e in modest if e.cycles <= fastest * slowdown), None) for slowdown in _SAMPLED_SLOWDOWNS)
    return list({id(estimate): estimate for estimate in picks if estimate}.values())
