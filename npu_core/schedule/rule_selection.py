"""Tries the rules in order and keeps, site by site, what gains by both Vela's estimate and our own count."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from npu_core.estimate.figures import Figures
from npu_core.estimate.goal import Goal
from npu_core.estimate.judge import Candidate, Judge
from npu_core.graph import Model, write_model
from npu_core.schedule.gains import speedup
from npu_core.schedule.rules import RULES, Change, Rewritten, Rule
from npu_core.vela import VelaError

_log = logging.getLogger(__name__)

_WEIGHTS = {"cycles": (1.0, 0.02, 0.01), "sram": (0.5, 1.0, 0.05), "flash": (0.01, 0.01, 1.0)}
"""What a share of cycles, SRAM and flash is worth under each objective. Tiling can win SRAM back later."""
_LEAST_GAIN = 0.0004
_AGREEMENT = 1.01
"""The two estimates of one untouched model differ by about this much."""


@dataclass(frozen=True)
class RuleStep:
    """The model after one more rule, compiled with ample memory."""

    model: Model
    candidate: Candidate
    """Its `rewrites` list this step and all before it."""
    rule: str
    detail: str
    reshapes: bool
    """Whether this rule or an earlier one moved large tensors out of bricks."""


def select_rewrites(
    model: Model,
    judge: Judge,
    goal: Goal,
    effort: Literal["quick", "full"] = "full",
    rules: Sequence[Rule] = RULES,
    start: Candidate | None = None,
) -> list[RuleStep]:
    """The rules that gain, each building on the last. `start` is the build of `model` with ample memory, if known.

    "full" compiles once or twice for each rule that matches; "quick" applies them all and compiles once.
    """
    first = RuleStep(model, start or judge.judge(write_model(model)), "", "", reshapes=False)
    if effort == "quick":
        return _all_at_once(first, judge, goal, rules)
    steps = [first]
    for rule in rules:
        if (step := _best_step(steps[-1], rule, judge, goal)) is not None:
            _log.info("Rewrite %s: %s cycles", rule.name, f"{step.candidate.figures.cycles:,}")
            steps.append(step)
    return steps[1:]


def _apply(rule: Rule, model: Model, judge: Judge, skip: Collection[str] = ()) -> Rewritten | None:
    """Apply a rule. None is needed for a correct result, so one that trips over a graph must not end the run."""
    try:
        return rule.apply(model, judge.target, skip)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        _log.warning("Rewrite %s was dropped, because it failed on this model: %r", rule.name, error)
        return None


def _all_at_once(first: RuleStep, judge: Judge, goal: Goal, rules: Sequence[Rule]) -> list[RuleStep]:
    model, applied = first.model, []
    for rule in rules:
        if (rewritten := _apply(rule, model, judge)) is not None:
            model = rewritten.model
            applied.append(rule)
    name, detail = ", ".join(rule.name for rule in applied), "; ".join(rule.summary for rule in applied)
    step = _compile(first, model, judge, name, detail, any(rule.reshapes for rule in applied)) if applied else None
    return [step] if step and _is_worth_keeping(first, step, judge, goal) else []


def _best_step(last: RuleStep, rule: Rule, judge: Judge, goal: Goal) -> RuleStep | None:
    def attempt(rewritten: Rewritten | None) -> RuleStep | None:
        if rewritten is None:
            return None
        return _compile(last, rewritten.model, judge, rule.name, _describe(rule, rewritten.changes), rule.reshapes)

    everywhere = _apply(rule, last.model, judge)
    tried = [attempt(everywhere)]
    if everywhere and tried[0] and rule.separable:
        losers = _losing_sites(last, tried[0], everywhere.changes)
        if 0 < len(losers) < len(everywhere.changes):
            tried.append(attempt(_apply(rule, last.model, judge, losers)))
    ranked = sorted(filter(None, tried), key=lambda step: -_gain(last, step, goal))
    return next((step for step in ranked if _is_worth_keeping(last, step, judge, goal)), None)


def _is_worth_keeping(last: RuleStep, step: RuleStep, judge: Judge, goal: Goal) -> bool:
    """Whether Vela sees a gain that the count of the command stream does not turn into a loss."""
    if _gain(last, step, goal) <= _LEAST_GAIN:
        return False
    slowdown = 1 / speedup(judge, last.candidate, step.candidate).by_count
    if slowdown <= 1 or _gain(last, step, goal, slowdown) > _LEAST_GAIN:
        return True
    # Budgets are set on Vela's estimate. A graph that it overstates must not miss one for want of an equal graph.
    timed = [name for name in ("cycles", "latency_ms") if name in goal.limits.given()]
    was_over, is_over = (any(_is_over(goal, name, each.candidate.figures) for name in timed) for each in (last, step))
    if was_over and not is_over and judge.counted_cycles(step.candidate) <= _AGREEMENT * step.candidate.figures.cycles:
        return True
    is_spent_on_tiles = bool(timed) and goal.minimise == "sram"
    return slowdown <= _AGREEMENT and (was_over or is_spent_on_tiles)


def _describe(rule: Rule, changes: Sequence[Change]) -> str:
    return f"{rule.summary} ({changes[0].detail if len(changes) == 1 else f'{len(changes)} places'})"


def _compile(last: RuleStep, model: Model, judge: Judge, name: str, detail: str, reshapes: bool) -> RuleStep | None:
    try:
        candidate = judge.judge(write_model(model))
    except VelaError as error:
        _log.warning("Rewrite %s was dropped, because Vela failed on it: %s", name, error)
        return None
    return RuleStep(
        model, judge.with_rewrite(last.candidate, candidate, name, detail), name, detail, last.reshapes or reshapes
    )


def _gain(last: RuleStep, step: RuleStep, goal: Goal, slowdown: float | None = None) -> float:
    """The weighted logarithm of how many times better the figures became. A `slowdown` overrides Vela's cycles."""
    before, after = last.candidate.figures, step.candidate.figures
    after = after if slowdown is None else replace(after, cycles=round(before.cycles * slowdown))
    if after.cpu_operators > before.cpu_operators or not set(after.uncosted) <= set(before.uncosted):
        return -math.inf
    limit = goal.limits.cpu_operators
    if after.cpu_operators < before.cpu_operators and (
        before.uncosted or (limit is not None and before.cpu_operators > limit)
    ):
        return before.cpu_operators - after.cpu_operators
    cycles, sram, flash = _WEIGHTS[goal.minimise]
    cycles += _is_over(goal, "cycles", before, after) or _is_over(goal, "latency_ms", before, after)
    sram += _is_over(goal, "sram_bytes", before, after) / 4
    flash += 4 * _is_over(goal, "flash_bytes", before, after)
    weighted = zip((cycles, sram, flash), _sizes(before), _sizes(after), strict=True)
    return sum(weight * math.log(old / new) for weight, old, new in weighted)


