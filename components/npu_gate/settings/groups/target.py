"""The NPU or board to build for."""

from typing import Annotated, ClassVar

from npu_gate.settings.fields import SEARCHES, Group, Names, Option, Text


class TargetSettings(Group):
    title: ClassVar[str] = "target"

    target: Annotated[
        Names,
        Option(
            "NAME_OR_FILE",
            "An NPU, a board or a profile. Repeat it for several.",
            SEARCHES,
            "name or path",
            repeatable=True,
        ),
    ] = ()
    optional_target: Annotated[
        Names, Option("NAME_OR_FILE", "Is judged too, but cannot fail the run.", (), "name or path", repeatable=True)
    ] = ()
    system_config: Annotated[Text | None, Option("NAME", "A System_Config section of the vela.ini.", SEARCHES)] = None
    memory_mode: Annotated[
        Text | None, Option("NAME", "Sram_Only, Shared_Sram, Dedicated_Sram or your own.", SEARCHES)
    ] = None
    vela_config: Annotated[Text | None, Option("FILE", "Your own vela.ini.", SEARCHES, "path")] = None
    vela_executable: Annotated[Text | None, Option("FILE", "Your vendor's vela command.", SEARCHES, "name or path")] = (
        None
    )
    measurements: Annotated[
        Text | None, Option("FILE", "Timings from your board, to calibrate cycles with.", SEARCHES, "path")
    ] = None
