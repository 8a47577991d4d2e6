"""The search: stock Vela, then algebraic rewrites, then tilings; and the best build that proves identical."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from npu_core.estimate import Candidate, Goal, Judge
from npu_core.graph import read_model, write_model
from npu_core.schedule.acceptance import Check, choose
from npu_core.schedule.equivalence import Original
from npu_core.schedule.gains import Speedup, rank_builds, speedup
from npu_core.schedule.lower_bound import sram_floor
from npu_core.schedule.origins import with_distinct_names
from npu_core.schedule.rule_selection import RuleStep, select_rewrites
from npu_core.schedule.rules import RULES, padded_maximum
from npu_core.schedule.tiling.costs import cpu_operators
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS, TilingParameters
from npu_core.schedule.tiling.ranker import CHEAP_PREPARATIONS, PREPARATION_NAMES, PlanRanker
from npu_core.schedule.tiling.sampling import plans_for_cache, sample_frontier
from npu_core.schedule.tiling.trials import TilingEffort, Trials
from npu_core.support.errors import InputError
from npu_core.support.pareto import pareto_front
from npu_core.vela import VelaError, VelaOptions

TILING = "tiling"
REWRITE_NAMES = (*(rule.name for rule in RULES), *PREPARATION_NAMES, TILING)
"""What a search can be told to skip."""

_MOST_FAULTY_RULES = 2
"""The search starts again without a rule that spoils the outputs, but only so often."""
_SNUG_ARENAS = (0.7, 0.8)
"""With a little less than it wants, Vela sometimes finds a faster schedule."""


@dataclass(frozen=True)
class Schedule:
    """What a search found."""

    ranked: tuple[Candidate, ...]
    """Best first, without those that were dropped. Stock Vela's builds are always among them."""
    chosen: Candidate
    """The best that gives the original's outputs on the reference kernels and is accepted; `stock` if none is."""
    frontier: tuple[Candidate, ...]
    """By rising SRAM and falling cycles. Only `chosen` has been verified."""
    stock: Candidate
    """The best that Vela's own options give."""
    start: Candidate
    """The untouched model with ample memory, from which the first rewrite's saving is measured."""
    speedup: Speedup
    """Of `chosen` on `stock`."""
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
    accept: Check | None = None,
    skip: Collection[str] = (),
    parameters: TilingParameters = DEFAULT_PARAMETERS,
) -> Schedule:
    """The build of `model` that best serves `goal` and gives the same outputs.

    `accept` is a further check on a build; a reason that it returns drops the build for the next best. `skip` names
    the rewrites, out of `REWRITE_NAMES`, that must not be tried.
    """
    stock, source = judge.stock(model, goal), with_distinct_names(read_model(model))
    ample = judge.permitted(VelaOptions())
    start = next((candidate for candidate in stock if candidate.build.options == ample), stock[0])
    given = read_model(model).graph
    floor_bytes = sram_floor(given, cpu_operators(given, start.build)).bytes

    def outcome(ranked: Sequence[Candidate], chosen: Candidate, notes: Sequence[str]) -> Schedule:
        gain, distinct = speedup(judge, stock[0], chosen), tuple(dict.fromkeys(notes))
        return Schedule(tuple(ranked), chosen, frontier_of(ranked), stock[0], start, gain, floor_bytes, distinct)

    try:
        original = Original(model)
    except InputError as error:
        return outcome(stock, stock[0], [f"No rewrite was tried, because none could be verified. {error}"])

    def check(candidate: Candidate) -> str | None:
        return original.objection(candidate.build.model) or (accept(candidate) if accept else None)

    # Renaming may add operators, and a profile refers to operators by position.
    same_length = len(source.graph.operators) == len(given.operators)
    untouched = RuleStep(source, start if same_length else judge.judge(write_model(source)), "", "", reshapes=False)
    reference = stock[0] if goal.fits(stock[0].figures) else start
    faulty: list[str] = []
    notes: list[str] = []
    while True:
        builds, ancestors = _explore(untouched, stock, judge, goal, effort, {*skip, *faulty}, parameters, notes)
        ranked = rank_builds([*stock, *builds], judge, goal, reference)
        optional = set(REWRITE_NAMES) - {TILING} if len(faulty) < _MOST_FAULTY_RULES else ()
        choice = choose(ranked, [start, *ancestors], check, optional)
        notes += choice.notes
        if choice.faulty_rule is None:
            dropped = {id(candidate) for candidate in choice.dropped if candidate.rewrites}
            return outcome([c for c in ranked if id(c) not in dropped], choice.chosen or stock[0], notes)
        faulty.append(choice.faulty_rule)


def _explore(
    untouched: RuleStep,
    stock: Sequence[Candidate],
    judge: Judge,
    goal: Goal,
    effort: Literal["quick", "full"],
    skip: Collection[str],
    parameters: TilingParameters,
    notes: list[str],
) -> tuple[list[Candidate], list[Candidate]]:
    """The rewritten builds, and the builds that they were rewritten from. What is dropped is added to `notes`."""
    rules = [rule for rule in RULES if rule.name not in skip]
    steps = select_rewrites(untouched.model, judge, goal, effort, rules, start=untouched.candidate)
    ancestors = [step.candidate for step in steps]
    builds = [*ancestors, *(_under_other_options(ancestors[-1], judge, goal) if steps else [])]
    best = min([*stock, *builds], key=lambda candidate: goal.rank(candidate.figures))
    if TILING in skip or not _can_tile(best, judge):
        return builds, ancestors
    is_needed = _needs_tiles([untouched, *steps][-1].candidate, judge, goal)
    plain = [untouched, *(step for step in steps if not step.reshapes)]
    if is_needed:
        kept = {step.rule for step in steps if step.reshapes}
        later = [rule for rule in rules if rule.name in kept and not rule.reshapes]
        plain += select_rewrites(plain[-1].model, judge, goal, effort, later, start=plain[-1].candidate)
    bases = _bases(untouched, plain[-1], steps, parameters)
    quick = TilingEffort(rounds=1, finals=1, steps=parameters.quick_steps, thorough=False)
    bounds = quick if effort == "quick" else _effort_for(untouched, parameters)
    trials = Trials(PlanRanker(judge, goal, bounds.steps, skip, parameters), bounds)
    if is_needed:
        _tile(trials, bases, best)
        for prepared in trials.ranker.prepared:
            if prepared.rewrites[-1].name == padded_maximum.RULE.name:  # Vela's own cascade may now be enough
                builds += _under_other_options(prepared, judge, goal)
    elif bounds.thorough:
        _sample_tiles(trials, plain[-1], bases[0])
    notes += trials.notes
    return [*builds, *trials.candidates], [*ancestors, *(step.candidate for step in plain[1:]), *trials.ranker.prepared]


