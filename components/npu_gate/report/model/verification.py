"""The record of the run on the simulator."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model.record import Record


class Verification(Record):
    status: Literal["identical", "differs", "checked", "faulty", "not simulated"] = Field(
        description="checked: it ran without a fault, but there was nothing to compare its outputs with."
    )
    summary: str
    samples: int = 0
    largest_difference: float | None = None
    cause: str | None = Field(default=None, description="The operator and the lowering that a difference comes from.")
