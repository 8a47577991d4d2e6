"""`npu-gate run`."""

import argparse
import sys

from npu_gate.cli.options import add_settings, clear_output, settings_from
from npu_gate.cli.progress import erase_progress
from npu_gate.cli.registry import show_published
from npu_gate.cli.stage import show_report


def run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", metavar="MODEL", nargs="+", help="A .h5, .keras or .tflite file, or a SavedModel; or its URL."
    )
    parser.add_argument(
        "--out", metavar="DIR", default="out", help="A folder or a URL, for the models and the report. Default: out."
    )
    parser.add_argument("--json", action="store_true", help="Print the report, or the summary of several, as JSON.")
    parser.set_defaults(prepare=clear_output)
    add_settings(parser)


def run_command(arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.run import run
    from npu_gate.report.matrix import render_matrix_text
    from npu_gate.report.terminal import show

    outcome = run(arguments.models, arguments.out, settings_from(arguments), check=False)
    erase_progress()
    if outcome.is_single:
        show_report(outcome.report, as_json=arguments.json)
    elif arguments.json:
        sys.stdout.write(outcome.matrix.to_json())
    else:
        show(render_matrix_text(outcome.matrix))
    if not arguments.json:
        show_published(outcome.published)
    return 0 if outcome.passed else 3
