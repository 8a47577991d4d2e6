"""Command-line options, made from the settings' schema."""

import argparse
from typing import Any, cast

from npu_core.errors import InputError
from npu_gate.settings import Settings

_REPEATABLE = ("target", "optional_target", "layers", "firmware_operators", "max_growth")
ALL_GROUPS = ("target", "budgets", "data", "quantise", "compress", "compile", "release", "general")


def add_settings(parser: argparse.ArgumentParser, *groups: str) -> None:
    parser.add_argument("--config", metavar="FILE", help="YAML with the same settings; options override it.")
    sections = {name: parser.add_argument_group(name) for name in groups or ALL_GROUPS}
    for name, field in Settings.model_fields.items():
        extra = cast(dict[str, Any], field.json_schema_extra)
        if section := sections.get(extra["group"]):
            flag, text = "--" + name.replace("_", "-"), (field.description or "").replace("%", "%%")
            if field.annotation is bool:
                text += " On by default." if field.default else ""
                section.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
            else:
                text += f" Default: {field.default}." if field.default else ""
                section.add_argument(flag, action="append", metavar=extra["value"], help=text)


def settings_from(arguments: argparse.Namespace) -> Settings:
    given: dict[str, object] = {}
    for name in Settings.model_fields:
        value = getattr(arguments, name, None)
        if isinstance(value, list) and name not in _REPEATABLE:
            if len(set(value)) > 1:
                raise InputError(f"--{name.replace('_', '-')} is given twice ({' and '.join(value)}). Keep one.")
            value = value[0]
        if value is not None:
            given[name] = value
    return Settings.load(arguments.config, **given) if arguments.config is not None else Settings.from_mapping(given)


def clear_output(arguments: argparse.Namespace) -> None:
    """Runs before the options are checked, so that a run which stops on a typo leaves no earlier pass behind."""
    from npu_gate.stages.remote import withdraw

    if arguments.out is not None:
        withdraw(arguments.out, *getattr(arguments, "models", None) or [arguments.model])
