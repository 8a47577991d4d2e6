"""Command-line options, made from the settings' schema."""

import argparse
from contextlib import suppress

from npu_core.support.errors import InputError
from npu_gate.settings import GROUPS, OPTIONS, Settings
from npu_gate.settings.schema import read_settings


def add_settings(parser: argparse.ArgumentParser, *, without: tuple[str, ...] = ()) -> None:
    """Adds an option for each setting, except those of the groups in `without`."""
    parser.add_argument("--config", metavar="FILE", help="YAML with the same settings; options override it.")
    for group in (group for title, group in GROUPS.items() if title not in without):
        section = parser.add_argument_group(group.title)
        for name, field in group.model_fields.items():
            flag, text = "--" + name.replace("_", "-"), OPTIONS[name].description.replace("%", "%%")
            if field.annotation is bool:
                text += " On by default." if field.default else ""
                section.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
            else:
                text += f" Default: {field.default}." if field.default else ""
                section.add_argument(flag, action="append", metavar=OPTIONS[name].value, help=text)


def settings_from(arguments: argparse.Namespace) -> Settings:
    given: dict[str, object] = {}
    for name in Settings.model_fields:
        value = getattr(arguments, name, None)
        if isinstance(value, list) and not OPTIONS[name].repeatable:
            if len(set(value)) > 1:
                raise InputError(f"--{name.replace('_', '-')} is given twice ({' and '.join(value)}). Keep one.")
            value = value[0]
        if value is not None:
            given[name] = value
    return Settings.load(arguments.config, **given) if arguments.config is not None else Settings.from_mapping(given)


def clear_output(arguments: argparse.Namespace) -> None:
    """Withdraws an earlier verdict before the options are checked, so that a typo does not leave a pass behind."""
    from npu_gate.pipeline.outputs import input_locations, withdraw_verdict
    from npu_gate.workspace.output import OutputFolder

    if arguments.out is None:
        return
    withdraw_verdict(arguments.out)
    with suppress(InputError):  # if it is not known what the run would read, the folders within --out stay whole
        configured = read_settings(arguments.config).get("measurements") if arguments.config else None
        timed = Settings.of(measurements=next(iter(arguments.measurements or ()), configured))
        models = getattr(arguments, "models", None) or [arguments.model]
        OutputFolder(arguments.out, input_locations(models, timed)).withdraw_verdict(nested=True)
