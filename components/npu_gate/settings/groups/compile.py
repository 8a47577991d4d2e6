"""How the best build is searched for."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from npu_gate.settings.fields import SEARCHES, Bytes, Group, Names, Option, choice, spelt


class CompileSettings(Group):
    title: ClassVar[str] = "compile"

    minimise: Annotated[
        Literal["cycles", "sram", "flash"],
        choice("cycles", "sram", "flash"),
        Option("cycles|sram|flash", "Within the budgets.", SEARCHES),
    ] = "cycles"
    search: Annotated[
        Literal["full", "vela", "off"],
        choice("full", "vela", "off"),
        Option(
            "full|vela|off", "full rewrites the graph; vela tries only Vela's options; off compiles once.", SEARCHES
        ),
    ] = "full"
    skip_rewrites: Annotated[
        Names, Option("NAME,...", "Rewrites not to try, by their names in the report.", SEARCHES, repeatable=True)
    ] = ()
    strategy: Annotated[
        Annotated[Literal["Performance", "Size"], choice("Performance", "Size")] | None,
        Option("Performance|Size", "Fixes Vela's strategy.", SEARCHES),
    ] = None
    arena_cache_size: Annotated[Bytes | None, Option("SIZE", "Fixes Vela's arena cache size.", SEARCHES)] = None
    allocator: Annotated[
        Literal["HillClimb", "LinearAlloc"],
        choice("HillClimb", "LinearAlloc"),
        Option("HillClimb|LinearAlloc", "Vela's tensor allocator.", SEARCHES),
    ] = "HillClimb"
    alignment: Annotated[
        Bytes, Field(ge=16, le=2**16), Option("SIZE", "Of the tensors that the CPU sees; a power of two.", SEARCHES)
    ] = 16

    @field_validator("skip_rewrites")
    @classmethod
    def _known_rewrites(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            return names
        from npu_core.schedule.search import REWRITE_NAMES

        return tuple(str(spelt(*REWRITE_NAMES)(name.replace("-", "_"))) for name in names)

    @field_validator("alignment")
    @classmethod
    def _power_of_two(cls, value: int) -> int:
        if value & (value - 1):
            raise ValueError(f"{value} is not a power of two")
        return value
