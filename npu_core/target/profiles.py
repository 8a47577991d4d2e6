"""A target described in TOML: one of our boards, the user's own, or one of MLIA's profiles."""

import re
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args

from npu_core.support import units
from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest
from npu_core.target.npu import NPUS
from npu_core.target.system import ARM_CONFIG, section_names
from npu_core.target.target import Cpu, Firmware, RuntimeName

BOARDS = Path(__file__).with_name("boards")
_MAX_BYTES = 2**20
_QUANTITIES = dict.fromkeys(("sram", "flash", "dram"), units.parse_bytes) | {"cpu_clock": units.parse_hertz}
_IO_TYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32")
# MLIA 0.9's profiles bear the NPUs' names. All but the U55s have a 384 KiB cache.
_MLIA_SYSTEMS = {
    "Ethos_U55_High_End_Embedded": ("u55-128", "u55-256"),
    "Ethos_U65_High_End": ("u65-256", "u65-512"),
    "Ethos_U85_SYS_DRAM_Low": ("u85-128",),
    "Ethos_U85_SYS_DRAM_Mid": ("u85-256", "u85-512"),
    "Ethos_U85_SYS_DRAM_High": ("u85-1024", "u85-2048"),
}


@dataclass(frozen=True)
class Profile:
    """A profile file, with a field for each key. What is None comes from the NPU's reference system."""

    npu: str
    name: str | None = None
    """What reports and registries call the target, in place of the file's name."""
    description: str = ""
    source: str = ""
    system_config: str | None = None
    memory_mode: str | None = None
    config: str | None = None
    """The vela.ini that holds those two sections, where Arm's does not."""
    system: dict[str, str] = field(default_factory=dict)
    """Keys of a System_Config section, which override those of `system_config`."""
    sram: int | None = None
    flash: int | None = None
    dram: int | None = None
    cpu_clock: float | None = None
    vela_executable: str | None = None
    cpu: Cpu = "cortex-m55"
    firmware: Firmware = field(default_factory=Firmware)


def board_names() -> list[str]:
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def builtin_profiles() -> dict[str, Profile | Path]:
    """Every built-in target by name. Boards are left as files, to be read when one is asked for."""
    references = {name: Profile(name, "Vela's reference system") for name in NPUS}
    mlia = {
        f"mlia-ethos-{npu}": Profile(f"ethos-{npu}", "The system of MLIA's profile", system_config=system)
        for system, npus in _MLIA_SYSTEMS.items()
        for npu in npus
    }
    return {**references, **{name: BOARDS / f"{name}.toml" for name in board_names()}, **mlia}


def canonical_name(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def builtin_profile(name: str) -> Profile:
    profiles = builtin_profiles()
    found = profiles.get(canonical_name(name))
    if found is None:
        raise InputError(f"There is no target {name!r}. {suggest(name, profiles)}")
    return read_profile(found) if isinstance(found, Path) else found


def read_text(path: Path, what: str) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES or not path.is_file():
            raise InputError(f"{path} cannot be {what}, which is a text file of at most 1 MiB.")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as {what}: {getattr(error, 'strerror', error)}.") from error


def read_profile(path: Path) -> Profile:
    try:
        values = _lower_keys(tomllib.loads(read_text(path, "a target's profile")), path)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not a profile in TOML: {error}. Each key stands once, on a line such as sram = "256KiB".'
        ) from error
    known = ["base", "target", "mac", *(key.name for key in fields(Profile))]
    for key, value in values.items():
        if key not in known:
            raise InputError(f"In {path}, a profile has no key {key!r}. {suggest(key, known)}")
        values[key] = _parsed(key, value, path)
    if "target" in values or "mac" in values:
        _from_mlia(values, path)
    profile = builtin_profile(values.pop("base")) if "base" in values else Profile("")
    # Naming a system, or a file that has one, replaces the base's; a [system] table alone changes it.
    if "system_config" in values or _has_system(values.get("config")):
        profile = replace(profile, system_config=None, system={})
    values["system"] = profile.system | values.get("system", {})
    values["firmware"] = replace(profile.firmware, **values.get("firmware", {}))
    profile = replace(profile, **values)
    if canonical_name(profile.npu) not in NPUS:
        raise InputError(f"In {path}, npu must name an Ethos-U, not {profile.npu!r}. {suggest(profile.npu, NPUS)}")
    if profile.sram is None and (profile.flash, profile.dram) != (None, None):
        raise InputError(f"{path} gives some capacities but not sram. Add it.")
    return replace(profile, npu=canonical_name(profile.npu))


