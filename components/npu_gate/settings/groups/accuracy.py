"""How accuracy is measured, and how much of it is needed."""

from typing import Annotated, ClassVar

from npu_gate.settings.fields import Group, Option, Percent, Text


class AccuracySettings(Group):
    title: ClassVar[str] = "accuracy"

    min_accuracy: Annotated[Percent | None, Option("PERCENT", "On the evaluation data.", ("compress", "gate"))] = None
    max_accuracy_drop: Annotated[
        Percent | None, Option("POINTS", "Below the model as it was given.", ("compress", "gate"))
    ] = None
    metric: Annotated[
        Text | None, Option("MODULE:FUNCTION", "Your own accuracy function.", ("compress", "gate"), "code")
    ] = None
