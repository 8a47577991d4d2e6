"""A clock and a memory system, resolved from a vela.ini."""

import configparser
import math
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest
from npu_core.target.npu import Npu

ARM_CONFIG = "Arm/vela.ini"
MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_AREAS = ("const_mem_area", "arena_mem_area", "cache_mem_area")
_PORTS = ("Axi0", "Axi1")
_U55_PREFIX = "Ethos_U55"
_KINDS = ("System_Config", "Memory_Mode")

Sections = dict[str, dict[str, str]]


@dataclass(frozen=True)
class MemoryTiming:
    """How quick one memory is. The defaults are those of Vela's compiler core."""

    clock_scale: float = 1.0
    burst_length: int = 64
    read_latency: int = 1
    write_latency: int = 1
    ports_used: int = 1
    max_reads: int = 1
    max_writes: int = 1


@dataclass(frozen=True)
class System:
    """The clock, the memories on the NPU's two ports, and what each of them holds."""

    system_config: str
    memory_mode: str
    clock_hz: float
    ports: tuple[str, str]
    """The memories on AXI0 and AXI1."""
    timings: tuple[MemoryTiming, MemoryTiming]
    areas: tuple[int, int, int]
    """The ports of the constants, the arena and the cache."""
    cache_bytes: int | None = None
    is_arms: bool = False
    """Whether Vela's own Arm/vela.ini describes this system under these names."""
    renamed_from: str | None = None
    """The section's name in the user's file, where that would give the ports the wrong width."""

    @property
    def constants(self) -> str:
        return self.ports[self.areas[0]]

    @property
    def arena(self) -> str:
        return self.ports[self.areas[1]]

    @property
    def cache(self) -> str:
        return self.ports[self.areas[2]]

    def timing(self, memory: str) -> MemoryTiming:
        return self.timings[self.ports.index(memory)]

    def with_constants_in_sram(self) -> "System":
        """This system for firmware that copies the model next to its arena in SRAM."""
        port = self.areas[1]
        return replace(self, memory_mode="Sram_Only", areas=(port, port, port), is_arms=False)

    def ini(self) -> str:
        """This system alone, with nothing inherited. Vela's core silently skips keys in another case and an
        `inherit` that points forwards, so it is never given the user's own text."""
        lines = [f"[System_Config.{self.system_config}]", f"core_clock={self.clock_hz!r}"]
        lines += [f"axi{port}_port={memory}" for port, memory in enumerate(self.ports)]
        for memory in dict.fromkeys(self.ports):
            lines += [f"{memory}_{key}={_decimal(value)}" for key, value in asdict(self.timing(memory)).items()]
        lines += ["", f"[Memory_Mode.{self.memory_mode}]"]
        lines += [f"{area}={_PORTS[port]}" for area, port in zip(_AREAS, self.areas, strict=True)]
        if self.cache_bytes is not None:
            lines.append(f"arena_cache_size={self.cache_bytes}")
        return "\n".join(lines) + "\n"


def _decimal(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.12f}".rstrip("0").rstrip(".")


def arm_ini() -> str:
    spec = find_spec("ethosu")
    folders = spec.submodule_search_locations if spec else None
    return Path(next(iter(folders or ())), "config_files", ARM_CONFIG).read_text(encoding="utf-8")


def load_system(
    npu: Npu, system_config: str, memory_mode: str, ini: str | None = None, origin: str = ARM_CONFIG
) -> System:
    """Resolve two sections of the text `ini`, which `origin` names in messages. Arm's sections are always there too."""
    return resolve_system(npu, system_config, memory_mode, {} if ini is None else read_sections(ini, origin), origin)


def resolve_system(npu: Npu, system_config: str, memory_mode: str, own: Sections, origin: str) -> System:
    """Like `load_system`, for sections that are already read."""
    sections = read_sections(arm_ini(), ARM_CONFIG) | own
    system_config, hardware = _flatten(sections, "System_Config", system_config, origin)
    memory_mode, mode = _flatten(sections, "Memory_Mode", memory_mode, origin)
    values = _Values(hardware | mode, origin)
    first, second = (values.choice(f"{port}_port", MEMORIES) for port in _PORTS)
    constants, arena, cache = (_PORTS.index(values.choice(area, _PORTS)) for area in _AREAS)
    # Vela takes the AXI ports' width from the section's name, not from the NPU: 8 bytes if the name starts with
    # Ethos_U55, otherwise 16. Under a vendor's own name a U55 would get twice its real bandwidth.
    misnamed = system_config.startswith(_U55_PREFIX) != (npu.family == "u55")
    system = System(
        f"Ethos_{npu.family.upper()}_{system_config}" if misnamed else system_config,
        memory_mode,
        values.number("core_clock"),
        (first, second),
        (values.timing(first), values.timing(second)),
        (constants, arena, cache),
        int(values.number("arena_cache_size", least=0)) if "arena_cache_size" in mode else None,
        is_arms=not own and not misnamed,
        renamed_from=system_config if misnamed else None,
    )
    values.refuse_unknown_keys()
    _check_placement(system, npu, origin)
    return system


