"""The records of the compress stage."""

from pydantic import Field

from npu_gate.report.model.record import Record
from npu_gate.report.model.verdict import Point


class CompressedLayer(Record):
    name: str
    sparsity: float
    distinct_values: int


class Compression(Record):
    methods: tuple[str, ...]
    fine_tuned: bool = False
    layers: tuple[CompressedLayer, ...] = ()
    frontier: tuple[Point, ...] = ()
    drop_upper_bound: float | None = Field(
        default=None, description="The chosen model's drop on other samples: a one-sided 80% confidence bound."
    )
    shortfall: str | None = Field(default=None, description="What meeting the budgets would cost in accuracy.")
