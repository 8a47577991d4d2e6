"""What the stages and the searches did, and what they chose from."""

from collections.abc import Sequence

from npu_gate.report import wording
from npu_gate.report.html.charts import Axis, Dot, Rule, legend, scatter_chart
from npu_gate.report.html.markup import Content, Markup, folded, join, name, section, table, tag, with_names
from npu_gate.report.html.profile import limit_rules
from npu_gate.report.model import Figures, Point, Report
from npu_gate.report.wording import TITLES, counted, rounded
from npu_gate.units import format_bytes

_COMPARED = ("sram_bytes", "flash_bytes", "cycles")
_PLOTTED = (*_COMPARED, "dram_bytes", "latency_ms")
_OBJECTIVES = {"sram": "sram_bytes", "flash": "flash_bytes", "cycles": "cycles"}
_REWRITES_SHOWN = 8


def changed(figure: str, before: float | None, after: float | None) -> Markup:
    """`after`, with how far it is from `before`."""
    if before is None or after is None:
        return join(None if after is None else rounded(figure, after))
    amount = wording.change(before, after)
    if figure == "accuracy":
        amount = f"{after - before:+.2f}".replace("-", "−") if after != before else ""
    better = (after > before) == (figure == "accuracy")
    return join([rounded(figure, after), " ", tag("small.good" if better else "small.bad", amount) if amount else None])


def stages_section(report: Report) -> Markup | None:
    if not report.stages:
        return None
    steps: list[tuple[str, str, Figures | None]] = [(s.name, s.description, s.figures) for s in report.stages]
    # Figures before `compile` are stock Vela's already.
    if report.schedule and report.stages[-1].name == "compile" and not any(s.figures for s in report.stages[-2:-1]):
        steps.insert(-1, ("stock Vela", "The best of Vela's own options, for comparison", report.schedule.stock))
    shown = [*_COMPARED, *(["accuracy"] if any(f and f.accuracy is not None for _, _, f in steps) else [])]
    latest: dict[str, float | None] = dict.fromkeys(shown)
    rows: list[list[Content]] = []
    for stage, description, figures in steps:
        values = {figure: getattr(figures, figure, None) for figure in shown}
        if stage == "compile" and report.schedule and values["cycles"]:
            latest["cycles"] = wording.stock_cycles(report.schedule, values["cycles"]) or latest["cycles"]
        rows.append([stage, description, *(changed(figure, latest[figure], values[figure]) for figure in shown)])
        latest |= {figure: value for figure, value in values.items() if value is not None}
    head = ["Stage", "What it did", *(TITLES[figure] for figure in shown)]
    basis = tag(
        "p",
        "Each change is from the row above. Rows before compile show stock Vela's best build. A gain in "
        "cycles is given only as far as a count of the command streams bears it out.",
    )
    return section("What each stage gained", basis, table(head, rows, "<<" + ">" * len(shown)))


def _frontier(
    report: Report, points: Sequence[Point], labels: Sequence[str], across: str, up: str, stock_means: str
) -> Markup | None:
    dots = []
    for point, label in zip(points, labels, strict=True):
        x, y = getattr(point.figures, across), getattr(point.figures, up)
        if x is not None and y is not None:
            style = "chosen" if point.chosen else "stock" if point.stock else "other"
            tip = f"{point.label}: {TITLES[across]} {rounded(across, x)}, {TITLES[up].lower()} {rounded(up, y)}"
            dots.append(Dot(x, y, style, tip, label))
    if not dots:
        return None
    axes = [Axis(TITLES[figure], figure.endswith("_bytes")) for figure in (across, up)]
    chart = scatter_chart(dots, axes[0], axes[1], _limits(report, across), _limits(report, up))
    meanings = {"chosen": "chosen", "stock": stock_means, "other": "also found"}
    return tag("div", chart, legend({s: text for s, text in meanings.items() if any(d.style == s for d in dots)}))


