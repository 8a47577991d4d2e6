"""`npu-gate step`, which an orchestrator runs in a container."""

import argparse
import json
from pathlib import Path


def step_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", metavar="JSON", help="The stage, its locations and its settings.")
    parser.add_argument("--result", metavar="FILE", type=Path, help="Gets the result, as /dev/termination-log may.")


def step_command(arguments: argparse.Namespace) -> int:
    from npu_gate.pipeline.steps import Step

    result = json.dumps(Step.from_json(arguments.step).run(), separators=(",", ":"))
    if arguments.result:
        arguments.result.write_text(result, encoding="utf-8")
    else:
        print(result)
    return 0
