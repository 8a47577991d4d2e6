"""Fills in the templates of C sources and build files.

`@name@` stands for a value. The lines between `@for name@` and `@end name@` are repeated for each mapping in a list,
or kept or dropped by a bool. The marks are not `${name}`, because CMake uses those.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_MARK = re.compile(r"^@for (\w+)@\n(.*?)^@end \1@\n|@(\w+)@", re.MULTILINE | re.DOTALL)
_BUNDLE_TEMPLATES = Path(__file__).with_name("templates")


def render(name: str, values: Mapping[str, object], folder: Path = _BUNDLE_TEMPLATES) -> str:
    """The text of the template `name`.in. Values are inserted as they are, and are not searched for marks."""
    return _fill((folder / f"{name}.in").read_text(encoding="utf-8"), values)


def _fill(text: str, values: Mapping[str, object]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match[3]:
            return str(values[match[3]])
        repeats = values[match[1]]
        if isinstance(repeats, Sequence):
            return "".join(_fill(match[2], {**values, **repeat}) for repeat in repeats)
        return _fill(match[2], values) if repeats else ""

    return _MARK.sub(replacement, text)
