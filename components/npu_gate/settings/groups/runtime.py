"""The inference runtime that the firmware has."""

from typing import Annotated, ClassVar, get_args

from npu_core.target.target import RuntimeName
from npu_gate.settings.fields import SEARCHES, Bytes, Group, Names, Option, choice


class RuntimeSettings(Group):
    title: ClassVar[str] = "runtime"

    runtime: Annotated[
        RuntimeName | None,
        choice(*get_args(RuntimeName)),
        Option("NAME", "What to ship to: tflm, litert or executorch. The target's own, unless given.", SEARCHES),
    ] = None
    firmware_operators: Annotated[
        Names | None,
        Option("NAMES", "The operators that your firmware registers; also stock, or all.", ("gate",), repeatable=True),
    ] = None
    runtime_reserve: Annotated[
        Bytes | None, Option("SIZE", "Replaces the estimate of the runtime's own memory.", SEARCHES)
    ] = None
