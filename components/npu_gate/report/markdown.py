"""summary.md, for a pull request, a CI job's page or Kubeflow's viewer."""

import re
from collections.abc import Sequence

from npu_gate.report import wording
from npu_gate.report.matrix import Matrix
from npu_gate.report.model import Baseline, Report
from npu_gate.units import format_figure

# Markup, and what GitHub makes a link or a mention of.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def as_text(text: str) -> str:
    """`text` on one line, with no meaning in Markdown."""
    return _ACTIVE.sub(r"\\\g<0>", wording.printable(text))


def render_markdown(report: Report) -> str:
    subject = f"{report.provenance.source.name} on {report.target.name}"
    blocks = [f"## {'Passed' if report.passed else 'Failed'}: {as_text(subject)}"]
    if report.violations:
        lines = []
        for violation in report.violations:
            lines.append(f"- **{as_text(violation.message.strip())}**")
            lines += [
                f"  - In {as_text(wording.short_name(blame.name))}: {as_text(blame.detail)}"
                for blame in violation.blame
            ]
        blocks.append("\n".join(lines))
    if report.compression and report.compression.shortfall:
        blocks.append(as_text(report.compression.shortfall))
    blocks += [f"**{as_text(text)}**" for text in wording.waivers(report)]
    rows = [[row.title, row.value, row.limit, row.remark] for row in wording.figure_rows(report)]
    blocks.append(_table([["Figure", "Value", "Limit", "Margin"], *rows]))
    if measured := report.accuracy or report.fidelity:
        blocks.append(as_text(measured.sentence()))
    if report.baseline:
        blocks += _baseline_blocks(report.baseline)
    if remarks := [*(advice.text for advice in report.advice), *report.notes]:
        blocks += ["### Advice and notes", "\n".join(f"- {as_text(remark)}" for remark in remarks)]
    target = report.target
    system = f"{target.npu}, {target.system_config}, {target.memory_mode}"
    blocks.append(as_text(f"Vela {report.compiler.version} for {system}. {wording.estimate_sentence(report.estimate)}"))
    blocks.append(as_text(report.verification.summary))
    blocks.append(f"SHA-256 {as_text(report.sha256)}")
    return "\n\n".join(blocks) + "\n"


def render_matrix_markdown(matrix: Matrix) -> str:
    reasons = [f"- On {as_text(row.label)}: {as_text(reason)}" for row in matrix.rows for reason in row.reasons]
    return "\n\n".join([f"## {matrix.headline}", _table(matrix.table()), "\n".join(reasons)]).rstrip() + "\n"


def _baseline_blocks(baseline: Baseline) -> list[str]:
    if baseline.version is None:
        return [f"There is no baseline at {as_text(baseline.location)} yet."]
    rows = [
        [
            wording.TITLES.get(change.figure, change.figure),
            format_figure(change.figure, change.before),
            format_figure(change.figure, change.after),
            wording.change(change.before, change.after),
        ]
        for change in baseline.changes
        if change.before or change.after
    ]
    blocks = [f"### Against {as_text(baseline.version[:12])}", _table([["Figure", "Baseline", "Now", "Change"], *rows])]
    return blocks + [as_text(difference) for difference in baseline.differences]


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = ("| " + " | ".join(map(as_text, row)) + " |" for row in rows)
    return "\n".join([heading, "|:--" + "|--:" * (len(rows[0]) - 1) + "|", *body])
