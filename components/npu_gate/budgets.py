"""The table of budgets: what each is called, its unit and direction, and how an amount of it is typed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from npu_core.support import units

Unit = Literal["bytes", "count", "ms", "%", "points", "own"]


@dataclass(frozen=True)
class BudgetKind:
    """A figure that a limit can be set on."""

    figure: str
    """Its name in the report."""
    title: str
    unit: Unit
    setting: str
    """The setting that limits it."""
    is_minimum: bool = False
    is_estimate: bool = False
    is_resource: bool = True
    """Whether it is a figure of the build, which the searches steer by and `--max-growth` can name."""

    @property
    def short_name(self) -> str:
        """What `--max-growth` calls it."""
        return self.setting.removeprefix("max_")

    @property
    def parse(self) -> Callable[[object], float]:
        parsers: dict[str, Callable[[object], float]] = {
            "bytes": units.parse_bytes,
            "count": units.parse_count,
            "ms": units.parse_milliseconds,
        }
        return parsers.get(self.unit, units.parse_percent)


BUDGETS = {
    kind.figure: kind
    for kind in (
        BudgetKind("sram_bytes", "SRAM", "bytes", "max_sram"),
        BudgetKind("flash_bytes", "Flash", "bytes", "max_flash"),
        BudgetKind("dram_bytes", "DRAM", "bytes", "max_dram"),
        BudgetKind("cycles", "Cycles", "count", "max_cycles", is_estimate=True),
        BudgetKind("latency_ms", "Latency (est.)", "ms", "max_latency", is_estimate=True),
        BudgetKind("cpu_operators", "CPU operators", "count", "max_cpu_operators"),
        BudgetKind("accuracy", "Accuracy", "%", "min_accuracy", is_minimum=True, is_resource=False),
        BudgetKind("accuracy_drop", "Accuracy drop", "points", "max_accuracy_drop", is_resource=False),
        BudgetKind("error", "Error", "own", "max_error", is_resource=False),
    )
}
RESOURCES = {kind.short_name: kind for kind in BUDGETS.values() if kind.is_resource}
