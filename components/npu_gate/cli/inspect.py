"""`npu-gate inspect`."""

import argparse
import json

from npu_gate.cli.options import add_settings, settings_from
from npu_gate.cli.progress import erase_progress


def inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A model, compiled or not; a stage's folder; or a URL.")
    parser.add_argument("--all", action="store_true", help="List every layer, however many there are.")
    parser.add_argument("--json", action="store_true", help="Print the reports as JSON.")
    parser.epilog = "Here --search defaults to vela and --verify to off. The exit status is 0 whatever the budgets."
    add_settings(parser, without=("release",))


def inspect_command(arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.inspect import inspect_model
    from npu_gate.report.inspection import render_inspection
    from npu_gate.report.terminal import screen_width, show

    found = inspect_model(arguments.model, settings_from(arguments))
    erase_progress()
    if arguments.json:
        compressed = found.compressed and found.compressed.model_dump(mode="json")
        print(json.dumps(found.report.model_dump(mode="json") | {"compressed": compressed}, indent=1))
    else:
        show(render_inspection(found.report, found.compressed, screen_width(), every_layer=arguments.all))
    return 0
