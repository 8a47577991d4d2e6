"""The words for a figure that is past its limit."""

from collections.abc import Sequence

from npu_gate.report import model as report
from npu_gate.report.wording import TITLES
from npu_gate.units import format_figure, format_limit


def violation_of(
    budget: report.Budget, unknown_because: str = "", blame: Sequence[report.Blame] = ()
) -> report.Violation:
    """The violation of a budget that is not met."""
    name, title = budget.budget, TITLES[budget.budget]
    whose = {"user": "the budget", "target": "the target's capacity", "baseline": "what the baseline allows"}[
        budget.origin
    ]
    limit = f"{whose} of {format_limit(name, budget.limit, budget.unit)}"
    if budget.headroom is None:
        message = f"{title}: unknown, so it cannot be held to {limit}. {unknown_because}".strip()
    else:
        excess = format_figure("accuracy_drop" if name == "accuracy" else name, -budget.headroom, budget.unit)
        side = "under" if budget.is_minimum else "over"
        message = f"{title}: {format_figure(name, budget.actual, budget.unit)} is {excess} {side} {limit}."
    excess_amount = None if budget.headroom is None else -budget.headroom
    return report.Violation(
        budget=name, limit=budget.limit, actual=budget.actual, excess=excess_amount, message=message, blame=tuple(blame)
    )
