import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from npu_gate.report.html.summary import render_matrix_html
from npu_gate.report.junit import render_junit
from npu_gate.report.markdown import render_markdown, render_matrix_markdown
from npu_gate.report.model import Blame
from npu_gate.workspace.branches import Branch
from npu_gate.workspace.summary import combine
from tests.support.releases import judged


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    return judged(tmp_path_factory.mktemp("out"), max_sram=100, max_cpu_operators=0)


def test_junit_has_a_case_for_each_budget_and_a_failure_for_each_violation(failed):
    other = failed.violations[0].model_copy(update={"budget": "npu", "limit": None})
    root = ElementTree.fromstring(render_junit([failed.model_copy(update={"violations": (*failed.violations, other)})]))
    cases = {case.get("name"): case.find("failure") is not None for case in root.iter("testcase")}
    assert cases == {"sram_bytes": True, "flash_bytes": False, "cpu_operators": False, "npu": True, "simulation": False}
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("5", "2", "1")


def test_markdown_leads_with_the_verdict_and_the_reason(failed):
    heading, reasons, waiver, table, *_ = render_markdown(failed).split("\n\n")
    assert heading.startswith("## Failed") and "over the budget of 100 B" in reasons and "| SRAM |" in table
    assert waiver.startswith("**Waived: simulation.")


def tags(html):
    return re.findall(r"<(/?\w+)", html)


@given(name=st.text("ab1 \n\x00\x1b\ufffe|*_`<>[]()!#&\\-~:/\"'", min_size=1).map("x{}x".format))
@example(name="<img src=x> [a](b) | **c** ]]> \n# d")
@settings(max_examples=40, derandomize=True, deadline=None)
def test_names_stay_text(failed, name):
    def structure(name):
        violation = failed.violations[0].model_copy(update={"message": name, "blame": (Blame(name=name, detail=name),)})
        target = failed.target.model_copy(update={"name": name})
        report = failed.model_copy(update={"violations": (violation,), "target": target, "notes": (name,)})
        matrix = combine([(Branch(name, name, True, name), report), (Branch(name, name, False, name), name)]).matrix
        pages = (render_markdown(report), render_matrix_markdown(matrix))
        junit = ElementTree.fromstring(render_junit([report], matrix.rows))
        shown = [*map(MarkdownIt().enable(["table", "strikethrough"]).render, pages), render_matrix_html(matrix)]
        return [*map(tags, shown), [element.tag for element in junit.iter()]]

    assert structure(name) == structure("plain")
