"""The sentences and rows that every form of the report shares."""

from dataclasses import dataclass
from typing import Literal

from npu_gate.budgets import BUDGETS
from npu_gate.report.model import Budget, Estimate, Layer, Report
from npu_gate.units import format_bytes, format_figure

TITLES = {figure: kind.title for figure, kind in BUDGETS.items()}
_ORIGINS = {"user": "budget", "target": "capacity", "baseline": "baseline's limit"}

State = Literal["met", "close", "failed", "free"]


def printable(text: str) -> str:
    """Control and direction characters spelt out, so that a name cannot move a cursor or reorder a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def short_name(name: str, width: int = 48) -> str:
    """TensorFlow joins the names of fused layers with semicolons; the first is the one that the user knows."""
    first = printable(name.partition(";")[0] or name)
    head = (width - 1) // 3
    return first if len(first) <= width else f"{first[:head]}…{first[head + 1 - width :]}"


def rounded(figure: str, value: float | None, unit: str | None = None) -> str:
    """Like `format_figure`, but sizes are in KiB or MiB."""
    return (
        format_bytes(value) if value is not None and figure.endswith("_bytes") else format_figure(figure, value, unit)
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def change(before: float | None, after: float | None) -> str:
    """Such as "−12.5%"; empty when nothing changed or nothing can be said."""
    if not before or after is None or before == after:
        return ""
    percent = 100 * (after - before) / before
    return f"{percent:+,.1f}%".replace("-", "−") if abs(percent) >= 0.05 else ""


def savings(sram_bytes: int, cycles: int, flash_bytes: int) -> str:
    """Such as "saves 12.0 KiB of SRAM; costs 3,000 cycles"."""
    amounts = [
        (sram_bytes, f"{format_bytes(abs(sram_bytes))} of SRAM"),
        (cycles, counted(abs(cycles), "cycle")),
        (flash_bytes, f"{format_bytes(abs(flash_bytes))} of flash"),
    ]
    sides = {"saves": [text for n, text in amounts if n > 0], "costs": [text for n, text in amounts if n < 0]}
    return "; ".join(f"{verb} {listed(texts)}" for verb, texts in sides.items() if texts)


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


@dataclass(frozen=True)
class FigureRow:
    """A figure and one of its limits, if it has any."""

    title: str
    value: str
    limit: str = ""
    remark: str = ""
    used: float | None = None
    """The share of the limit that is taken; more than one when it is passed."""
    state: State = "free"


def figure_rows(report: Report) -> list[FigureRow]:
    rows: list[FigureRow] = []
    for name in dict.fromkeys((*TITLES, *(budget.budget for budget in report.budgets))):
        budgets = [budget for budget in report.budgets if budget.budget == name]
        value = getattr(report.figures, name, None)
        if budgets:
            rows += map(_budget_row, budgets)
        elif value or name in ("sram_bytes", "cycles", "latency_ms", "cpu_operators"):
            rows.append(FigureRow(TITLES[name], rounded(name, value)))
    return rows


def _budget_row(budget: Budget) -> FigureRow:
    name, headroom = budget.budget, budget.headroom
    title, value = TITLES.get(name, name), rounded(name, budget.actual, budget.unit)
    limit = f"{'minimum' if budget.is_minimum else _ORIGINS[budget.origin]} {rounded(name, budget.limit, budget.unit)}"
    if budget.actual is None or headroom is None:
        return FigureRow(title, value, limit, "cannot be judged", None, "failed")
    amount = rounded("accuracy_drop" if name == "accuracy" else name, abs(headroom), budget.unit)
    remark = f"{amount} {'spare' if budget.met else 'short' if budget.is_minimum else 'over'}"
    need, have = (budget.limit, budget.actual) if budget.is_minimum else (budget.actual, budget.limit)
    return FigureRow(
        title,
        value,
        limit,
        (remark if headroom else "at the limit") + (", within the error" if budget.within_error else ""),
        max(need / have, 0) if have > 0 else 2.0 * (need > 0),
        "failed" if not budget.met else "close" if budget.within_error else "met",
    )


def estimate_sentence(estimate: Estimate) -> str:
    if estimate.npu_cycles is None:
        return "There is no estimate of cycles for this file."
    return estimate.calibration or (
        f"Cycles are estimates. Published timings differ from the NPU's by up to {estimate.known_error_percent:.0f}%"
        + ("; the CPU's are meant to err high." if estimate.cpu_cycles else ".")
    )


def mac_use(layer: Layer, npu: str) -> float | None:
    """The share of the NPU's multipliers that do the layer's work."""
    return layer.macs / (layer.cycles * int(npu.rpartition("-")[2])) if layer.on_npu and layer.cycles else None


def bits_per_weight(layer: Layer) -> float | None:
    return 8 * layer.weight_bytes / layer.weights if layer.weights and layer.weight_bytes else None


LAYER_HEAD = ("Operator", "Runs on", "Cycles", "Waiting", "MAC use", "SRAM", "Bits/weight")


def layer_cells(layer: Layer, npu: str) -> list[str]:
    use, bits = mac_use(layer, npu), bits_per_weight(layer)
    return [
        layer.kind + (f" ×{layer.pieces}" if layer.pieces > 1 else ""),
        "CPU" if not layer.on_npu else "folded" if layer.cycles == 0 else "NPU",
        "?" if layer.cycles is None else f"{layer.cycles:,}",
        f"{1 - (layer.compute_cycles or 0) / layer.cycles:.0%}" if layer.on_npu and layer.cycles else "",
        f"{use:.0%}" if use else "",
        format_bytes(layer.sram_bytes) if layer.sram_bytes else "",
        f"{bits:.1f}" if bits else "",
    ]
