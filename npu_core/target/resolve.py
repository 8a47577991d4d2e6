"""From what the user typed to a target."""

import re
from dataclasses import replace
from pathlib import Path

from npu_core.support.errors import InputError
from npu_core.target.npu import NPUS, Npu
from npu_core.target.profiles import Profile, builtin_profile, builtin_profiles, canonical_name, read_profile, read_text
from npu_core.target.system import ARM_CONFIG, System, load_system, section_names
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
    name: str,
    *,
    system_config: str | None = None,
    memory_mode: str | None = None,
    vela_config: str | None = None,
    vela_executable: str | None = None,
) -> Target:
    """`name` is an NPU, a board or the path of a profile. The other arguments override what it says."""
    label, origin, profile = _find(name)
    if vela_config:
        profile = replace(profile, config=vela_config, system_config=None, system={})
    if system_config:
        profile = replace(profile, system_config=system_config, system={})
    npu = NPUS[profile.npu]
    system = _system(npu, profile, memory_mode, label, origin, own_file_decides=bool(vela_config))
    executable = vela_executable or profile.vela_executable
    given = {"sram_bytes": profile.sram, "flash_bytes": profile.flash, "dram_bytes": profile.dram}
    return Target(
        label,
        npu,
        replace(system, is_arms=False) if executable else system,  # another version has another Arm/vela.ini
        replace(_REFERENCE_CAPACITIES, **{key: size for key, size in given.items() if size is not None}),
        is_board=profile.sram is not None,
        description=profile.description,
        source=" ".join(profile.source.split()),
        cpu_clock_hz=profile.cpu_clock,
        vela_executable=executable,
    )


def _find(name: str) -> tuple[str, str, Profile]:
    """The target's name, what messages call it, and its profile."""
    path = Path(name).expanduser()
    if path.suffix.lower() == ".ini":
        raise InputError(f"{name} names no NPU. Give one with --target, and this file with --vela-config.")
    is_file = "/" in name or path.suffix.lower() in (".toml", ".yaml", ".yml", ".json") or path.is_file()
    if is_file and canonical_name(name) not in builtin_profiles():
        return path.stem, name, read_profile(path)
    return canonical_name(name), f"the target {canonical_name(name)}", builtin_profile(name)


def _system(
    npu: Npu, profile: Profile, memory_mode: str | None, label: str, origin: str, *, own_file_decides: bool
) -> System:
    default_system, default_mode = _REFERENCE_SYSTEMS[npu.family]
    section, ini = profile.system_config, ""
    if own_file_decides:
        default_mode = profile.memory_mode or default_mode
    else:
        memory_mode = memory_mode or profile.memory_mode
    if profile.config not in (None, ARM_CONFIG):
        origin = str(profile.config)
        ini = read_text(Path(origin), "a Vela configuration")
        section = section or _only_section(ini, "System_Config", default_system, origin)
        memory_mode = memory_mode or _only_section(ini, "Memory_Mode", default_mode, origin)
    elif not profile.system:
        origin = ARM_CONFIG
    if profile.system:
        # A table that says which memories there are stands alone. Any other changes the reference system.
        parent = section or (None if "axi1_port" in profile.system else default_system)
        section = f"Ethos_{npu.family.upper()}_{re.sub(r'[^A-Za-z0-9]', '_', label)}_profile"
        keys = ({"inherit": f"System_Config.{parent}"} if parent else {}) | profile.system
        ini += "\n".join(["", f"[System_Config.{section}]", *(f"{key}={value}" for key, value in keys.items())])
    return load_system(npu, section or default_system, memory_mode or default_mode, ini or None, origin)


def _only_section(ini: str, kind: str, default: str, origin: str) -> str:
    """Falling back on Arm's section while the file has its own would judge the wrong board."""
    names = section_names(ini, kind, origin)
    if len(names) > 1:
        option = kind.lower().replace("_", "-")
        raise InputError(f"{origin} has several {kind} sections. Choose one with --{option}: {', '.join(names)}.")
    return names[0] if names else default
