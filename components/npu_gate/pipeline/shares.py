"""Plans `--together`: gives each model the share of the joint budgets with which all of them do best."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from npu_core.estimate import Limits
from npu_core.estimate.shares import MEMORIES, Demand, choose_builds, excess, share_out
from npu_gate.budgets import RESOURCES
from npu_gate.checks.evidence import gather_evidence
from npu_gate.checks.together import lasting_bytes
from npu_gate.describe.system import describe_figures
from npu_gate.report.model import Figures
from npu_gate.stages.compile import compile_model
from npu_gate.workspace.artifact import ModelArtifact, Share
from npu_gate.workspace.context import Context

log = logging.getLogger(__name__)


def with_shares(models: Mapping[str, ModelArtifact], context: Context) -> dict[str, ModelArtifact]:
    """The models, each with its share of the budgets on the context's target."""
    log.info("Sharing the budgets of %s among %d models", context.named_target.name, len(models))
    goal, quick = context.goal, context.changed(context.settings.changed(search="off", verify=False))
    # What a model holds for good hardly depends on its build, and is the least that it takes from the others.
    held = {
        name: _demands(name, model, quick, Share(limits=goal.limits))[0].lasting_bytes for name, model in models.items()
    }
    options: list[list[tuple[Demand, Share]]] = []
    for name, model in models.items():
        limits = _less(goal.limits, [lasting for other, lasting in held.items() if other != name])
        places = (False, True) if context.may_hold_weights_in_sram and model.model else (False,)
        tries = [Share(limits=limits, weights_in_sram=place) for place in places]
        options.append([(demand, share) for share in tries for demand in _demands(name, model, context, share)])
    chosen = choose_builds([[demand for demand, _ in builds] for builds in options], goal)
    shares = [
        next(share for demand, share in builds if demand is best) for builds, best in zip(options, chosen, strict=True)
    ]
    favourites = [next(d for d, s in builds if s is share) for builds, share in zip(options, shares, strict=True)]
    if excess(chosen, goal.limits) or chosen != favourites:  # otherwise the searches need not run again
        shares = [
            replace(share, limits=limits) for share, limits in zip(shares, share_out(chosen, goal.limits), strict=True)
        ]
    return {
        name: model.with_history(shares=model.history.shares | {context.named_target.name: share})
        for (name, model), share in zip(models.items(), shares, strict=True)
    }


def _less(limits: Limits, others: list[Mapping[str, int]]) -> Limits:
    given = {memory: int(limit) for memory, limit in limits.given().items() if memory in MEMORIES}
    return replace(
        limits, **{memory: max(limit - sum(o[memory] for o in others), 0) for memory, limit in given.items()}
    )


def _demands(name: str, model: ModelArtifact, context: Context, share: Share) -> list[Demand]:
    """The builds that a search within `share` finds, the one that it chooses first."""
    context = context.changed(context.settings, share=share, weights_in_sram=share.weights_in_sram)
    built = compile_model(model, context) if model.model is not None or model.is_tosa else model
    evidence, schedule = gather_evidence(built, context), built.history.schedule
    # A lower bound on the cycles will do here. The gate holds no budget to be met by one.
    own = describe_figures(replace(evidence.figures, uncosted=()))
    others = [
        point.figures for point in (schedule.frontier if schedule else ()) if not point.chosen and point.figures.cycles
    ]
    runs, system = context.settings.runs_per_frame.get(name, 1), context.target.system

    def demand(figures: Figures) -> Demand:
        lasting = dict.fromkeys(MEMORIES, 0)
        for memory, size in (
            (system.arena, lasting_bytes(evidence.compiled, context.target, evidence.figures.arena_bytes)),
            (system.constants, figures.flash_bytes),
        ):
            if (key := f"{memory.lower()}_bytes") in lasting:
                lasting[key] += size
        return Demand({kind.figure: getattr(figures, kind.figure) for kind in RESOURCES.values()}, lasting, runs)

    return [demand(figures) for figures in (own, *others)]
