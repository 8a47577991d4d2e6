"""The commands that run one stage."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import npu_gate
from npu_core.support.errors import InputError
from npu_gate.cli.options import add_settings, clear_output, settings_from
from npu_gate.cli.progress import erase_progress
from npu_gate.cli.registry import show_published

if TYPE_CHECKING:
    from npu_gate import ModelArtifact, Report, Settings


def _stage_arguments(parser: argparse.ArgumentParser, *without: str) -> None:
    parser.add_argument("model", metavar="MODEL", help="A model, an earlier stage's folder, or a URL of either.")
    parser.add_argument("--out", metavar="PATH", required=True, help="A folder for the next stage, or a .tflite file.")
    parser.add_argument("--json", action="store_true", help="Print what was done as JSON.")
    parser.set_defaults(prepare=clear_output)
    add_settings(parser, without=("release", "firmware", *without))


def _run_stage(stage: "Callable[[str, Settings], ModelArtifact]", arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.outputs import input_locations, open_output
    from npu_gate.report.terminal import render_stages
    from npu_gate.workspace.artifact import MODELS
    from npu_gate.workspace.output import canonical

    settings, out = settings_from(arguments), arguments.out
    if not out.lower().endswith(".tflite"):
        folder = open_output(out, [arguments.model], settings)
        folder.refuse_to_replace(*MODELS)
    elif "://" in out:
        raise InputError("As a URL, --out must name a folder.")
    elif {canonical(out), canonical(Path(out).parent)} & {
        *map(canonical, input_locations([arguments.model], settings))
    } and Path(out).exists():
        raise InputError(f"--out {out} would replace a file that it is made from. Choose another name.")
    else:
        folder = None
    work = stage(arguments.model, settings)
    if not (work.is_tosa and work.compiled):
        work.uncompiled  # noqa: B018 (refuses a file that the stage could not work on)
    if folder:
        folder.write(work.files())
    else:
        work.save(out)
    erase_progress()
    history = work.history
    print(history.model_dump_json(indent=1) if arguments.json else render_stages(history.stages, history.notes))
    return 0


def quantise_arguments(parser: argparse.ArgumentParser) -> None:
    _stage_arguments(parser, "compile")


def quantise_command(arguments: argparse.Namespace) -> int:
    return _run_stage(npu_gate.quantise, arguments)


def compress_arguments(parser: argparse.ArgumentParser) -> None:
    _stage_arguments(parser)


def compress_command(arguments: argparse.Namespace) -> int:
    return _run_stage(npu_gate.compress, arguments)


def compile_arguments(parser: argparse.ArgumentParser) -> None:
    _stage_arguments(parser, "compress")


def compile_command(arguments: argparse.Namespace) -> int:
    return _run_stage(npu_gate.compile_model, arguments)


def gate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="DIR_OR_COMPILED_MODEL", help="A folder from compile or run, a compiled .tflite or a .pte."
    )
    parser.add_argument("--out", metavar="DIR", help="For the report. Default: the folder that is judged.")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    parser.set_defaults(prepare=_prepare_gate)
    add_settings(parser, without=("model", "quantise", "compress", "compile"))


def _prepare_gate(arguments: argparse.Namespace) -> None:
    if arguments.out is None and Path(arguments.model).is_dir():
        arguments.out = arguments.model
    clear_output(arguments)


def gate_command(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    if arguments.publish and arguments.out is None:
        raise InputError("--publish needs --out, for the folder that is published.")
    report = npu_gate.gate(arguments.model, settings, arguments.out, check=False)
    wanted = report.passed and arguments.publish and settings.publish
    published = npu_gate.publish(arguments.out, wanted) if wanted else ()
    status = show_report(report, as_json=arguments.json)
    if not arguments.json:
        show_published(published)
    return status


def show_report(report: "Report", *, as_json: bool) -> int:
    """Returns the exit status of the verdict."""
    erase_progress()
    if as_json:
        sys.stdout.write(report.to_json())
    else:
        from npu_gate.report.terminal import print_summary

        print_summary(report)
    return 0 if report.passed else 3
