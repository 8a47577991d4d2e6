"""The proof that memory and time are within their limits, and who is to blame for an excess."""

from collections.abc import Callable, Sequence

from npu_core.estimate import Figures
from npu_gate.budgets import BUDGETS
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.limits import violation_of
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report
from npu_gate.units import format_bytes
from npu_gate.workspace.context import Context

_BLAMED = 5


def _prove(evidence: Evidence, draft: report.Report) -> Finding:
    budgets, uncosted = (
        list_budgets(evidence.context, draft.figures, draft.estimate.known_error_percent),
        evidence.figures.uncosted,
    )
    why = f"There is no cost model for {', '.join(uncosted)} on the CPU." if uncosted else "The file does not give it."
    violations = tuple(
        violation_of(budget, why, blame_for(budget.budget, evidence.figures, draft.memory, draft.layers, draft.target))
        for budget in budgets
        if not budget.met
    )
    return Finding("Sizes are read from the compiled file, and cycles are estimated.", violations, tuple(budgets))


def list_budgets(context: Context, figures: report.Figures, error_percent: float) -> list[report.Budget]:
    asked, budgets = context.user_limits.given(), []
    for name, limit in context.goal.limits.given().items():
        actual = getattr(figures, name)
        close = BUDGETS[name].is_estimate and actual is not None and abs(limit - actual) < actual * error_percent / 100
        origin = "user" if asked.get(name) == limit else "target"
        budgets.append(
            report.Budget.model_validate(
                {"budget": name, "limit": limit, "actual": actual, "origin": origin, "within_error": close}
            )
        )
    return budgets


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
                parts.append(("the runtime", figures.reserve_bytes, "for its own structures"))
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


PROOFS = (Proof("budgets", "The model is within every budget and capacity.", _prove, can_waive=False),)
