"""One table and one verdict from the verdicts of a run's branches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npu_core.support.errors import InputError
from npu_gate.report.matrix import Matrix, Row, render_matrix_html
from npu_gate.report.model import Report
from npu_gate.workspace.artifact import parse_record, read_input
from npu_gate.workspace.branches import Branch
from npu_gate.workspace.output import REPORT, OutputFolder
from npu_gate.workspace.verdict import GateFailed

SUMMARY = "summary.json"
_PAGES = ("report.html", "summary.md", "junit.xml", SUMMARY)


@dataclass(frozen=True)
class Verdict:
    """The verdict on a whole run."""

    matrix: Matrix
    reports: tuple[Report, ...]
    """Of the rows that have figures, in their order."""

    @property
    def passed(self) -> bool:
        return self.matrix.passed

    @property
    def report(self) -> Report:
        """Refuses a run of several builds, where one report's pass could be taken for the run's."""
        if len(self.matrix.rows) > 1:
            raise InputError("This run has several builds. Use `passed` for its verdict, and `reports` for theirs.")
        return self.reports[0]

    @property
    def is_single(self) -> bool:
        return not self.matrix.rows[0].folder

    @property
    def judged(self) -> list[tuple[Row, Report]]:
        return list(zip((row for row in self.matrix.rows if row.figures), self.reports, strict=True))

    def check(self) -> None:
        if not self.passed:
            raise GateFailed([report for row, report in self.judged if row.required and not row.passed])


def combine(results: Sequence[tuple[Branch, Report | str]]) -> Verdict:
    """Text in place of a report is the error that an optional branch ended in."""
    rows = tuple(_row(branch, result) for branch, result in results)
    required = [row.passed for row in rows if row.required]
    reports = tuple(result for _, result in results if isinstance(result, Report))
    return Verdict(Matrix(passed=bool(required) and all(required), rows=rows), reports)


def _row(branch: Branch, result: Report | str) -> Row:
    row = Row(model=branch.model, target=branch.target, folder=branch.folder, required=branch.required, passed=False)
    if isinstance(result, str):
        return row.model_copy(update={"reasons": (result,)})
    facts = {
        "target": result.target.name,
        "passed": result.passed
        and not result.violations
        and all(budget.met for budget in result.budgets)
        and all(proof.status != "failed" for proof in result.proofs),
        "sha256": result.sha256,
        "figures": result.figures,
        "reasons": tuple(violation.message for violation in result.violations),
    }
    return row.model_copy(update=facts)


def reserve_summary(out: OutputFolder, branches: Sequence[Branch]) -> None:
    """Makes the branches' folders part of `out`, and fails now if the summary could not be written beside them."""
    if folders := [branch.folder for branch in branches if branch.folder]:
        out.refuse_to_replace(REPORT, *_PAGES)
        out.adopt(*folders)


def write_summary(out: OutputFolder, verdict: Verdict) -> None:
    """Writes the table of several builds. A single branch's own report is its summary."""
    if verdict.is_single:
        return
    from npu_gate.report.junit import render_junit
    from npu_gate.report.markdown import render_matrix_markdown

    matrix = verdict.matrix
    junit = render_junit(verdict.reports, matrix.rows)
    pages = (render_matrix_html(matrix), render_matrix_markdown(matrix), junit, matrix.to_json())
    out.add({name: text.encode() for name, text in zip(_PAGES, pages, strict=True)})


def read_verdict(folder: Path) -> Verdict:
    """The verdict is worked out again from the reports, so a summary cannot pass what they do not."""
    if (folder / REPORT).is_file() or not (folder / SUMMARY).is_file():
        report = read_report(folder)
        return combine([(Branch("", report.target.name, True, ""), report)])
    stated, results = (
        parse_record(Matrix, read_input(folder / SUMMARY), folder / SUMMARY),
        list[tuple[Branch, Report | str]](),
    )
    for row in stated.rows:
        result = read_report(folder / row.folder) if row.figures or row.required else " ".join(row.reasons)
        results.append((Branch(row.model, row.target, row.required, row.folder), result))
    verdict = combine(results)
    if verdict.matrix != stated:
        raise InputError(f"{folder / SUMMARY} does not match the reports beside it. Run the gate again.")
    return verdict


def read_report(folder: Path) -> Report:
    if not (folder / REPORT).is_file():
        raise InputError(f"There is no {REPORT} in {folder}. Name a folder that `npu-gate run` or `gate` finished.")
    return parse_record(Report, read_input(folder / REPORT), folder / REPORT)
