"""summary.json: the one verdict on several models and targets."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model import Figures, Record
from npu_gate.units import format_figure

FIGURE_TITLES = {
    "sram_bytes": "SRAM",
    "flash_bytes": "Flash",
    "dram_bytes": "DRAM",
    "cycles": "Cycles (estimate)",
    "latency_ms": "Latency (estimate)",
    "cpu_operators": "CPU operators",
    "accuracy": "Accuracy",
}


class Row(Record):
    """One model on one target."""

    model: str = Field(description="Empty when the run has one model.")
    target: str
    folder: str = Field(description="Holds the report, relative to the summary.")
    required: bool
    passed: bool
    sha256: str | None = None
    figures: Figures | None = Field(default=None, description="Null if an optional target ended in an error.")
    reasons: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.model} on {self.target}" if self.model else self.target

    @property
    def verdict(self) -> str:
        word = "passed" if self.passed else "failed" if self.figures else "error"
        return word if self.required else f"{word} (optional)"


class Matrix(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    passed: bool = Field(description="Whether every required row passed.")
    rows: tuple[Row, ...]

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    @property
    def headline(self) -> str:
        required = [row for row in self.rows if row.required]
        count = f"{sum(row.passed for row in required)} of {len(required)} required builds passed"
        return f"{'Passed' if self.passed else 'Failed'}: {count}"

    def table(self) -> list[list[str]]:
        """The heading, then each row, as text. Figures that no row has are left out."""
        values = [row.figures.model_dump() if row.figures else {} for row in self.rows]
        names = [name for name in FIGURE_TITLES if any(figures.get(name) for figures in values)]
        return [["Build", "Verdict", *(FIGURE_TITLES[name] for name in names)]] + [
            [row.label, row.verdict, *(format_figure(name, figures[name]) if figures else "" for name in names)]
            for row, figures in zip(self.rows, values, strict=True)
        ]


def render_columns(table: list[list[str]]) -> str:
    """For a terminal or a log."""
    rows = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def render_matrix_text(matrix: Matrix) -> str:
    reasons = [render_columns([[f"{row.label}: {reason}"]]) for row in matrix.rows for reason in row.reasons]
    return "\n".join([render_columns(matrix.table()), "", *reasons, matrix.headline])


_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>npu-gate: {{ matrix.headline }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem auto; max-width: 70rem; padding: 0 1rem }
div { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #8885; padding: .4rem .7rem; text-align: left; white-space: nowrap }
tr > :nth-child(n + 3) { text-align: right }
.passed { color: light-dark(#116329, #56d364) } .failed { color: light-dark(#b3261e, #ff8a80) }
</style>
<h1 class="{{ 'passed' if matrix.passed else 'failed' }}">{{ matrix.headline }}</h1>
<div><table>
<tr>{% for title in table[0] %}<th scope="col">{{ title }}</th>{% endfor %}</tr>
{% for row in matrix.rows %}{% set cells = table[loop.index] %}<tr>
<td>{% if row.figures and links %}<a href="./{{ row.folder | urlencode }}/report.html">{{ cells[0] }}</a>
{%- else %}{{ cells[0] }}{% endif %}</td>
<td class="{{ 'passed' if row.passed else 'failed' }}">{{ cells[1] }}</td>
{% for cell in cells[2:] %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></div>
<ul>{% for row in matrix.rows %}{% for reason in row.reasons %}
<li><b>{{ row.label }}</b>: {{ reason }}</li>{% endfor %}{% endfor %}</ul>
</html>
"""


def render_matrix_html(matrix: Matrix, *, links: bool = True) -> str:
    """With `links`, each row leads to the report in its folder."""
    from jinja2 import Environment

    return Environment(autoescape=True).from_string(_PAGE).render(matrix=matrix, table=matrix.table(), links=links)
