"""The top of the page: the verdict, each budget's headroom, and what to do."""

from npu_gate.report import wording
from npu_gate.report.html.markup import Markup, name, section, sentence, tag
from npu_gate.report.model import Report, Violation

_STATES = {"proved": "good", "failed": "bad", "waived": "warn"}


def verdict_header(report: Report, summary_link: str | None) -> Markup:
    target = report.target
    system = [target.npu] * (target.npu != target.name) + [f"{target.clock_hz / 1e6:,g} MHz", target.memory_mode]
    state = "failed" if not report.passed else "waived" if wording.waivers(report) else "passed"
    return tag(
        "header",
        tag(f"strong.{state}", wording.verdict_word(report)),
        tag("div", tag("h1", report.provenance.source.name), tag("p", f"on {target.name}: {', '.join(system)}")),
        tag("a", "All builds of this run", href=summary_link) if summary_link else None,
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
    price = report.compression and report.compression.shortfall
    reasons = map(_violation, report.violations), tag("p", sentence(price)) if price else None
    return section("Why it failed", reasons) if report.violations else None


def _violation(violation: Violation) -> Markup:
    blame = tag("ul", (tag("li", name(culprit.name), ": ", culprit.detail) for culprit in violation.blame))
    return tag("div.violation", tag("p", sentence(violation.message)), blame if violation.blame else None)


def advice_section(report: Report) -> Markup | None:
    items = [
        tag("li", sentence(advice.text), " ", tag("small.badge", "recompiled") if advice.measured else None)
        for advice in report.advice
    ]
    basis = tag("p", "Each saving is measured from this build.") if any(a.measured for a in report.advice) else None
    return section("Advice", basis, tag("ol", items)) if items else None


def proofs_section(report: Report) -> Markup | None:
    items = [
        (
            tag("dt", tag(f"b.{_STATES[proof.status]}", proof.status.capitalize()), " ", tag("code", proof.name)),
            tag("dd", tag("b", proof.claim), " ", sentence(proof.evidence)),
        )
        for proof in report.proofs
    ]
    return section("Proofs", tag("dl", items)) if items else None


def notes_section(report: Report) -> Markup | None:
    return section("Notes", tag("ul", (tag("li", sentence(note)) for note in report.notes))) if report.notes else None
