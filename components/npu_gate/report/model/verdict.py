"""The records of a verdict: figures, budgets, proofs and what stood in their way."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model.record import Record


class Figures(Record):
    sram_bytes: int = Field(description="All that the model needs in SRAM, the runtime's share included.")
    flash_bytes: int = Field(description="The size of the compiled file.")
    dram_bytes: int
    cycles: int | None = Field(description="Estimated, CPU operators included. Null if some part has no estimate.")
    latency_ms: float | None
    cpu_operators: int
    accuracy: float | None = Field(default=None, description="Per cent, by the metric named in `accuracy`.")


class Budget(Record):
    budget: str = Field(description="The figure that is limited, or `accuracy_drop`.")
    limit: int | float
    actual: int | float | None
    is_minimum: bool = False
    unit: str | None = Field(
        default=None, description="Of a metric that is not in per cent. Null if the name implies it."
    )
    origin: Literal["user", "target", "baseline"] = "user"
    within_error: bool = Field(default=False, description="The figure is nearer the limit than its known error.")

    @property
    def headroom(self) -> float | None:
        return None if self.actual is None else (self.actual - self.limit) * (1 if self.is_minimum else -1)

    @property
    def met(self) -> bool:
        return self.headroom is not None and self.headroom >= 0


class Blame(Record):
    name: str = Field(description="A layer or a tensor.")
    detail: str


class Violation(Record):
    budget: str
    limit: int | float | None = None
    actual: int | float | None = None
    excess: int | float | None = None
    message: str
    blame: tuple[Blame, ...] = ()


class Proof(Record):
    """One thing that a pass has to show, and whether it was shown."""

    name: str = Field(description="What `--waive` calls it.")
    claim: str
    status: Literal["proved", "failed", "waived"]
    evidence: str = Field(description="What was found, or why nothing could be.")


class Change(Record):
    figure: str
    before: int | float | None
    after: int | float | None


class Baseline(Record):
    location: str
    version: str | None = Field(description="Null for a first release.")
    changes: tuple[Change, ...] = ()
    differences: tuple[str, ...] = Field(default=(), description="What else changed: compiler, system, data.")


class Point(Record):
    label: str
    figures: Figures
    stock: bool = False
    chosen: bool = False
