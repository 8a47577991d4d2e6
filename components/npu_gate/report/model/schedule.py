"""The records of the compile stage's search."""

from pydantic import Field

from npu_gate.report.model.record import Record
from npu_gate.report.model.verdict import Figures, Point


class Rewrite(Record):
    """One change to the graph, and what it saved on the build that `measured_from` names."""

    name: str
    description: str
    sram_bytes_saved: int
    cycles_saved: int = Field(description="By Vela's estimate.")
    flash_bytes_saved: int
    confirmed_cycles_saved: int | None = Field(
        default=None, description="`cycles_saved`, or less if the count of the command stream shows a smaller gain."
    )
    measured_from: str = Field(default="", description="The build that the savings are measured from.")


class Speedup(Record):
    """How many times fewer cycles the chosen build takes than `stock`. Under 1, it is slower."""

    confirmed: float = Field(description="The smaller of the other two, and the one to quote.")
    by_vela: float
    by_count: float = Field(description="By npu-gate's own count of the two command streams.")


class Schedule(Record):
    stock: Figures = Field(description="The best of Vela's own builds, by the same budgets and objective.")
    rewrites: tuple[Rewrite, ...] = ()
    rewrites_start: Figures | None = Field(
        default=None,
        description="Vela's fastest build with no limit on SRAM. The rewrites' savings add up to the gain on this.",
    )
    speedup: Speedup | None = None
    frontier: tuple[Point, ...] = ()
    floor_bytes: int | None = Field(default=None, description="No exact schedule needs less SRAM for its tensors.")
    dropped: tuple[str, ...] = ()
