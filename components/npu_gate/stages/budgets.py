"""Holds figures against their limits, and says who is to blame for an excess."""

from collections.abc import Callable, Sequence

from npu_core.accuracy import Z_95
from npu_core.estimate import Figures
from npu_gate.report import model as report
from npu_gate.report.wording import TITLES
from npu_gate.stages.context import Context
from npu_gate.units import format_bytes, format_figure

_BLAMED = 5


def list_budgets(
    context: Context, figures: report.Figures, accuracy: report.Accuracy | None, error_percent: float
) -> list[report.Budget]:
    settings, asked, budgets = context.settings, context.user_limits.given(), []
    for name, limit in context.goal.limits.given().items():
        actual = getattr(figures, name)
        close = (
            name in ("cycles", "latency_ms")
            and actual is not None
            and abs(limit - actual) < actual * error_percent / 100
        )
        origin = "user" if asked.get(name) == limit else "target"
        budgets.append(
            report.Budget.model_validate(
                {"budget": name, "limit": limit, "actual": actual, "origin": origin, "within_error": close}
            )
        )
    if (least := settings.min_accuracy) is not None:
        close = bool(accuracy and accuracy.interval and accuracy.interval[0] < least < accuracy.interval[1])
        budgets.append(
            report.Budget(budget="accuracy", limit=least, actual=figures.accuracy, is_minimum=True, within_error=close)
        )
    if (most := settings.max_accuracy_drop) is not None:
        drop, error = (accuracy.drop, accuracy.drop_error) if accuracy else (None, None)
        close = drop is not None and abs(most - drop) < Z_95 * (error or 0)
        budgets.append(report.Budget(budget="accuracy_drop", limit=most, actual=drop, within_error=close))
    return budgets


def violation_of(
    budget: report.Budget, unknown_because: str = "", blame: Sequence[report.Blame] = ()
) -> report.Violation:
    """For a budget that is not met."""
    name, title = budget.budget, TITLES[budget.budget]
    whose = {"user": "the budget", "target": "the target's capacity", "baseline": "what the baseline allows"}[
        budget.origin
    ]
    limit = f"{whose} of {format_figure(name, budget.limit)}"
    if budget.headroom is None:
        message = f"{title}: unknown, so it cannot be held to {limit}. {unknown_because}".strip()
    else:
        excess = format_figure("accuracy_drop" if name == "accuracy" else name, -budget.headroom)
        side = "under" if budget.is_minimum else "over"
        message = f"{title}: {format_figure(name, budget.actual)} is {excess} {side} {limit}."
    excess_amount = None if budget.headroom is None else -budget.headroom
    return report.Violation(
        budget=name, limit=budget.limit, actual=budget.actual, excess=excess_amount, message=message, blame=tuple(blame)
    )


def blame_for(
    name: str, figures: Figures, memory: report.MemoryUse, layers: Sequence[report.Layer], target: report.Target
) -> list[report.Blame]:
    def worst(amount: Callable[[report.Layer], int], detail: Callable[[int], str]) -> list[report.Blame]:
        ranked = sorted((layer for layer in layers if amount(layer)), key=amount, reverse=True)
        return [
            report.Blame(name=layer.name, detail=f"{layer.kind}, {detail(amount(layer))}") for layer in ranked[:_BLAMED]
        ]

    match name:
        case "sram_bytes" | "dram_bytes":
            where = "Sram" if name == "sram_bytes" else "Dram"
            parts = [(t.name, t.size_bytes, "alive at the peak") for t in memory.peak_tensors if where == "Sram"]
            if target.arena == where:
                parts = parts or [("the arena's tensors", figures.tensor_bytes, "in all")]
                parts.append(("the runtime", figures.reserve_bytes, "for TFLM's own structures"))
            if target.constants == where:
                parts.append(("the compiled file", figures.flash_bytes, f"which {target.memory_mode} keeps there"))
            parts.sort(key=lambda part: -part[1])
            return [
                report.Blame(name=what, detail=f"{format_bytes(size)}, {why}") for what, size, why in parts[:_BLAMED]
            ]
        case "flash_bytes":
            return worst(lambda layer: layer.weight_bytes, lambda size: f"{format_bytes(size)} of weights")
        case "cycles" | "latency_ms":
            uncosted = [layer for layer in layers if not layer.on_npu and layer.cycles is None]
            return [
                report.Blame(name=layer.name, detail=f"{layer.kind} has no cost model") for layer in uncosted[:_BLAMED]
            ] or worst(lambda layer: layer.cycles or 0, lambda cycles: f"{cycles:,} cycles")
        case "cpu_operators":
            return [
                report.Blame(name=layer.name, detail=f"{layer.kind}: {layer.cpu_reason}")
                for layer in layers
                if not layer.on_npu
            ][:_BLAMED]
    return []
