"""Our estimates beside published Ethos-U timings. Each model is compiled with Vela's defaults for its board."""

import csv
from collections import defaultdict
from dataclasses import dataclass

from benchmarks._shared import corpus, header, row
from npu_core.estimate import Judge
from npu_core.estimate.stream import estimate_streams
from npu_core.estimate.timing_correction import LEAST_MODELS, Timing, fit_correction, measured_cycles
from npu_core.target import resolve_target
from npu_core.vela.compiled import read_compiled

# The logs of the last two name no board, so the nearest reference design stands in.
BOARDS = {"RA8P1": "renesas-ra8p1", "i.MX93": "nxp-imx93", "evaluation kit": "corstone-300", "Ambiq": "corstone-320"}


@dataclass(frozen=True)
class Published:
    board: str
    timing: Timing
    """Against Vela's estimate of the NPU's cycles."""
    stream_cycles: int
    cpu_cycles: int

    def error(self, estimate):
        return self.timing.measured_cycles / estimate - 1


def published_timings(folder):
    with (folder / "measurements.tsv").open(encoding="utf-8") as file:
        for run in csv.DictReader(file, delimiter="\t"):
            target = resolve_target(next(board for word, board in BOARDS.items() if word in run["platform"]))
            judged = Judge(target).judge((folder / "models" / f"{run['model']}.tflite").read_bytes())
            timing = Timing(run["model"], measured_cycles(run["measured"], target.system.clock_hz), judged.build.cycles)
            counted = estimate_streams(read_compiled(judged.build.compiled), target).estimated_cycles
            yield Published(target.name, timing, counted, judged.figures.cpu_cycles)


def main():
    by_board = defaultdict(list)
    header("Board", "Model", "Measured cycles", "Against Vela's NPU cycles", "With the CPU's", "Against the stream's")
    for run in published_timings(corpus()):
        timing = run.timing
        by_board[run.board].append(timing)
        whole = f"{run.error(timing.estimated_cycles + run.cpu_cycles):+.0%}" if run.cpu_cycles else ""
        errors = f"{timing.ratio - 1:+.0%}", whole, f"{run.error(run.stream_cycles):+.0%}"
        row(run.board, timing.model, f"{timing.measured_cycles:,.0f}", *errors)
    print()
    header("Board", "Models", "Measured / estimated", "Leave-one-out error", "Margin")
    for board, timings in by_board.items():
        if len(timings) >= LEAST_MODELS:
            found = fit_correction(timings)
            row(board, found.models, f"{found.ratio:.2f}", f"{found.error:.0%}", f"{found.margin:.0%}")


if __name__ == "__main__":
    main()
