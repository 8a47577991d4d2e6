"""`npu-gate run`."""

import argparse

from npu_gate.cli.options import add_settings, clear_output, settings_from
from npu_gate.cli.stage import show_report


def run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A .h5, .keras or .tflite file, or a SavedModel; or its URL.")
    parser.add_argument("--out", metavar="DIR", default="out", help="For the models and the report. Default: out.")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    parser.set_defaults(prepare=clear_output)
    add_settings(parser)


def run_command(arguments: argparse.Namespace) -> int:
    from npu_gate.stages.run import run

    outcome = run(arguments.model, arguments.out, settings_from(arguments), check=False)
    return show_report(outcome.report, as_json=arguments.json)
