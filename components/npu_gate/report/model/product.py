"""together.json: the verdict on several models that share one chip."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model.boot import Boot
from npu_gate.report.model.record import Record
from npu_gate.report.model.verdict import Budget, Figures, Proof, Violation


class Member(Record):
    """One of a product's models."""

    model: str
    sha256: str = Field(description="Of its compiled file.")
    runs_per_frame: int
    symbol_prefix: str


class Product(Record):
    """Models that run one after another on one target, in one arena."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    passed: bool
    target: str
    members: tuple[Member, ...]
    figures: Figures = Field(description="Of all the models together. Cycles and latency are those of one frame.")
    arena_bytes: int
    budgets: tuple[Budget, ...]
    violations: tuple[Violation, ...]
    proofs: tuple[Proof, ...]
    boot: Boot | None = None
    artifacts: dict[str, str] = Field(default={}, description="The SHA-256 of each file of the joint bundle.")

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"