def _budgeted(report: Report, uncompressed: Figures | None) -> str:
    """The figure that compression was for: the one furthest past its limit, or else the one to minimise."""
    excesses = {
        budget.budget: before / (budget.limit or 1)
        for budget in report.budgets
        if budget.origin != "baseline"
        and budget.budget in _PLOTTED
        and (before := getattr(uncompressed, budget.budget, None))
    }
    worst = max(excesses, key=excesses.__getitem__, default="")
    return worst if excesses.get(worst, 0) > 1 else _OBJECTIVES[report.provenance.settings.get("minimise", "cycles")]


def _limits(report: Report, figure: str) -> list[Rule]:
    rules = limit_rules(report, figure)
    if figure == "cycles":
        cycles_per_ms = report.target.clock_hz / 1000
        rules += [Rule(rule.value * cycles_per_ms, rule.label) for rule in limit_rules(report, "latency_ms")]
    if figure == "accuracy" and report.accuracy and report.accuracy.original is not None:
        original = report.accuracy.original
        rules += [Rule(original - rule.value, rule.label) for rule in limit_rules(report, "accuracy_drop")]
    return rules


def schedule_section(report: Report) -> Markup | None:
    schedule = report.schedule
    if schedule is None:
        return None
    rows = [
        [
            with_names(rewrite.description),
            wording.savings(
                rewrite.sram_bytes_saved,
                rewrite.cycles_saved if rewrite.confirmed_cycles_saved is None else rewrite.confirmed_cycles_saved,
                rewrite.flash_bytes_saved,
            ),
        ]
        for rewrite in schedule.rewrites
    ]
    head, rest = ["Exact rewrite", "Effect"], rows[_REWRITES_SHOWN:]
    floor = schedule.floor_bytes
    start = schedule.rewrites_start
    basis = start and (
        f"The rewrites' effects add up from Vela's fastest build with no limit on SRAM, which takes "
        f"{format_bytes(start.sram_bytes)} and {rounded('cycles', start.cycles)} cycles."
    )
    remarks = (
        tag("p", wording.gain_on_stock(report)),
        tag("p", basis) if basis and rows else None,
        table(head, rows[:_REWRITES_SHOWN], "<<") if rows else tag("p", "The build is Vela's own, with no rewrites."),
        folded(counted(len(rest), "more rewrite"), table(head, rest, "<<")) if rest else None,
        tag("p", f"No exact schedule holds the tensors in less than {format_bytes(floor)}.") if floor else None,
        folded("Tried and dropped", tag("ul", (tag("li", with_names(t)) for t in schedule.dropped)))
        if schedule.dropped
        else None,
    )
    labels = [
        "chosen" if point.chosen else "stock Vela" if point.stock and point.figures == schedule.stock else ""
        for point in schedule.frontier
    ]
    across = "flash_bytes" if report.provenance.settings.get("minimise") == "flash" else "sram_bytes"
    chart = _frontier(report, schedule.frontier, labels, across, "cycles", "stock Vela")
    return section("Builds to choose from", tag("div.split", chart, tag("div", remarks)))


def compression_section(report: Report) -> Markup | None:
    compression = report.compression
    if compression is None:
        return None
    methods = [*compression.methods, *(["fine-tuning"] if compression.fine_tuned else [])]
    rows = [[name(layer.name), f"{layer.sparsity:.0%}", str(layer.distinct_values)] for layer in compression.layers]
    layers = table(["Layer", "Zeros", "Distinct values"], rows, "<>>")
    points = compression.frontier
    across = _budgeted(report, next((point.figures for point in points if point.stock), None))
    shown = [*dict.fromkeys((*_COMPARED, across, "accuracy"))]
    labels = [f"{number}, chosen" if point.chosen else str(number) for number, point in enumerate(points, 1)]
    tried = [
        [
            tag("b.good", label) if point.chosen else label,
            point.label,
            *(rounded(figure, getattr(point.figures, figure)) for figure in shown),
        ]
        for point, label in zip(points, labels, strict=True)
    ]
    head = ["", "Candidate", *(TITLES[figure] for figure in shown)]
    return section(
        "Compression",
        tag("p", f"Weights were changed by {wording.listed(methods)}." if methods else "No weight was changed."),
        _frontier(report, points, labels, across, "accuracy", "uncompressed"),
        table(head, tried, "<<" + ">" * len(shown)) if tried else None,
        folded(counted(len(rows), "layer"), layers) if rows else None,
    )
