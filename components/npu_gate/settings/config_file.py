"""Reads settings from YAML."""

from pathlib import Path
from typing import Any

import yaml

from npu_core.support.errors import InputError
from npu_gate.settings.fields import Option

_MAX_BYTES = 2**20


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that `off`, `010` and `2e6` mean what they would on the command line."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value.lower() in ("null", "~") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise InputError(
                    f"The key {key.value!r} is given twice, again on line {key.start_mark.line + 1}. Keep one."
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, origin: str) -> dict[str, Any]:
    """A mapping of text values, in which no key is repeated."""
    try:
        values = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {origin} as YAML: {error}") from error
    if not isinstance(values, dict | None):
        raise InputError(f"Each line of {origin} must be a setting and its value, such as 'max_sram: 256KiB'.")
    return values or {}


def read_config(path: str | Path) -> dict[str, object]:
    try:
        with Path(path).open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    if len(text) > _MAX_BYTES:
        raise InputError(f"{path} is too large to be a config; the limit is 1 MiB.")
    values = parse_yaml(text, str(path))
    if not values:
        raise InputError(f"The config {path} holds no settings. If it is meant to be empty, leave out --config.")
    return values


def starting_at(folder: Path, value: object, option: Option) -> object:
    """A setting's value, with any relative path in it starting at `folder`."""
    if isinstance(value, list):
        return [starting_at(folder, entry, option) for entry in value]
    if option.names == "value" or not isinstance(value, str) or not value:
        return value
    if option.names == "path":
        return value if ":" in value or value == "Arm/vela.ini" else str(folder / Path(value).expanduser())
    return str(folder.absolute() / value) if (folder / value.partition(":")[0]).is_file() else value
