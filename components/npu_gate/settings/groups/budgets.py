"""The limits that a build is held to."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from npu_core.support import units
from npu_gate.settings.fields import SEARCHES, Bytes, Count, Group, Names, Option


class BudgetsSettings(Group):
    title: ClassVar[str] = "budgets"

    max_sram: Annotated[Bytes | None, Option("SIZE", "Bytes, or with a unit: 256KiB.", SEARCHES)] = None
    max_flash: Annotated[Bytes | None, Option("SIZE", "For the compiled file.", SEARCHES)] = None
    max_dram: Annotated[Bytes | None, Option("SIZE", "For what the memory mode keeps in DRAM.", SEARCHES)] = None
    max_cycles: Annotated[Count | None, Option("N", "Estimated cycles, CPU operators included.", SEARCHES)] = None
    max_latency: Annotated[
        Annotated[float, BeforeValidator(units.parse_milliseconds)] | None,
        Option("TIME", "With a unit: 5ms.", SEARCHES),
    ] = None
    max_cpu_operators: Annotated[Count | None, Option("N", "Operators left off the NPU.", SEARCHES)] = None
    waive: Annotated[
        Names, Option("PROOF", "Pass without this proof. The report and the manifest say so.", repeatable=True)
    ] = ()
