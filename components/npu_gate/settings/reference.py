"""The manual's tables of settings, made from the schema: `python -m npu_gate.settings.reference PAGE` updates them."""

import re
import sys
from pathlib import Path

from npu_gate.settings import GROUPS, OPTIONS


def settings_tables() -> str:
    lines = []
    for title, group in GROUPS.items():
        lines += [f"### {title.capitalize()}", "", "| Setting | Value | Default | Meaning |", "|---|---|---|---|"]
        for name, field in group.model_fields.items():
            option, default = OPTIONS[name], field.default
            value = ", ".join(f"`{word}`" for word in option.value.split("|")) if option.value else "switch"
            shown = f"{default:g}" if isinstance(default, float) else str(default)
            shown = "" if default in (None, (), {}) else f"`{shown.lower() if isinstance(default, bool) else shown}`"
            lines.append(f"| `{name}` | {value} | {shown} | {option.description} |")
        lines.append("")
    return "\n".join(lines)


def with_current_tables(page: str) -> str:
    """`page` with its section "Settings" written afresh."""
    return re.sub(r"(?s)(?<=\n## Settings\n\n).*?(?=\n## )", lambda _: settings_tables(), page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