def section_names(ini: str, kind: str, origin: str) -> list[str]:
    """The "System_Config" or "Memory_Mode" names that a file defines."""
    return names_of(read_sections(ini, origin), kind)


def names_of(sections: Sections, kind: str) -> list[str]:
    return [name.removeprefix(f"{kind}.") for name in sections if name.startswith(f"{kind}.")]


def read_sections(text: str, origin: str) -> Sections:
    """Refuses a section that Vela would pass over, since the model would then be judged for another system."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(text, origin)
    except configparser.Error as error:
        raise InputError(f"{origin} is not a valid Vela configuration: {error}") from error
    for name in parser.sections():
        kind, _, label = name.partition(".")
        if kind not in _KINDS or not label.strip():
            advice = suggest(name, [f"{known}.{label.strip() or 'NAME'}" for known in _KINDS])
            raise InputError(f"In {origin}, Vela would ignore the section [{name}]. {advice}")
    if not parser.sections():
        raise InputError(f"{origin} has neither a [System_Config.NAME] nor a [Memory_Mode.NAME] section.")
    return {name: dict(parser[name]) for name in parser.sections()}


def _flatten(sections: Sections, kind: str, name: str, origin: str) -> tuple[str, dict[str, str]]:
    names = names_of(sections, kind)
    spelt = name if name in names else next((known for known in names if known.lower() == name.lower()), None)
    if spelt is None:
        raise InputError(f"{origin} has no [{kind}.{name}]. {suggest(name, names)}")
    chain = [f"{kind}.{spelt}"]
    while parent := sections[chain[-1]].get("inherit"):
        if parent in chain or parent not in sections:
            fault = "closes a loop" if parent in chain else "is not there"
            raise InputError(f"In {origin}, [{chain[-1]}] inherits from [{parent}], which {fault}.")
        chain.append(parent)
    return spelt, {key: value for section in reversed(chain) for key, value in sections[section].items()}


class _Values:
    def __init__(self, values: dict[str, str], origin: str) -> None:
        self.values, self.origin = values, origin

    def text(self, key: str) -> str:
        if key.lower() not in self.values:
            raise InputError(f"The chosen sections of {self.origin} do not set {key}.")
        return self.values[key.lower()]

    def choice(self, key: str, choices: tuple[str, ...]) -> str:
        for choice in choices:
            if choice.lower() == self.text(key).lower():
                return choice
        raise InputError(f"In {self.origin}, {key} is {self.text(key)!r}. {suggest(self.text(key), choices)}")

    def number(self, key: str, least: float = 1e-9) -> float:
        try:
            value = float(self.text(key))
        except ValueError:
            value = math.nan
        if not least <= value < math.inf:
            raise InputError(f"In {self.origin}, {key} must be a positive number, not {self.text(key)!r}.")
        return value

    def timing(self, memory: str) -> MemoryTiming:
        counts = {
            key: int(self.number(f"{memory}_{key}", least=0))
            for key in asdict(MemoryTiming())
            if key != "clock_scale" and f"{memory}_{key}".lower() in self.values
        }
        scale = f"{memory}_clock_scale"
        # A slow memory whose speed is left out would be costed as if it were as quick as the core.
        return MemoryTiming(self.number(scale) if memory != "Sram" or scale.lower() in self.values else 1.0, **counts)

    def refuse_unknown_keys(self) -> None:
        known = ["inherit", "core_clock", "axi0_port", "axi1_port", "arena_cache_size", *_AREAS]
        known += [f"{memory}_{key}" for memory in MEMORIES for key in asdict(MemoryTiming())]
        for key in sorted(self.values.keys() - {name.lower() for name in known}):
            raise InputError(
                f"In {self.origin}, Vela has no setting {key!r} and would ignore it. {suggest(key, known)}"
            )


def _check_placement(system: System, npu: Npu, origin: str) -> None:
    where = f"With {system.system_config} and {system.memory_mode} of {origin}"
    if system.cache != "Sram":
        raise InputError(f"{where}, the cache is in {system.cache}; it must be in Sram.")
    if system.arena not in ("Sram", "Dram"):
        raise InputError(
            f"{where}, the arena is in {system.arena}, which cannot be written. Use Shared_Sram or Sram_Only."
        )
    if system.constants == "Sram" and len(set(system.areas)) > 1:
        raise InputError(f"{where}, the constants are in Sram on another port than the arena. Use Sram_Only.")
    if npu.family == "u55" and system.arena != "Sram":
        raise InputError(f"{where}, the arena is in {system.arena}, but a U55 writes only to its SRAM port.")
    if (system.cache_bytes or 0) > npu.address_space_bytes:
        raise InputError(f"{where}, arena_cache_size is more than {npu.name} can address.")
