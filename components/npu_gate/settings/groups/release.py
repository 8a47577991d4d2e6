"""What a build is compared with, and where it goes."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from npu_core.support import units
from npu_gate.budgets import RESOURCES
from npu_gate.settings.fields import Group, Option, Percent, Text, named_amounts, spelt


def _growth(value: object) -> object:
    allowed = named_amounts(value, lambda name: spelt(*RESOURCES)(name.replace("-", "_")))
    for name, amount in allowed.items():
        allowed_growth(name, amount, 1)
    return allowed


def allowed_growth(name: str, amount: str, baseline: float) -> float:
    """How much the figure `name` may grow from `baseline`: `amount` is a percentage or in the figure's own unit."""
    if amount.endswith("%"):
        return baseline * units.parse_percent(amount) / 100
    return RESOURCES[name].parse(amount)


class ReleaseSettings(Group):
    title: ClassVar[str] = "release"

    baseline: Annotated[Text | None, Option("URL", "Compare with the latest version published there.", (), "path")] = (
        None
    )
    allow_first_release: Annotated[bool, Option("", "Pass when the baseline has no version yet.", ())] = False
    max_growth: Annotated[
        dict[str, str],
        BeforeValidator(_growth),
        Option("FIGURE=AMOUNT", "Over the baseline: sram=5%, flash=2KiB. Otherwise 1%.", (), repeatable=True),
    ] = {}  # noqa: RUF012 (pydantic copies it)
    max_baseline_drop: Annotated[
        Percent | None, Option("POINTS", "Accuracy below the baseline's. Otherwise none.", ())
    ] = None
    publish: Annotated[Text | None, Option("URL", "Where to publish on a pass.", (), "path")] = None
    training_run: Annotated[
        Text | None, Option("ID", "The run that trained the model, for the manifest and MLflow's link.", ())
    ] = None
