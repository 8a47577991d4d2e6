"""What the search found: every candidate that was judged, and the one to ship."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from npu_core.compress.parameters import FINE_TUNING
from npu_core.estimate import Figures, Goal
from npu_core.tasks import Accuracy

Mode = Literal["fit", "max"]


@dataclass(frozen=True, eq=False)
class JudgedModel:
    model: bytes = field(repr=False)
    figures: Figures
    accuracy: Accuracy
    drop_upper_bound: float
    """For other samples, and never less than the measured drop."""
    accepted: bool
    """Whether it may ship. The model as it was given always may."""
    fits: bool
    methods: tuple[str, ...]
    forecast_loss: float | None = None


@dataclass(frozen=True, eq=False)
class Compressed:
    frontier: tuple[JudgedModel, ...]
    """From the model as it was given to the most aggressive candidate."""
    goal: Goal
    mode: Mode
    allowed_drop: float
    """In the metric's unit."""

    @property
    def chosen(self) -> JudgedModel:
        """The best accepted model, or for "fit" the mildest that fits; if none meets the budgets, the nearest."""
        accepted = [point for point in self.frontier if point.accepted]
        best = min(accepted, key=lambda point: self.goal.rank(point.figures))
        return next((point for point in accepted if point.fits and self.mode == "fit"), best)

    @property
    def model(self) -> bytes:
        return self.chosen.model

    @property
    def methods(self) -> tuple[str, ...]:
        return self.chosen.methods

    @property
    def fine_tuned(self) -> bool:
        return FINE_TUNING in self.methods

    @property
    def shortfall(self) -> str | None:
        """If the budgets are missed, what meeting them would cost in accuracy."""
        if self.chosen.fits or len(self.frontier) == 1:
            return None
        shown = self.chosen.accuracy.measure.format_drop
        allowed = f"the allowed drop is {shown(self.allowed_drop)}"
        fitting = next((point for point in self.frontier if point.fits), None)
        if fitting is None:
            nearest = min(self.frontier, key=lambda point: self.goal.rank(point.figures))
            return (
                f"No candidate meets the budgets. The nearest is {self.goal.excess(nearest.figures):.0%} over them "
                f"and loses {shown(nearest.accuracy.drop)} of accuracy; {allowed}."
            )
        cost = (
            f"Meeting the budgets would cost {shown(fitting.accuracy.drop)} of accuracy, or "
            f"{shown(fitting.drop_upper_bound)} with the margin for other samples; {allowed}."
        )
        if fitting.drop_upper_bound > self.allowed_drop:
            return cost
        if fitting.accuracy.fidelity.is_ruined:
            return (
                f"{cost} But it keeps only {fitting.accuracy.fidelity.value:.0f}% of {fitting.accuracy.fidelity.part}."
            )
        return f"{cost} A milder candidate lost more than that, so this one is not trusted."

    def stepped_back(self, accuracy: Accuracy, drop_upper_bound: float) -> Compressed:
        """The result without the chosen model and all after it, which once compiled turned out to lose too much."""
        place = self.frontier.index(self.chosen)
        failed = replace(self.chosen, accuracy=accuracy, drop_upper_bound=drop_upper_bound)
        refused = (replace(point, accepted=False) for point in (failed, *self.frontier[place + 1 :]))
        return replace(self, frontier=(*self.frontier[:place], *refused))
