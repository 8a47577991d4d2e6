"""`npu-gate boot`: builds an output folder's firmware, and runs it on the emulator."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.support.cache import Cache
from npu_core.support.errors import InputError
from npu_gate.cli.options import settings_from
from npu_gate.cli.progress import erase_progress
from npu_gate.settings import OPTIONS

if TYPE_CHECKING:
    from npu_gate.report.model.boot import Boot

_SHOWN_OPERATORS = 20


def boot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="The output folder of a run that passed, or a URL of one.")
    for name in ("runtime_source", "boot_timeout"):
        option = OPTIONS[name]
        parser.add_argument(
            f"--{name.replace('_', '-')}", action="append", metavar=option.value, help=option.description
        )
    parser.add_argument("--config", metavar="FILE", help="YAML with those settings; options override it.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")


def boot_command(arguments: argparse.Namespace) -> int:
    from npu_gate.boot.folder import read_bundle
    from npu_gate.boot.library import RuntimeSource
    from npu_gate.boot.session import boot_files

    settings = settings_from(arguments)
    if settings.runtime_source is None:
        raise InputError("Give --runtime-source, the folder of your TFLM, CMSIS-NN and Ethos-U driver sources.")
    with ExitStack() as stack:
        files = read_bundle(_local(arguments.folder, stack))
        source = RuntimeSource.at(_local(settings.runtime_source, stack))
        boot = boot_files(files, source, Cache.default() if settings.cache else Cache(None), settings.boot_timeout)
    erase_progress()
    print(boot.model_dump_json(indent=1) if arguments.json else _render(boot))
    return 0 if boot.passed else 3


def _local(location: str, stack: ExitStack) -> Path:
    from npu_gate.stores.transfer import local_copy

    return stack.enter_context(local_copy(location)) if "://" in location else Path(location).expanduser()


def _render(boot: "Boot") -> str:
    from npu_gate.report.wording import printable

    lines = f"{'PASSED' if boot.passed else 'FAILED'}  {boot.summary}".splitlines()
    if boot.operators:
        costliest = sorted(boot.operators, key=lambda operator: -operator.instructions)
        has_several = len({operator.model for operator in costliest}) > 1
        lines += ["", f"{'Instructions':>14}  {'Operator':<20}  Layer"]
        for operator in costliest[:_SHOWN_OPERATORS]:
            layer = f"{operator.model}: {operator.layer}" if has_several else operator.layer
            lines.append(f"{operator.instructions:>14,}  {operator.kind:<20}  {layer[:70]}")
        if rest := costliest[_SHOWN_OPERATORS:]:
            lines.append(f"{sum(operator.instructions for operator in rest):>14,}  {len(rest)} more, listed by --json")
        lines.append(f"{sum(operator.instructions for operator in costliest):>14,}  on the CPU, in one inference")
    return "\n".join(map(printable, lines))
