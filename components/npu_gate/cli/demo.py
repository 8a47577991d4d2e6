"""`npu-gate demo`."""

import argparse
from pathlib import Path

from npu_gate.cli.progress import erase_progress
from npu_gate.cli.registry import show_published
from npu_gate.cli.stage import show_report


def demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("out/demo"),
        help="For the trained model, its data, the build and a registry. Default: out/demo.",
    )


def demo_command(arguments: argparse.Namespace) -> int:
    from npu_gate.demo import run_demo

    outcome = run_demo(arguments.out)
    erase_progress()
    show_report(outcome.report, as_json=False)
    show_published(outcome.published)
    print(f"The full report is {arguments.out / 'build' / 'report.html'}")
    return 0 if outcome.passed else 3