def _sizes(figures: Figures) -> tuple[int, int, int]:
    return figures.cycles or 1, figures.sram_bytes or 1, figures.flash_bytes or 1


def _is_over(goal: Goal, name: str, *figures: Figures) -> bool:
    return any(getattr(each, name) > goal.limits.given().get(name, math.inf) for each in figures)


def _layer_cycles(step: RuleStep) -> tuple[Counter[str], set[str]]:
    """The cycles of each layer, and the layers that are on the CPU."""
    cycles: Counter[str] = Counter()
    on_cpu = set()
    for operation in step.candidate.build.steps:
        if operation.operator_index is not None:
            layer = step.model.graph.operators[operation.operator_index].layer
            cycles[layer] += operation.cycles
            if operation.on_cpu:
                on_cpu.add(layer)
    return cycles, on_cpu


def _losing_sites(last: RuleStep, step: RuleStep, changes: Sequence[Change]) -> set[str]:
    """A site answers for its own layers and, since it may change their layouts, for a share of its neighbours."""
    (before, was_on_cpu), (after, on_cpu) = _layer_cycles(last), _layer_cycles(step)
    sites = {layer: change.layers[0] for change in changes for layer in change.layers}
    owners: defaultdict[str, set[str]] = defaultdict(set, {layer: {site} for layer, site in sites.items()})
    producers = last.model.graph.producers()
    for operator in last.model.graph.operators:
        for source in (producers[tensor].layer for tensor in operator.inputs if tensor in producers):
            for layer, neighbour in ((source, operator.layer), (operator.layer, source)):
                if layer in sites and neighbour not in sites:
                    owners[neighbour].add(sites[layer])
    saved = dict.fromkeys(sites.values(), 0.0)
    for layer, answerable in owners.items():
        for site in answerable:
            saved[site] += (before[layer] - after[layer]) / len(answerable)
    rescued, stranded = ({sites.get(layer) for layer in moved} for moved in (was_on_cpu - on_cpu, on_cpu - was_on_cpu))
    return {site for site, cycles in saved.items() if site in stranded or (cycles <= 0 and site not in rescued)}
