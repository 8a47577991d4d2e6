"""How a setting is declared: its type, its help, and what depends on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from npu_core.support import units
from npu_core.support.suggest import suggest

StageName = Literal["quantise", "compress", "compile", "gate"]
STAGES: tuple[StageName, ...] = ("quantise", "compress", "compile", "gate")
SEARCHES: tuple[StageName, ...] = ("compress", "compile", "gate")
"""The stages that depend on which build is chosen."""


@dataclass(frozen=True)
class Option:
    """What the command line, the config reader and the cache need to know of a setting."""

    value: str
    """What help shows for the argument. Empty for a switch."""
    description: str
    affects: tuple[StageName, ...] = STAGES
    """The stages whose results depend on it, and whose cache keys therefore hold it."""
    names: Literal["value", "path", "name or path", "code"] = "value"
    """A path in a config starts at the config's folder. Nothing that depends on the user's code is cached."""
    repeatable: bool = False

    def is_code(self, value: object) -> bool:
        """Whether `value` names the user's code. Where that is MODULE:FUNCTION, a bare name is one of ours."""
        return self.names == "code" and (":" in str(value) or ":" not in self.value)


class Group(BaseModel):
    """Settings that belong together. Each field is `Annotated[type, Option(...)]`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    title: ClassVar[str]


def _names(value: object) -> object:
    """One name, several with commas between them, or a list of either."""
    entries = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(name.strip() for entry in entries for name in str(entry).split(",") if name.strip()))


def _text(value: object) -> object:
    if not str(value).strip():
        raise ValueError("it is empty")
    return str(value) if isinstance(value, Path) else value


def spelt(*choices: str) -> Callable[[object], object]:
    def choose(value: object) -> object:
        text = "off" if value is False else str(value).strip()  # YAML reads a bare `off` as false
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(f"{text!r} is not a choice. {suggest(text, choices)}".removesuffix("."))

    return choose


def named_amounts(value: object, canonical: Callable[[str], object] = str) -> dict[str, str]:
    """Reads a mapping, or entries such as "sram=5%". Amounts stay text, since "5%" and "5" mean different things."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        entries = value if isinstance(value, list | tuple) else [value]
        pairs = [pair.partition("=")[::2] for entry in entries for pair in str(entry).split(",")]
    amounts: dict[str, str] = {}
    for key, amount in pairs:
        name = str(canonical(str(key).strip()))
        if name in amounts:
            raise ValueError(f"{name} is given twice")
        amounts[name] = str(amount).strip()
    return amounts


Bytes = Annotated[int, BeforeValidator(units.parse_bytes)]
Count = Annotated[int, BeforeValidator(units.parse_count)]
Percent = Annotated[float, BeforeValidator(units.parse_percent), Field(le=100)]
Text = Annotated[str, BeforeValidator(_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


def choice(*choices: str) -> BeforeValidator:
    return BeforeValidator(spelt(*choices))
