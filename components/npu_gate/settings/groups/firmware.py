"""The firmware bundle."""

from typing import Annotated, ClassVar

from pydantic import Field

from npu_gate.settings.fields import Group, Option


class FirmwareSettings(Group):
    title: ClassVar[str] = "firmware"

    symbol_prefix: Annotated[
        str,
        Field(pattern=r"^[a-z][a-z0-9_]*$"),
        Option("NAME", "Starts the firmware bundle's file and symbol names.", ("gate",)),
    ] = "model"
