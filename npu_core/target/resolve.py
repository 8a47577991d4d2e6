"""From what the user typed to a target."""

import re
from dataclasses import replace
from pathlib import Path

from npu_core.support.errors import InputError
from npu_core.target.npu import NPUS, Npu
from npu_core.target.profiles import Profile, builtin_profile, builtin_profiles, canonical_name, read_profile, read_text
from npu_core.target.system import ARM_CONFIG, Sections, System, names_of, read_sections, resolve_system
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
    npu = NPUS[profile.npu]
    system = _system(npu, profile, label, origin, vela_config, system_config, memory_mode)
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
        cpu=profile.cpu,
        named_by_file=origin == name and profile.name is None,
        firmware=profile.firmware,
    )


def _find(name: str) -> tuple[str, str, Profile]:
    """The target's name, what messages call it, and its profile."""
    path = Path(name).expanduser()
    if path.suffix.lower() == ".ini":
        raise InputError(f"{name} names no NPU. Give one with --target, and this file with --vela-config.")
    is_file = "/" in name or path.suffix.lower() in (".toml", ".yaml", ".yml", ".json") or path.is_file()
    if is_file and canonical_name(name) not in builtin_profiles():
        profile = read_profile(path)
        if profile.name and canonical_name(profile.name) in builtin_profiles():
            raise InputError(f"In {name}, name is that of a built-in target. Choose another.")
        return profile.name or path.stem, name, profile
    return canonical_name(name), f"the target {canonical_name(name)}", builtin_profile(name)


def _system(
    npu: Npu,
    profile: Profile,
    label: str,
    origin: str,
    vela_config: str | None,
    system_config: str | None,
    memory_mode: str | None,
) -> System:
    """Each of the system and the memory mode is the first of: the one that the user names, the only one in the user's
    file, the profile's, the only one in the profile's file, and the NPU's reference."""
    paths = [path for path in (profile.config, vela_config) if path not in (None, ARM_CONFIG)]
    files = {path: read_sections(read_text(Path(path), "a Vela configuration"), path) for path in filter(None, paths)}

    def only(kind: str, path: str | None) -> str | None:
        return _only_section(files[path], kind, path) if path in files and path else None

    replacement = system_config or only("System_Config", vela_config)
    section = replacement or profile.system_config or only("System_Config", profile.config)
    mode = memory_mode or only("Memory_Mode", vela_config) or profile.memory_mode or only("Memory_Mode", profile.config)
    default_system, default_mode = _REFERENCE_SYSTEMS[npu.family]
    own = {name: keys for sections in files.values() for name, keys in sections.items()}
    if profile.system and not replacement:
        # A table that says which memories there are stands alone. Any other changes the reference system.
        parent = section or (None if "axi1_port" in profile.system else default_system)
        section = f"Ethos_{npu.family.upper()}_{re.sub(r'[^A-Za-z0-9]', '_', label)}_profile"
        own[f"System_Config.{section}"] = ({"inherit": f"System_Config.{parent}"} if parent else {}) | profile.system
    origin = " and ".join(files) or (origin if own else ARM_CONFIG)
    return resolve_system(npu, section or default_system, mode or default_mode, own, origin)


def _only_section(sections: Sections, kind: str, origin: str) -> str | None:
    names = names_of(sections, kind)
    if len(names) > 1:
        option = kind.lower().replace("_", "-")
        raise InputError(f"{origin} has several {kind} sections. Choose one with --{option}: {', '.join(names)}.")
    return names[0] if names else None
