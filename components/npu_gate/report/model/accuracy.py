"""The records of measured accuracy."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model.record import Record


class Accuracy(Record):
    metric: Literal["top1", "agreement", "signal", "custom"]
    value: float
    original: float | None = Field(description="Null, like all that compares with it, for a file that came compiled.")
    drop: float | None
    interval: tuple[float, float] | None = Field(description="95% confidence, for `value`.")
    drop_error: float | None
    samples: int
    agreement: float | None
    snr_db: float | None
    measured_on: Literal["reference kernels", "simulator"]
    data_sha256: str
