"""The records of the compile stage's search."""

from pydantic import Field

from npu_gate.report.model.record import Record
from npu_gate.report.model.verdict import Figures, Point


class Rewrite(Record):
    name: str
    description: str
    sram_bytes_saved: int
    cycles_saved: int
    flash_bytes_saved: int


class Schedule(Record):
    stock: Figures = Field(description="The best of Vela's own builds, by the same budgets and objective.")
    rewrites: tuple[Rewrite, ...] = ()
    frontier: tuple[Point, ...] = ()
    floor_bytes: int | None = Field(default=None, description="No exact schedule needs less SRAM for its tensors.")
    dropped: tuple[str, ...] = ()
