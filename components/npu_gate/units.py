"""Numbers as people like to read them."""

from decimal import Decimal

from npu_gate.budgets import BUDGETS


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= size:
            return f"{count / size:,.{1 if unit == 'KiB' else 2}f} {unit}"
    return f"{count:,.0f} B"


def format_limit(name: str, value: float, unit: str | None = None) -> str:
    """Like `format_figure`, but a limit on time keeps the digits that the user gave it."""
    return f"{_significant(value, 4)} ms" if name == "latency_ms" else format_figure(name, value, unit)


def _significant(value: float, digits: int) -> str:
    """In plain decimals, never with an exponent."""
    return format(Decimal(f"{value:.{digits}g}"), ",f")


def format_figure(name: str, value: float | None, unit: str | None = None) -> str:
    """A figure: exactly, but latency to the two digits that an estimate deserves.

    `unit` is that of a metric which is not in per cent.
    """
    if value is None:
        return "unknown"
    if unit is not None:
        return f"{value:.4g} {unit}".strip()
    match BUDGETS[name].unit if name in BUDGETS else "count":
        case "bytes":
            return f"{value:,.0f} B"
        case "ms":
            return f"{_significant(value, 2)} ms"
        case "%":
            return f"{value:.2f}%"
        case "points":
            return f"{value:.2f} points"
        case "own":
            return f"{value:.4g}"
    return f"{value:,.0f}"
