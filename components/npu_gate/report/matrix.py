"""summary.json: the one verdict on several models and targets."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model import Figures, Record
from npu_gate.report.terminal import columns
from npu_gate.report.wording import TITLES, listed, printable, rounded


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
    source: str = Field(default="", description="The name of the model's file.")
    exceeded: tuple[str, ...] = Field(default=(), description="The figures that are past their limits.")
    waived: tuple[str, ...] = ()
    is_product: bool = Field(default=False, description="Whether it is of all the models on a chip: see together.json.")

    @property
    def label(self) -> str:
        model = "All together" if self.is_product else self.model or self.source
        return f"{model} on {self.target}" if model else self.target

    @property
    def verdict(self) -> str:
        word = "passed" if self.passed else "failed" if self.figures else "error"
        word += f", waiving {listed(list(self.waived))}" if self.passed and self.waived else ""
        return word if self.required else f"{word} (optional)"


class Matrix(Record):
    """The builds of a run."""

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

    @property
    def shown(self) -> list[str]:
        """The figures that some row has."""
        return [name for name in TITLES if any(getattr(row.figures, name, None) for row in self.rows)]

    def table(self) -> list[list[str]]:
        """The heading, then each row, as text. An exclamation mark stands before a figure that is past its limit."""
        values, names = [row.figures.model_dump() if row.figures else {} for row in self.rows], self.shown
        return [["Build", "Verdict", *(TITLES[name] for name in names)]] + [
            [
                row.label,
                row.verdict,
                *("! " * (name in row.exceeded) + rounded(name, figures[name]) if figures else "" for name in names),
            ]
            for row, figures in zip(self.rows, values, strict=True)
        ]


def render_matrix_text(matrix: Matrix) -> str:
    table = matrix.table()
    reasons = [printable(f"x {row.label}: {reason}") for row in matrix.rows for reason in row.reasons]
    return "\n".join([matrix.headline, "", *columns(table, "<<".ljust(len(table[0]), ">")), "", *reasons]).rstrip()
