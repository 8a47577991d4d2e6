"""Budgets, and which of two builds is the better."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from npu_core.estimate.figures import Figures

Objective = Literal["cycles", "sram", "flash"]


@dataclass(frozen=True)
class Limits:
    """Each is named as the figure that it limits."""

    sram_bytes: int | None = None
    flash_bytes: int | None = None
    dram_bytes: int | None = None
    cycles: int | None = None
    latency_ms: float | None = None
    cpu_operators: int | None = None

    def given(self) -> dict[str, float]:
        return {name: limit for name, limit in asdict(self).items() if limit is not None}


@dataclass(frozen=True)
class Goal:
    limits: Limits = field(default_factory=Limits)
    minimise: Objective = "cycles"

    def excess(self, figures: Figures) -> float:
        """The sum of the shares by which the limits are passed; zero when they are all met."""
        return sum(self._excesses(figures))

    def _excesses(self, figures: Figures) -> list[float]:
        return [
            max(getattr(figures, name) - limit, 0) / (limit or 1)
            + (bool(figures.uncosted) and name in ("cycles", "latency_ms"))
            for name, limit in self.limits.given().items()
        ]

    def fits(self, figures: Figures) -> bool:
        return figures.npu_calls > 0 and self.excess(figures) == 0

    def objective(self, figures: Figures) -> int:
        return {"cycles": figures.cycles, "sram": figures.sram_bytes, "flash": figures.flash_bytes}[self.minimise]

    def rank(self, figures: Figures) -> tuple[float, ...]:
        """A sort key: builds that fit by their objective, then the others by how few limits they pass, and how far."""
        return (
            figures.npu_calls == 0,
            sum(map(bool, self._excesses(figures))),
            self.excess(figures),
            self.objective(figures),
            figures.cycles,
            figures.sram_bytes,
            figures.flash_bytes,
        )
