"""Several models on one chip."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from npu_core.support import units
from npu_gate.settings.fields import Group, Option, named_amounts


def _runs(value: object) -> Mapping[str, int]:
    counts = {name: units.parse_count(amount) for name, amount in named_amounts(value).items()}
    if 0 in counts.values():
        raise ValueError("a model runs at least once in the slowest frame")
    return counts


class TogetherSettings(Group):
    title: ClassVar[str] = "together"

    together: Annotated[
        bool, Option("", "The models run on one chip, one after another, within one set of budgets.", ())
    ] = False
    runs_per_frame: Annotated[
        dict[str, int],
        BeforeValidator(_runs),
        Option("MODEL=N", "How often a model runs in the time that is budgeted. Otherwise once.", (), repeatable=True),
    ] = {}  # noqa: RUF012 (pydantic copies it)
