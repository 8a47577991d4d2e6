"""junit.xml: a suite for each build and a case for each budget, as CI servers show them."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from npu_gate.report.matrix import Row
from npu_gate.report.model import Report, Violation
from npu_gate.report.wording import printable
from npu_gate.units import format_figure, format_limit

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(reports: Sequence[Report], rows: Sequence[Row] = ()) -> str:
    """`rows` are those of a matrix, whose rows with figures belong to `reports` in order.

    What an optional target misses counts as skipped, since it does not fail the run.
    """
    root = Element("testsuites", name="npu-gate")
    judged = [row for row in rows if row.figures and not row.is_product]
    for index, report in enumerate(reports):
        model = (judged and judged[index].model) or report.provenance.source.name
        _add_report(root, f"{model} on {report.target.name}", report, not judged or judged[index].required)
    for row in rows:
        if row.is_product or not row.figures:
            case = _add(_add(root, "testsuite", name=row.label), "testcase", classname=row.label, name="build")
            outcome = "skipped" if not row.required else "failure" if row.figures else "error"
            if not row.passed:
                _add(case, outcome, message=" ".join(row.reasons))
    for element in (root, *root):
        element.attrib |= {total: str(len(element.findall(f".//{tag}"))) for total, tag in _COUNTED.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_report(root: Element, name: str, report: Report, required: bool) -> None:
    suite = _add(root, "testsuite", name=name)
    properties = _add(suite, "properties")
    for key, value in {"sha256": report.sha256, **report.figures.model_dump(exclude_none=True)}.items():
        _add(properties, "property", name=key, value=str(value))
    unmatched = list(report.violations)

    def add_case(title: str, violation: Violation | None) -> Element:
        case = _add(suite, "testcase", classname=name, name=title)
        if violation:
            lines = [violation.message, *(f"{blame.name}: {blame.detail}" for blame in violation.blame)]
            outcome = _add(case, "failure" if required else "skipped", message=violation.message)
            outcome.text = "\n".join(map(printable, lines))
        return case

    for budget in report.budgets:
        violation = next((v for v in unmatched if (v.budget, v.limit) == (budget.budget, budget.limit)), None)
        if violation:
            unmatched.remove(violation)
        case = add_case(budget.budget + (" against the baseline" if budget.origin == "baseline" else ""), violation)
        actual = "estimated " * (budget.budget == "latency_ms") + format_figure(
            budget.budget, budget.actual, budget.unit
        )
        limit = format_limit(budget.budget, budget.limit, budget.unit)
        _add(case, "system-out").text = f"{actual}; at {'least' if budget.is_minimum else 'most'} {limit}"
    for violation in unmatched:
        add_case(violation.budget, violation)
    for proof in report.proofs:
        if proof.status == "waived":
            _add(add_case(proof.name, None), "skipped", message=f"Waived. {proof.evidence}")


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    """XML 1.0 has no way to write most control characters."""
    return SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
