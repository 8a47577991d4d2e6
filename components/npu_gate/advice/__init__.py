"""What to change, ranked by gain. A gain is measured by compiling again wherever the change can be made here."""

import logging
from collections.abc import Callable, Iterator

from npu_gate.advice import budgets, layers, options
from npu_gate.advice.context import AdviceContext, Ranked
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
    layers.dynamic_shapes,
    layers.layout_transposes,
    layers.float_islands,
    layers.refused_operators,
    options.other_memory_mode,
    options.larger_npu,
    options.smaller_weights,
)


def advise(work: ModelArtifact, report: Report, context: Context) -> tuple[Advice, ...]:
    """A run that passes with `--search off` is meant to be quick, so it gets only the advice that costs nothing."""
    may_compile = context.settings.search != "off" or not report.passed

    def compute() -> tuple[Advice, ...]:
        case = AdviceContext(work, report, context, may_compile=may_compile)
        found = sorted(
            (item for adviser in _ADVISERS for item in _consult(adviser, case)), key=lambda item: -item.weight
        )
        return tuple(item.advice for item in found[:MOST_ADVICE])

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


def _consult(adviser: Callable[[AdviceContext], Iterator[Ranked]], case: AdviceContext) -> list[Ranked]:
    try:
        return list(adviser(case))
    except Exception as error:  # the verdict is sound already, and an experiment on an odd graph must not lose it
        log.warning("Some advice is missing, because %s failed: %r", adviser.__name__, error)
        return []
