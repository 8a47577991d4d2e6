"""One table and one verdict from the verdicts of a run's branches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npu_core.support.errors import InputError
from npu_gate.report.matrix import Matrix, Row
from npu_gate.report.model import Report
from npu_gate.report.model.product import Product
from npu_gate.workspace.artifact import parse_record, read_input, sha256
from npu_gate.workspace.branches import Branch
from npu_gate.workspace.output import REPORT, OutputFolder
from npu_gate.workspace.verdict import GateFailed

SUMMARY, TOGETHER = "summary.json", "together.json"
Result = Report | Product | str
"""A branch's verdict, or the error that an optional branch ended in."""
_DESCRIPTIVE: Any = {"rows": {"__all__": {"source", "exceeded", "waived"}}}
_PAGES = ("report.html", "summary.md", "junit.xml", SUMMARY)


@dataclass(frozen=True)
class Verdict:
    """The verdict on a whole run."""

    matrix: Matrix
    reports: tuple[Report, ...]
    """Of the builds that have figures, in the order of their rows."""
    products: tuple[Product, ...]
    """With `--together`, the verdict on all the models, for each target."""

    @property
    def passed(self) -> bool:
        return self.matrix.passed

    @property
    def report(self) -> Report:
        """The only report. Among several, one's pass could be taken for the run's, so that is refused."""
        if len(self.matrix.rows) > 1:
            raise InputError("This run has several builds. Use `passed` for its verdict, and `reports` for theirs.")
        return self.reports[0]

    @property
    def is_single(self) -> bool:
        return not self.matrix.rows[0].folder

    @property
    def judged(self) -> list[tuple[Row, Report]]:
        return list(
            zip((row for row in self.matrix.rows if row.figures and not row.is_product), self.reports, strict=True)
        )

    @property
    def judged_together(self) -> list[tuple[Row, Product]]:
        return list(
            zip((row for row in self.matrix.rows if row.figures and row.is_product), self.products, strict=True)
        )

    def check(self) -> None:
        if not self.passed:
            raise GateFailed(
                [report for row, report in self.judged if row.required and not row.passed],
                [
                    f"{row.label}: {reason}"
                    for row in self.matrix.rows
                    if row.is_product and row.required
                    for reason in row.reasons
                ],
            )


def combine(results: Sequence[tuple[Branch, Result]]) -> Verdict:
    """The verdict on all branches."""
    rows = tuple(_row(branch, result) for branch, result in results)
    required = [row.passed for row in rows if row.required]
    reports = tuple(result for _, result in results if isinstance(result, Report))
    products = tuple(result for _, result in results if isinstance(result, Product))
    _refuse_unjudged_products(results, products)
    return Verdict(Matrix(passed=bool(required) and all(required), rows=rows), reports, products)


def _refuse_unjudged_products(results: Sequence[tuple[Branch, Result]], products: Sequence[Product]) -> None:
    """A model that is one of several on a chip has no verdict without theirs."""
    judged = {(product.target, member.sha256) for product in products for member in product.members}
    for branch, result in results:
        if (
            isinstance(result, Report)
            and branch.required
            and result.provenance.settings.get("together")
            and (result.target.name, result.sha256) not in judged
        ):
            raise InputError(
                f"{result.provenance.source.name} was built --together with other models, and there is no verdict on "
                "them all. Use the whole run's folder, and give the verdict step the run's settings."
            )


def _row(branch: Branch, result: Result) -> Row:
    row = Row(model=branch.model, target=branch.target, folder=branch.folder, required=branch.required, passed=False)
    if isinstance(result, str):
        return row.model_copy(update={"reasons": (result,)})
    holds = all(budget.met for budget in result.budgets) and all(proof.status != "failed" for proof in result.proofs)
    facts = {
        "passed": result.passed and holds and not result.violations,
        "figures": result.figures,
        "exceeded": tuple(budget.budget.removesuffix("_drop") for budget in result.budgets if not budget.met),
        "waived": tuple(proof.name for proof in result.proofs if proof.status == "waived"),
        "reasons": tuple(violation.message for violation in result.violations),
    }
    if isinstance(result, Product):
        facts |= {"target": result.target, "sha256": sha256(result.to_json().encode()), "is_product": True}
    else:
        facts |= {"target": result.target.name, "sha256": result.sha256, "source": result.provenance.source.name}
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
    from npu_gate.report.html import render_html
    from npu_gate.report.html.summary import render_matrix_html
    from npu_gate.report.junit import render_junit
    from npu_gate.report.markdown import render_matrix_markdown

    for row, report in verdict.judged:
        link = "../" * len(row.folder.split("/")) + "report.html"
        out.within(row.folder).add({"report.html": render_html(report, link).encode()})
    matrix = verdict.matrix
    junit = render_junit(verdict.reports, matrix.rows)
    pages = (render_matrix_html(matrix), render_matrix_markdown(matrix), junit, matrix.to_json())
    out.add({name: text.encode() for name, text in zip(_PAGES, pages, strict=True)})


def read_verdict(folder: Path) -> Verdict:
    """A folder's verdict, worked out again from its reports, so that a summary cannot pass what they do not."""
    if (folder / REPORT).is_file() or not (folder / SUMMARY).is_file():
        report = read_report(folder)
        return combine([(Branch("", report.target.name, True, ""), report)])
    stated = parse_record(Matrix, read_input(folder / SUMMARY), folder / SUMMARY)
    results: list[tuple[Branch, Result]] = []
    for row in stated.rows:
        result: Result = " ".join(row.reasons)
        if row.is_product:
            result = parse_record(Product, read_input(folder / row.folder / TOGETHER), folder / row.folder / TOGETHER)
        elif row.figures or row.required:
            result = read_report(folder / row.folder)
        results.append((Branch(row.model, row.target, row.required, row.folder), result))
    verdict = combine(results)
    # A summary of npu-gate 0.1 has fewer fields.
    if verdict.matrix.model_dump(exclude=_DESCRIPTIVE) != stated.model_dump(exclude=_DESCRIPTIVE):
        raise InputError(f"{folder / SUMMARY} does not match the reports beside it. Run the gate again.")
    return verdict


def read_report(folder: Path) -> Report:
    if not (folder / REPORT).is_file():
        raise InputError(f"There is no {REPORT} in {folder}. Name a folder that `npu-gate run` or `gate` finished.")
    return parse_record(Report, read_input(folder / REPORT), folder / REPORT)
