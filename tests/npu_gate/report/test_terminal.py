import io
import sys

import pytest

from npu_gate.report.model import Budget
from npu_gate.report.terminal import SCREEN_LINES, print_summary, render_stages, render_summary
from npu_gate.report.wording import figure_rows, savings, short_name
from tests.support.reports import awkward_report, deepened, full_report


@pytest.mark.parametrize("make", [full_report, awkward_report, lambda: deepened(full_report(), 2000)])
@pytest.mark.parametrize("width", [80, 120])
def test_the_summary_fits_one_screen_and_gives_every_violation(make, width):
    report = make()
    text = render_summary(report, width)
    assert text.startswith("PASSED" if report.passed else "FAILED")
    assert len(text.splitlines()) < SCREEN_LINES and max(map(len, text.splitlines())) <= width
    assert all(violation.message in " ".join(text.split()) for violation in report.violations)


def test_a_name_cannot_control_the_terminal():
    assert all(line.isprintable() for line in render_summary(awkward_report()).split("\n"))


def test_an_ascii_terminal_gets_ascii(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    print_summary(awkward_report())
    assert b"##########" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("budget", "remark", "state"),
    [
        ({"budget": "sram_bytes", "limit": 2048, "actual": 2049}, "1 B over", "failed"),
        ({"budget": "cpu_operators", "limit": 0, "actual": 0}, "at the limit", "met"),
        ({"budget": "cycles", "limit": 10, "actual": None}, "cannot be judged", "failed"),
        ({"budget": "cycles", "limit": 10, "actual": 9, "within_error": True}, "1 spare, within the error", "close"),
        ({"budget": "accuracy", "limit": 90, "actual": 88.5, "is_minimum": True}, "1.50 points short", "failed"),
    ],
)
def test_headroom(budget, remark, state):
    rows = figure_rows(full_report().model_copy(update={"budgets": (Budget(**budget),)}))
    assert [(row.remark, row.state) for row in rows if row.limit] == [(remark, state)]


def test_stages_show_their_figures_and_notes():
    report = full_report()
    text = render_stages(report.stages, ["Mind this."])
    assert f"about {report.figures.cycles:,} cycles" in text and text.endswith("Mind this.")


def test_wording():
    assert short_name("net/conv/Relu;net/conv/BiasAdd") == "net/conv/Relu"
    assert short_name("a" * 50 + "/end", 16) == "aaaaa…aaaaaa/end"
    assert savings(2048, -5, 16) == "saves 2.0 KiB of SRAM and 16 B of flash; costs 5 cycles"
