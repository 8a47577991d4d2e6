"""From what the user typed to a target."""

from pathlib import Path

from npu_core.errors import InputError
from npu_core.suggest import suggest
from npu_core.target.npu import NPUS
from npu_core.target.system import ARM_CONFIG, load_system, section_names
from npu_core.target.target import Capacities, Target

# What the `vela` command takes when it is told only the NPU.
_REFERENCE_SYSTEMS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
# An NPU's name says nothing of memory sizes. These are generous for a microcontroller: Corstone-320 has 4 MiB of SRAM.
_REFERENCE_CAPACITIES = Capacities(sram_bytes=4 * 2**20, flash_bytes=128 * 2**20, dram_bytes=512 * 2**20)


def resolve_target(
    name: str, *, system_config: str | None = None, memory_mode: str | None = None, vela_config: str | None = None
) -> Target:
    npu = NPUS.get(name.strip().lower().replace("_", "-"))
    if npu is None:
        raise InputError(f"There is no target {name!r}. {suggest(name, NPUS)}")
    default_system, default_mode = _REFERENCE_SYSTEMS[npu.family]
    ini, origin = None, vela_config or ARM_CONFIG
    if origin != ARM_CONFIG:
        try:
            ini = Path(origin).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the Vela configuration {origin}: {error}") from error
        system_config = system_config or _only_section(ini, "System_Config", default_system, origin)
        memory_mode = memory_mode or _only_section(ini, "Memory_Mode", default_mode, origin)
    system = load_system(npu, system_config or default_system, memory_mode or default_mode, ini, origin)
    return Target(npu.name, npu, system, _REFERENCE_CAPACITIES, description="Vela's reference system")


def _only_section(ini: str, kind: str, default: str, origin: str) -> str:
    """Falling back on Arm's section while the file has its own would judge the wrong board."""
    names = section_names(ini, kind, origin)
    if len(names) > 1:
        option = kind.lower().replace("_", "-")
        raise InputError(f"{origin} has several {kind} sections. Choose one with --{option}: {', '.join(names)}.")
    return names[0] if names else default
