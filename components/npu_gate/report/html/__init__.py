"""The report as one page, with no scripts and no other files, so that it works in a sandboxed frame."""

from npu_gate.report.html import firmware, gains, profile, quantisation, record, verdict
from npu_gate.report.html.markup import page
from npu_gate.report.model import Report
from npu_gate.report.wording import verdict_word

_PARTS = (
    verdict.budget_cards,
    verdict.violations_section,
    verdict.advice_section,
    verdict.proofs_section,
    firmware.firmware_section,
    profile.memory_section,
    profile.cycles_section,
    gains.schedule_section,
    gains.stages_section,
    quantisation.quantisation_section,
    gains.compression_section,
    profile.weights_section,
    record.checks_section,
    record.baseline_section,
    verdict.notes_section,
    profile.layers_section,
    record.provenance_section,
)


def render_html(report: Report, summary_link: str | None = None) -> str:
    """`summary_link` leads to the summary of a run of several builds."""
    title = f"{verdict_word(report)}: {report.provenance.source.name} on {report.target.name}"
    return page(title, verdict.verdict_header(report, summary_link), *(part(report) for part in _PARTS))
