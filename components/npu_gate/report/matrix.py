"""summary.json: the one verdict on several models and targets."""

from typing import Literal
from urllib.parse import quote

from pydantic import Field

from npu_gate.report.model import Figures, Record
from npu_gate.report.terminal import columns
from npu_gate.report.wording import TITLES, printable, rounded

_HEAD = """<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><style>
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem auto; max-width: 70rem; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #8885; padding: .4rem .7rem; text-align: left; white-space: nowrap }
.scroll { overflow-x: auto } .n { text-align: right }
.passed { color: light-dark(#116329, #56d364) } .failed { color: light-dark(#b3261e, #ff8a80) }
</style>"""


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
        names = [name for name in TITLES if any(figures.get(name) for figures in values)]
        return [["Build", "Verdict", *(TITLES[name] for name in names)]] + [
            [row.label, row.verdict, *(rounded(name, figures[name]) if figures else "" for name in names)]
            for row, figures in zip(self.rows, values, strict=True)
        ]


def render_matrix_text(matrix: Matrix) -> str:
    table = matrix.table()
    reasons = [printable(f"x {row.label}: {reason}") for row in matrix.rows for reason in row.reasons]
    return "\n".join([matrix.headline, "", *columns(table, "<<".ljust(len(table[0]), ">")), "", *reasons]).rstrip()


def render_matrix_html(matrix: Matrix, *, links: bool = True) -> str:
    """With `links`, each row leads to the report in its folder."""
    from npu_gate.report.html.markup import Content, Markup, table, tag

    def cells(row: Row, texts: list[str]) -> list[Content]:
        linked = links and row.figures
        name = tag("a", texts[0], href=f"./{quote(row.folder)}/report.html") if linked else texts[0]
        return [name, tag("b.passed" if row.passed else "b.failed", texts[1]), *texts[2:]]

    head, *rows = matrix.table()
    body = (
        tag("h1.passed" if matrix.passed else "h1.failed", matrix.headline),
        table(head, map(cells, matrix.rows, rows), "<<".ljust(len(head), ">")),
        tag("ul", (tag("li", tag("b", row.label), f": {reason}") for row in matrix.rows for reason in row.reasons)),
        tag("p", "Cycles and latency are estimates."),
    )
    page = tag("head", Markup(_HEAD), tag("title", matrix.headline)), tag("body", body)
    return f"<!DOCTYPE html>\n{tag('html', page, lang='en')}\n"
