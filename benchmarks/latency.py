"""Our estimates beside published Ethos-U timings: `python benchmarks/latency.py`, with NPU_GATE_CORPUS set.

Each model is compiled as it is, with Vela's defaults, for the board that it was timed on.
"""

import csv
import os
from collections import defaultdict
from pathlib import Path

from npu_core.estimate import Judge
from npu_core.estimate.calibration import KNOWN_ERROR_PERCENT, LEAST_MODELS, Timing, calibrate, measured_cycles
from npu_core.target import resolve_target

# The logs of the last two name no board, so the nearest reference design stands in.
BOARDS = {"RA8P1": "renesas-ra8p1", "i.MX93": "nxp-imx93", "evaluation kit": "corstone-300", "Ambiq": "corstone-320"}


def published_timings(corpus):
    """(board, timing against the NPU's estimated cycles, estimated CPU cycles) for each published run."""
    with (corpus / "measurements.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            target = resolve_target(next(board for word, board in BOARDS.items() if word in row["platform"]))
            judged = Judge(target).judge((corpus / "models" / f"{row['model']}.tflite").read_bytes())
            measured = measured_cycles(row["measured"], target.system.clock_hz)
            yield target.name, Timing(row["model"], measured, judged.build.cycles), judged.figures.cpu_cycles


def main():
    by_board = defaultdict(list)
    print("| Board | Model | Measured cycles | NPU estimate | Measured is | With the CPU's estimate |")
    print("|---|---|--:|--:|--:|--:|")
    for board, timing, cpu in published_timings(Path(os.environ["NPU_GATE_CORPUS"])):
        by_board[board].append(timing)
        whole = f"{timing.measured_cycles / (timing.estimated_cycles + cpu) - 1:+.0%}" if cpu else ""
        figures = f"{timing.measured_cycles:,.0f} | {timing.estimated_cycles:,} | {timing.ratio - 1:+.0%} | {whole}"
        print(f"| {board} | {timing.model} | {figures} |")
    worst = max(abs(timing.ratio - 1) for timings in by_board.values() for timing in timings)
    print(f"\nLargest error: {worst:.1%}. Reports state {KNOWN_ERROR_PERCENT:.0f}%.")
    for board, timings in by_board.items():
        if len(timings) >= LEAST_MODELS:
            print(f"{board}: {calibrate(timings)}")


if __name__ == "__main__":
    main()
