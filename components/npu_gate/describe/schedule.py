"""The report's record of the compile stage's search."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from npu_core.estimate import Candidate
from npu_gate.describe.system import describe_figures, describe_point
from npu_gate.report import model as report
from npu_gate.report.model.schedule import Speedup

if TYPE_CHECKING:
    from npu_core.schedule.search import Schedule

_START = "Vela's fastest build of the untouched model, with no limit on SRAM"


def describe_schedule(stock: Sequence[Candidate], found: "Schedule | None" = None) -> report.Schedule:
    """`stock` are Vela's own builds, best first. Without a search, the first of them is the one chosen."""
    chosen = found.chosen if found else stock[0]
    shown = {build.build.compiled: build for build in (*(found.frontier if found else ()), chosen, *stock)}
    record = report.Schedule(
        stock=describe_figures(stock[0].figures), frontier=tuple(describe_point(c, chosen) for c in shown.values())
    )
    if found is None:
        return record
    starts = (_START, *(f"The build after {rewrite.name}" for rewrite in chosen.rewrites))
    rewrites = (report.Rewrite(**asdict(r), measured_from=s) for r, s in zip(chosen.rewrites, starts, strict=False))
    gain = found.speedup
    return record.model_copy(
        update={
            "rewrites": tuple(rewrites),
            "rewrites_start": describe_figures(found.start.figures) if chosen.rewrites else None,
            "speedup": Speedup(confirmed=gain.confirmed, by_vela=gain.by_vela, by_count=gain.by_count),
            "floor_bytes": found.floor_bytes,
            "dropped": found.notes,
        }
    )