def _has_system(config: str | None) -> bool:
    if config is None or config == ARM_CONFIG:
        return False
    return bool(section_names(read_text(Path(config), "a Vela configuration"), "System_Config", config))


def _lower_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in values:
            raise InputError(f"In {path}, {name} is given twice. Keep one.")
        values[name] = value
    return values


def _parsed(key: str, value: object, path: Path) -> object:
    if key == "system":
        if not isinstance(value, dict):
            raise InputError(f"In {path}, system must be a table: [system]. To name a section, use system_config.")
        system = {name: str(entry) for name, entry in _lower_keys(value, path).items()}
        for name, text in system.items():
            if name in {key.name for key in fields(Profile)}:
                raise InputError(f"In {path}, {name} belongs above the [system] line.")
            if not re.fullmatch(r"\w+=[\w.+ -]+", f"{name}={text}"):
                raise InputError(f"In {path}, [system] has {name} = {text!r}, which is neither a number nor a name.")
        if system.get("core_clock", "").lower().endswith("hz"):
            system["core_clock"] = str(_parsed("cpu_clock", system["core_clock"], path))
        return system
    if key == "firmware":
        return _firmware_table(value, path)
    if key == "cpu":
        return _choice(key, value, get_args(Cpu), path)
    if key == "name" and not re.fullmatch(r"\w[\w.-]*", str(value)):
        raise InputError(f"In {path}, name may have only letters, digits, dots, hyphens and underscores.")
    if key in _QUANTITIES:
        try:
            amount = _QUANTITIES[key](value)
        except ValueError as error:
            raise InputError(f"In {path}, {key}: {error}.") from error
        if key == "cpu_clock" and not amount:
            raise InputError(f"In {path}, a clock cannot be zero.")
        return amount
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"In {path}, {key} must be some text in quotes.")
    is_path = (key == "config" and value != ARM_CONFIG) or (key == "vela_executable" and "/" in str(value))
    return str(path.parent.absolute() / Path(str(value)).expanduser()) if is_path else str(value)


def _firmware_table(table: object, path: Path) -> dict[str, object]:
    if not isinstance(table, dict):
        raise InputError(f"In {path}, firmware must be a table: [firmware].")
    known, values = [key.name for key in fields(Firmware)], _lower_keys(table, path)
    for key, value in values.items():
        if key in {key.name for key in fields(Profile)}:
            raise InputError(f"In {path}, {key} belongs above the [firmware] line.")
        if key not in known:
            raise InputError(f"In {path}, [firmware] has no key {key!r}. {suggest(key, known)}")
        values[key] = _firmware_value(key, value, path)
    return values


def _firmware_value(key: str, value: object, path: Path) -> object:
    match key, value:
        case "runtime", _:
            return _choice(key, value, get_args(RuntimeName), path)
        case "operators" | "io_types", "all":
            return None
        case "operators", list(names) if all(isinstance(name, str) for name in names):
            return tuple(names)
        case "io_types", list(names):
            return tuple(_choice(key, name, _IO_TYPES, path) for name in names)
        case "operators" | "io_types", _:
            expected = 'a list of names in quotes, or "all"'
        case "tflm_date", str(month) if re.fullmatch(r"20\d\d-(0[1-9]|1[0-2])", month):
            return month
        case "tflm_date", _:
            expected = 'a year and a month, such as "2024-12"'
        case _, bool():
            return value
        case _:
            expected = "true or false, without quotes"
    raise InputError(f"In {path}, {key} must be {expected}.")


def _choice(key: str, value: object, choices: tuple[str, ...], path: Path) -> str:
    name = canonical_name(str(value))
    if name not in choices:
        raise InputError(f"In {path}, {key} cannot be {value!r}. {suggest(name, choices)}")
    return name


def _from_mlia(values: dict[str, Any], path: Path) -> None:
    if "npu" in values:
        raise InputError(f"{path} names its NPU twice. Keep either npu, or target and mac.")
    values["npu"] = "-".join(values.pop(key) for key in ("target", "mac") if key in values)
    # MLIA's own vela.ini gives Dedicated_Sram a cache of 384 KiB; in Arm's it has no limit.
    if "config" not in values and values.get("memory_mode", "").lower() == "dedicated_sram":
        values["memory_mode"] = "Dedicated_Sram_384KB"
