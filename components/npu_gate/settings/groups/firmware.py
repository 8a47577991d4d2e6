"""The firmware bundle, and booting it."""

from typing import Annotated, ClassVar

from pydantic import Field

from npu_gate.settings.fields import Group, Option, Text


class FirmwareSettings(Group):
    title: ClassVar[str] = "firmware"

    symbol_prefix: Annotated[
        str,
        Field(pattern=r"^[a-z][a-z0-9_]*$"),
        Option("NAME", "Starts the firmware bundle's file and symbol names.", ("gate",)),
    ] = "model"
    runtime_source: Annotated[
        Text | None,
        Option("DIR", "The sources of your TFLM, CMSIS-NN and Ethos-U driver, to boot the bundle with.", (), "path"),
    ] = None
    boot_timeout: Annotated[float, Field(gt=0, le=86_400), Option("SECONDS", "How long the emulator may run.", ())] = (
        600
    )
