"""What to change, ranked by gain. A gain is measured by compiling again wherever the change can be made here."""

import logging
from collections.abc import Callable, Iterator

from npu_gate.advice import budgets, layers, options
from npu_gate.advice.context import HELPS, AdviceContext, Ranked
from npu_gate.report.model import Advice, Report
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cached
from npu_gate.workspace.context import Context

log = logging.getLogger(__name__)

MOST_ADVICE = 8
# In the order in which they get to spend the compilations.
_ADVISERS = (
    budgets.memory_floor,
    budgets.runtime_share,
    budgets.frontier_trade,
    budgets.uncertain_latency,
    options.float_edges,
    options.wider_search,
    layers.padded_channels,
    layers.layout_transposes,
    layers.float_islands,
    layers.refused_operators,
    options.other_memory_mode,
    options.larger_npu,
    options.smaller_weights,
    options.costly_repairs,
)


def advise(work: ModelArtifact, report: Report, context: Context) -> tuple[Advice, ...]:
    """The advice on a verdict. A quick run, one that passes with `--search off`, gets only what costs nothing."""
    may_compile = context.settings.search != "off" or not report.passed

    def compute() -> tuple[Advice, ...]:
        case = AdviceContext(work, report, context, may_compile=may_compile)
        found = sorted(
            (item for adviser in _ADVISERS for item in _consult(adviser, case)), key=lambda item: -item.weight
        )
        given = [item.advice for item in found[:MOST_ADVICE]]
        if case.exceeded and not any(item.weight >= HELPS for item in found):
            given = [*given[: MOST_ADVICE - 1], _nothing_fits(case)]
        return tuple(given)

    if not may_compile:
        return compute()
    facts = report.model_dump_json(exclude={"provenance", "baseline", "compiler"})
    inputs = (
        "advice",
        work.model or b"",
        work.history.options,
        facts,
    )
    return cached(context, tuple[Advice, ...], inputs, compute, "compile")


def _nothing_fits(case: AdviceContext) -> Advice:
    """What is left to try when no change that was tried meets the budgets."""
    settings, ways = case.context.settings, []
    if case.work.model is None:
        ways.append("give the model that this file was compiled from, so that it can be rewritten")
    else:
        ways += ["`--search full`"] if settings.search != "full" else []
        if case.report.compression is None and case.exceeded != {"cpu_operators"}:
            ways.append("compression, with `--max-accuracy-drop`, `--calibration` and `--evaluation`")
    untried = f" Not yet tried: {'; '.join(ways)}." if ways else " It takes a smaller model, or larger budgets."
    return Advice(text=f"Nothing that was tried meets the budgets.{untried}", measured=False)


def _consult(adviser: Callable[[AdviceContext], Iterator[Ranked]], case: AdviceContext) -> list[Ranked]:
    try:
        return list(adviser(case))
    except Exception as error:  # the verdict is sound already, and an experiment on an odd graph must not lose it
        log.warning("Some advice is missing, because %s failed: %r", adviser.__name__, error)
        return []
