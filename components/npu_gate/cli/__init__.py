"""The `npu-gate` command. Only the module of the command that is run gets imported."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from npu_core.support.errors import InputError, NpuGateError
from npu_gate import __version__

# Each module has `<command>_arguments(parser)`, and `<command>_command(arguments)`, which returns the exit status.
COMMANDS = {
    "run": ("run", "Quantise, compress, compile, gate and publish a model."),
    "quantise": ("stage", "Make a full-integer .tflite of a trained model."),
    "compress": ("stage", "Prune, cluster or otherwise shrink a model's weights."),
    "compile": ("stage", "Find the best build for a target."),
    "gate": ("stage", "Judge a compiled model against its budgets."),
    "publish": ("registry", "Publish a folder that passed the gate."),
    "versions": ("registry", "List published versions."),
    "fetch": ("registry", "Download a published version and verify it."),
    "rollback": ("registry", "Make an earlier version the latest."),
    "inspect": ("inspect", "Show a model's operators and layers on a target, with advice."),
    "simulate": ("simulate", "Run a compiled model on the simulator."),
    "boot": ("boot", "Build a passed model's firmware and run it on an emulator."),
    "targets": ("targets", "List the NPUs and boards."),
    "step": ("step", "Run one stage for an orchestrator, in a container."),
    "demo": ("demo", "Train a small model and take it through every stage."),
}
_EPILOG = "Exit status: 0 passed, 1 a tool failed, 2 bad input or usage, 3 the gate said no."


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="npu-gate",
        description="Fits a model to an Arm Ethos-U, or says why it cannot.",
        epilog=_EPILOG,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"npu-gate {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (home, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, epilog=_EPILOG, allow_abbrev=False)
        command.add_argument("--quiet", action="store_true", help="Show no progress.")
        if words[:1] == [name]:
            module, chosen = import_module(f"npu_gate.cli.{home}"), command
            getattr(module, f"{name}_arguments")(command)
    try:
        arguments, unknown = parser.parse_known_args(words)
    except SystemExit as stop:
        if stop.code and words[:1] in (["run"], ["gate"]):
            _withdraw_verdict(words)
        raise
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so that temporary files go
    from npu_gate.cli.progress import showing_progress

    try:
        with showing_progress(enabled=not arguments.quiet):
            if prepare := getattr(arguments, "prepare", None):
                prepare(arguments)
            _refuse_unknown(unknown, chosen)
            status: int = getattr(module, f"{arguments.command}_command")(arguments)
            return status
    except NpuGateError as error:
        return _fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("NPU_GATE_DEBUG"):
            raise
        return _fail(f"npu-gate failed unexpectedly ({error!r}). Set NPU_GATE_DEBUG=1 to see where.", 1)


def _withdraw_verdict(words: list[str]) -> None:
    """Takes an earlier run's pass out of the --out of a command that cannot be parsed."""
    from npu_gate.cli.options import clear_output

    lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    lenient.add_argument("--out", nargs="?")
    lenient.add_argument("--config", nargs="?")
    lenient.add_argument("--measurements", nargs="?", action="append")
    arguments = lenient.parse_known_args(words)[0]
    arguments.models = [word for word in words if word != arguments.out]  # any of them may be a model
    with suppress(NpuGateError):
        clear_output(arguments)


def _refuse_unknown(unknown: list[str], command: argparse.ArgumentParser) -> None:
    if unknown:
        from npu_core.support.suggest import suggest

        word = unknown[0].partition("=")[0]
        if not word.startswith("-"):
            raise InputError(f"Unexpected {word!r}. Put quotes around a value that has a space in it.")
        raise InputError(f"There is no option {word}. {suggest(word, command._option_string_actions)}")


def _fail(message: str, status: int) -> int:
    from npu_gate.report.wording import printable

    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return status
