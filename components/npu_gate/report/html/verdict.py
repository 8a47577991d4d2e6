"""The top of the page: the verdict, each budget's headroom, and what to do."""

from npu_gate.report import wording
from npu_gate.report.html.markup import Markup, name, section, sentence, tag
from npu_gate.report.model import Report, Violation


def verdict_header(report: Report) -> Markup:
    target = report.target
    system = [target.npu] * (target.npu != target.name) + [f"{target.clock_hz / 1e6:,g} MHz", target.memory_mode]
    return tag(
        "header",
        tag("strong.passed" if report.passed else "strong.failed", "Passed" if report.passed else "Failed"),
        tag("div", tag("h1", report.provenance.source.name), tag("p", f"on {target.name}: {', '.join(system)}")),
    )


def budget_cards(report: Report) -> Markup:
    return tag("div.cards", map(_card, wording.figure_rows(report)))


def _card(row: wording.FigureRow) -> Markup:
    meter = None if row.used is None else tag("div.meter", tag("div", style=f"width:{min(row.used, 1):.1%}"))
    return tag(
        f"div.card.{row.state}",
        tag("h3", row.title),
        tag("b", row.value),
        meter,
        tag("p.remark", row.remark) if row.remark else None,
        tag("p", row.limit or "no budget"),
    )


def violations_section(report: Report) -> Markup | None:
    return section("Why it failed", map(_violation, report.violations)) if report.violations else None


def _violation(violation: Violation) -> Markup:
    blame = tag("ul", (tag("li", name(culprit.name), ": ", culprit.detail) for culprit in violation.blame))
    return tag("div.violation", tag("p", sentence(violation.message)), blame if violation.blame else None)


def advice_section(report: Report) -> Markup | None:
    items = [
        tag("li", sentence(advice.text), " ", tag("small.badge", "recompiled") if advice.measured else None)
        for advice in report.advice
    ]
    return section("Advice", tag("ol", items)) if items else None


def notes_section(report: Report) -> Markup | None:
    return section("Notes", tag("ul", (tag("li", sentence(note)) for note in report.notes))) if report.notes else None
