"""The report as one page, with no scripts, links or other files, so that it works in a sandboxed frame."""

from pathlib import Path

from npu_gate.report.html import gains, profile, record, verdict
from npu_gate.report.html.markup import Markup, tag
from npu_gate.report.model import Report

_PARTS = (
    verdict.verdict_header,
    verdict.budget_cards,
    verdict.violations_section,
    verdict.advice_section,
    profile.memory_section,
    profile.cycles_section,
    gains.schedule_section,
    gains.stages_section,
    gains.compression_section,
    profile.weights_section,
    record.checks_section,
    record.baseline_section,
    verdict.notes_section,
    profile.layers_section,
    record.interface_section,
    record.provenance_section,
)
_METADATA = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def render_html(report: Report) -> str:
    title = f"{'Passed' if report.passed else 'Failed'}: {report.provenance.source.name} on {report.target.name}"
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    head = tag("head", _METADATA, tag("title", title), tag("style", style))
    body = tag("body", tag("main", ((part(report), Markup("\n")) for part in _PARTS)))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"
