"""The record of the run on the simulator."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model.record import Record

VerificationStatus = Literal["identical", "differs", "checked", "faulty", "unexplained", "not simulated"]


class Verification(Record):
    """What the compiled file gave on the simulator, beside what the model gives."""

    status: VerificationStatus = Field(
        description="identical: the outputs are those of LiteRT's kernels. differs: rounding accounts for the "
        "whole difference from those. checked: it ran without a fault, but there was nothing to compare its outputs "
        "with. unexplained: it differs, and the cause could not be traced."
    )
    summary: str
    samples: int = 0
    largest_difference: float | None = None
    cause: str | None = Field(default=None, description="The operator and the lowering that a difference comes from.")
    stood_in: tuple[str, ...] = Field(
        default=(), description="The custom operators that were not run; their inputs were compared instead."
    )
