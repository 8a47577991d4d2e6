"""A verdict as files, and as an exception."""

from collections.abc import Mapping, Sequence

from npu_core.support.errors import NpuGateError
from npu_gate.report.model import Report
from npu_gate.workspace.output import REPORT, OutputFolder


class GateFailed(NpuGateError):
    """The gate said no. `reports` are those of the builds that failed."""

    exit_status = 3

    def __init__(self, reports: Sequence[Report], others: Sequence[str] = ()) -> None:
        self.reports = tuple(reports)
        reasons = [
            f"{report.target.name}: {violation.message}" for report in reports for violation in report.violations
        ]
        super().__init__("\n".join(["The gate said no.", *reasons, *others]))


def write_verdict(out: OutputFolder, report: Report, artifacts: Mapping[str, bytes]) -> None:
    from npu_gate.report.html import render_html
    from npu_gate.report.junit import render_junit
    from npu_gate.report.markdown import render_markdown

    pages = {
        REPORT: report.to_json(),
        "report.html": render_html(report),
        "summary.md": render_markdown(report),
        "junit.xml": render_junit([report]),
    }
    out.write({**artifacts, **{name: text.encode() for name, text in pages.items()}})