def frontier_of(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """The Pareto front of builds: those that no other beats on both SRAM and cycles."""
    return tuple(pareto_front(candidates, lambda c: (c.figures.sram_bytes, c.figures.cycles)))


def _bases(
    untouched: RuleStep, plain: RuleStep, steps: Sequence[RuleStep], parameters: TilingParameters
) -> list[RuleStep]:
    """The forms of the graph to tile, likeliest first. A rule that saves cycles may stand in the way of tiles."""
    grew = len(plain.model.graph.operators) > parameters.much_longer_ratio * len(untouched.model.graph.operators) + 4
    bases = (*steps[-1:], plain, untouched if grew else plain)
    return list({id(step): step for step in bases}.values())


def _under_other_options(rewritten: Candidate, judge: Judge, goal: Goal) -> list[Candidate]:
    model, ample = rewritten.build.model, rewritten.figures.tensor_bytes
    try:
        builds = judge.stock(model, goal)
    except VelaError:
        return []
    if goal.minimise == "cycles":
        requests = ((model, VelaOptions(arena_cache_bytes=round(ample * share))) for share in _SNUG_ARENAS)
        builds += [build for build in judge.judge_many(requests) if isinstance(build, Candidate)]
    return [
        judge.with_rewrite(rewritten, build, "options", f"Vela's options: {build.build.options}")
        for build in builds
        if build.build.options != rewritten.build.options
    ]


def _effort_for(untouched: RuleStep, parameters: TilingParameters) -> TilingEffort:
    """More layers and larger images need more tiles, and are worth a longer wait. Cheap trials get more rounds."""
    graph = untouched.model.graph
    input_bytes = sum(tensor.nbytes for tensor in graph.inputs)
    scale = max(len(graph.operators) / parameters.small_model_operators, input_bytes / parameters.small_input_bytes, 1)
    steps = min(round(parameters.base_steps * scale), parameters.most_steps)
    rounds = parameters.round_budget // (steps + untouched.candidate.build.encoded_weight_bytes // 1000)
    rounds = min(max(rounds, parameters.least_rounds), parameters.most_rounds)
    return TilingEffort(rounds=rounds, finals=1 if scale < 1.5 else 2, steps=steps, thorough=True)


def _can_tile(best: Candidate, judge: Judge) -> bool:
    """The linear allocator reuses no memory, so with it more tensors only cost more."""
    return bool(best.figures.npu_calls and best.build.steps) and judge.base.allocator != "LinearAlloc"


def _needs_tiles(ample: Candidate, judge: Judge, goal: Goal) -> bool:
    """Whether the arena is what is minimised, or is over its budget in the build with ample memory."""
    in_sram, figures = judge.target.system.arena == "Sram", ample.figures
    used, limit = (
        (figures.sram_bytes, goal.limits.sram_bytes) if in_sram else (figures.dram_bytes, goal.limits.dram_bytes)
    )
    return (limit is not None and used > limit) or (goal.minimise == "sram" and in_sram)


def _tile(trials: Trials, bases: Sequence[RuleStep], best: Candidate) -> None:
    ranker, plain = trials.ranker, next(base for base in bases if not base.reshapes)
    for base in bases if trials.effort.thorough else [plain]:
        ranker.add(base.model, base.candidate)
    if trials.effort.thorough:
        # A preparation may open the way for tiles that a reshaped graph would still bar.
        reshaped = [variant for variant, base in zip(ranker.variants, bases, strict=True) if base.reshapes]
        useful = ranker.prepare(
            ranker.best([v for v in ranker.variants if v not in reshaped]).variant, PREPARATION_NAMES
        )
        for variant in reshaped:
            ranker.prepare(variant, {*CHEAP_PREPARATIONS, *useful})
    ranker.keep_distinct()
    trials.run(best.figures)


def _sample_tiles(trials: Trials, plain: RuleStep, fastest: RuleStep) -> None:
    """Compile a few plans for the frontier, and those whose tiles may be faster in the cache of an arena in DRAM."""
    ranker, judge = trials.ranker, trials.judge
    variant = ranker.add(plain.model, plain.candidate)
    picks = [(variant, estimate) for estimate in sample_frontier(variant)]
    cache_bytes = judge.permitted(VelaOptions()).arena_cache_bytes or judge.target.system.cache_bytes
    if judge.target.system.arena != "Sram" and cache_bytes and fastest.candidate.figures.tensor_bytes > cache_bytes:
        variant = variant if fastest is plain else ranker.add(fastest.model, fastest.candidate)
        picks += [(variant, estimate) for estimate in plans_for_cache(variant, cache_bytes)]
    trials.finish([trials.trial(*pick) for pick in dict.fromkeys(picks)])
