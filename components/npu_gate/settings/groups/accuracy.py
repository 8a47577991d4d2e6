"""How accuracy is measured, and how much of it is needed."""

import re
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from npu_core.support import units
from npu_core.support.metrics import LABELLED, PERCENT, Metric
from npu_core.support.suggest import suggest
from npu_core.support.task_names import HEADS, TASKS
from npu_gate.settings.fields import Count, Group, Option, StageName, choice

_JUDGING: tuple[StageName, ...] = ("compress", "gate")
_DECODING: tuple[StageName, ...] = ("quantise", *_JUDGING)
_MOST_IMAGES = 24


def _name_or_code(names: list[str]) -> BeforeValidator:
    def read(value: object) -> str:
        text = str(value).strip()
        known = {re.sub(r"[\W_]", "", name): name for name in names}
        if ":" not in text and (text := known.get(re.sub(r"[\W_]", "", text.lower()), text)) not in names:
            raise ValueError(f"{text!r} is neither built in nor FILE.py:FUNCTION. {suggest(text, names)}".rstrip("."))
        return text

    return BeforeValidator(read)


def check_limit(name: str, limit: float, metric: Metric) -> None:
    """Raises ValueError if the budget called `name` makes no sense for the metric."""
    if name == "max_error" and metric.higher_is_better:
        raise ValueError("it limits a metric that is better when lower, such as --metric mae. Use --min-accuracy")
    if name == "min_accuracy" and not metric.higher_is_better:
        raise ValueError(f"a lower {metric.title} is better, so limit it with --max-error")
    if metric.unit == PERCENT and limit > 100:
        raise ValueError(f"{limit:g} is over 100 per cent")
    if name == "min_accuracy" and metric.unit == PERCENT and limit <= 1:
        meant = f"For {100 * limit:g}%, write {100 * limit:g}" if limit else "Leave it out"
        raise ValueError(f"it is in per cent, and any model has {limit:g}%. {meant}")


Limit = Annotated[float, BeforeValidator(units.parse_percent)]


class AccuracySettings(Group):
    title: ClassVar[str] = "accuracy"

    task: Annotated[
        Annotated[str, choice(*TASKS)] | None,
        Option("|".join(TASKS), "What the outputs are, where the model and the labels leave a doubt.", _DECODING),
    ] = None
    head: Annotated[
        Annotated[str, _name_or_code(list(HEADS))] | None,
        Option("NAME", f"How a detector's outputs decode: {', '.join(HEADS)} or FILE.py:FUNCTION.", _DECODING, "code"),
    ] = None
    metric: Annotated[
        Annotated[str, _name_or_code(list(LABELLED))] | None,
        Option("NAME", f"What budgets apply to: {', '.join(LABELLED)} or FILE.py:FUNCTION.", _JUDGING, "code"),
    ] = None
    min_accuracy: Annotated[Limit | None, Option("PERCENT", "Against the evaluation data's labels.", _JUDGING)] = None
    max_error: Annotated[
        Limit | None, Option("X", "For a metric that is better when lower, such as mae, in its unit.", _JUDGING)
    ] = None
    max_accuracy_drop: Annotated[
        Limit | None, Option("POINTS", "How much worse than the model as it was given, in the metric's unit.", _JUDGING)
    ] = None
    show_images: Annotated[
        Count,
        Field(le=_MOST_IMAGES),
        Option("N", "Puts N of your evaluation images in the report, with their detections.", ("gate",)),
    ] = 0

    @field_validator("min_accuracy", "max_error", "max_accuracy_drop")
    @classmethod
    def _suits_the_metric(cls, limit: float | None, info: ValidationInfo) -> float | None:
        """The user's own metric is known only once it is loaded, and is checked then."""
        metric = LABELLED.get(info.data.get("metric", "") or "top1")
        if limit is not None and metric and "metric" in info.data:
            check_limit(str(info.field_name), limit, metric)
        return limit
