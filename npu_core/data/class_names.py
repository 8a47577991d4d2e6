"""The names of a model's classes, and labels that are given by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npu_core.data.source import check_read_size, reading
from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest

_MAX_YAML_BYTES = 2**20
_NUMBERED = re.compile(r"(\d+)\s*[\s:,;]\s*(.+)")


def read_text(path: Path, kind: str) -> str:
    with reading(path, kind):
        check_read_size(path.stat().st_size, str(path))
        return path.read_text(encoding="utf-8-sig")


def read_yaml(path: Path, kind: str) -> Any:
    """A YAML file in which every value stays text, so that a class called `no` or `010` keeps its name."""
    import yaml

    with reading(path, kind):
        if path.stat().st_size > _MAX_YAML_BYTES:
            raise InputError(f"{path} is too large to be {kind}; the limit is 1 MiB.")
        return yaml.load(read_text(path, kind), yaml.BaseLoader)


def read_class_names(path: Path) -> tuple[str, ...]:
    """From a text file with a name on each line, perhaps after its index, or from a YAML or JSON list or mapping."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        found = read_yaml(path, "class names")
        return listed_names(found.get("names", found) if isinstance(found, dict) else found, path)
    lines = [line for line in map(_plain, read_text(path, "class names").splitlines()) if line]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if [int(match[1]) for match in numbered] == list(range(len(lines))):
        lines = [_plain(match[2]) for match in numbered]
    return listed_names(lines, path)


def listed_names(names: object, path: Path) -> tuple[str, ...]:
    """A list, or a mapping between names and indices either way round."""
    if isinstance(names, dict) and all(isinstance(value, str) for value in names.values()):
        pairs = names.items() if all(map(_is_index, names)) else ((value, key) for key, value in names.items())
        by_index = {int(index): name for index, name in pairs if _is_index(index)}
        names = [by_index.get(index) for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise InputError(f"{path} does not list class names. Give them in the model's order, or numbered from 0.")
    return tuple(map(_plain, names))


def index_classes(
    found: Sequence[str], class_names: Sequence[str], path: Path
) -> tuple[dict[str, int], tuple[str, ...]]:
    """The index of each name in `found`, and the names of all the classes where that is known.

    Without the model's `class_names`, numbers are their own indices, and other names count in sorted order.
    """
    names = sorted(set(found))
    if all(map(_is_index, names)) and not set(names) <= set(class_names):
        return {name: int(name) for name in names}, tuple(class_names)
    if not class_names:
        spellings = Counter(map(_key, names))
        if alike := [repr(name) for name in names if spellings[_key(name)] > 1]:
            raise InputError(f"{path} spells a class in several ways: {', '.join(alike[:6])}. Give --class-names.")
        return {name: index for index, name in enumerate(names)}, tuple(names)
    places: dict[str, list[int]] = {}
    for index, name in enumerate(class_names):
        for key in {name, _key(name)}:
            places.setdefault(key, []).append(index)
    indices = {name: places.get(name) or places.get(_key(name), []) for name in names}
    for name, matches in indices.items():
        if len(matches) != 1:
            fault = "lists more than once." if matches else f"lacks. {suggest(name, class_names[:30])}"
            raise InputError(f"{path} has the class {name!r}, which --class-names {fault}")
    return {name: matches[0] for name, matches in indices.items()}, tuple(class_names)


def _is_index(name: str) -> bool:
    return name.isdecimal() and len(name) < 10


def _plain(name: str) -> str:
    return " ".join(name.split()).strip('"')


def _key(name: str) -> str:
    return re.sub(r"[\s_\0]+", " ", unicodedata.normalize("NFKC", name)).strip(' ."').casefold()
