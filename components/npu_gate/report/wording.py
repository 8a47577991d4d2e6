"""The sentences and rows that every form of the report shares."""

from dataclasses import dataclass
from typing import Literal

from npu_gate.budgets import BUDGETS
from npu_gate.report.model import Budget, Estimate, Layer, Report, Schedule
from npu_gate.units import format_bytes, format_figure, format_limit

TITLES = {figure: kind.title for figure, kind in BUDGETS.items()}
_NEGLIGIBLE = 1e-6
_ORIGINS = {"user": "budget", "target": "capacity", "baseline": "baseline's limit"}

State = Literal["met", "close", "failed", "free"]


def printable(text: str) -> str:
    """Control and direction characters spelt out, so that a name cannot move a cursor or reorder a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def short_name(name: str, width: int = 48) -> str:
    """A layer's name, cut to `width`. Of the names that TensorFlow joins for fused layers, it keeps the first."""
    first = printable(name.partition(";")[0] or name)
    head = (width - 1) // 3
    return first if len(first) <= width else f"{first[:head]}…{first[head + 1 - width :]}"


def rounded(figure: str, value: float | None, unit: str | None = None) -> str:
    """Like `format_figure`, but sizes are in KiB or MiB."""
    return (
        format_bytes(value) if value is not None and figure.endswith("_bytes") else format_figure(figure, value, unit)
    )


def rounded_limit(figure: str, value: float, unit: str | None = None) -> str:
    return format_bytes(value) if figure.endswith("_bytes") else format_limit(figure, value, unit)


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
    origin = "minimum" if budget.is_minimum else _ORIGINS[budget.origin]
    limit = f"{origin} {rounded_limit(name, budget.limit, budget.unit)}"
    if budget.actual is None or headroom is None:
        return FigureRow(title, value, limit, "cannot be judged", None, "failed")
    amount = rounded("accuracy_drop" if name == "accuracy" else name, abs(headroom), budget.unit)
    remark = f"{amount} {'spare' if budget.met else 'short' if budget.is_minimum else 'over'}"
    need, have = (budget.limit, budget.actual) if budget.is_minimum else (budget.actual, budget.limit)
    return FigureRow(
        title,
        value,
        limit,
        ("at the limit" if budget.met and headroom <= _NEGLIGIBLE * budget.limit else remark)
        + (", within the error" if budget.within_error else ""),
        max(need / have, 0) if have > 0 else 2.0 * (need > 0),
        "failed" if not budget.met else "close" if budget.within_error else "met",
    )


def estimate_sentence(estimate: Estimate) -> str:
    if estimate.npu_cycles is None:
        return "There is no estimate of cycles for this file."
    return estimate.calibration or (
        f"Cycles are estimates. Published timings differ from the NPU's by up to {estimate.known_error_percent:.0f}%"
        + ("; the CPU's come from counted instructions." if estimate.cpu_cycles else ".")
    )


def mac_use(layer: Layer, npu: str) -> float | None:
    """The share of the NPU's multipliers that do the layer's work."""
    return layer.macs / (layer.cycles * int(npu.rpartition("-")[2])) if layer.on_npu and layer.cycles else None


def bits_per_weight(layer: Layer) -> float | None:
    return 8 * layer.weight_bytes / layer.weights if layer.weights and layer.weight_bytes else None


def stock_cycles(schedule: Schedule, cycles: float) -> float | None:
    """The cycles of stock Vela's build, but no more than the count of both command streams bears out."""
    return round(cycles * schedule.speedup.confirmed) if schedule.speedup else schedule.stock.cycles


def gain_on_stock(report: Report) -> str:
    """How the build compares with the best of Vela's own. Empty if it is that one."""
    schedule, figures = report.schedule, report.figures
    if schedule is None or not schedule.rewrites:
        return ""
    moved = {
        "SRAM": change(schedule.stock.sram_bytes, figures.sram_bytes),
        "cycles": change(stock_cycles(schedule, figures.cycles), figures.cycles) if figures.cycles else "",
        "flash": change(schedule.stock.flash_bytes, figures.flash_bytes),
    }
    gains = ", ".join(f"{title} {amount}" for title, amount in moved.items() if amount)
    return gains and f"Against stock Vela's best build{' of the same weights' * bool(report.compression)}: {gains}."


def waivers(report: Report) -> list[str]:
    return [f"Waived: {proof.name}. {proof.evidence}" for proof in report.proofs if proof.status == "waived"]


def verdict_word(report: Report) -> str:
    count = len(waivers(report))
    return "Failed" if not report.passed else f"Passed with {counted(count, 'waiver')}" if count else "Passed"


LAYER_TERMS = {
    "Operator": "What the layer does. ×4 means that it was cut into four tiles or pieces.",
    "Runs on": "The NPU or the CPU. A layer that is folded takes no time: it was merged into another, or removed.",
    "Cycles": "The estimated time, in cycles of the NPU's clock.",
    "Waiting": "The share of that time in which the NPU waits for memory.",
    "MAC use": "The share of the NPU's multipliers that do the layer's work.",
    "SRAM": "The most that is in use while the layer runs.",
    "Bits/weight": "The size of its weights as encoded for the NPU, scales and biases included. Plain int8 is 8.",
}
LAYER_HEAD = tuple(LAYER_TERMS)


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
