"""The inference runtime that the firmware has."""

from typing import Annotated, ClassVar

from npu_gate.settings.fields import SEARCHES, Bytes, Group, Names, Option


class RuntimeSettings(Group):
    title: ClassVar[str] = "runtime"

    firmware_operators: Annotated[
        Names | None, Option("NAMES", "The operators in your firmware's resolver.", ("gate",), repeatable=True)
    ] = None
    runtime_reserve: Annotated[
        Bytes | None, Option("SIZE", "Replaces the estimate of TFLM's own memory.", SEARCHES)
    ] = None
