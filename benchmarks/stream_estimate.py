"""Cycles from the command stream beside Vela's own; with --rules, whether each rewrite's gain shows in the counts."""

import argparse
import csv
import statistics

from benchmarks._shared import corpus, header, row
from benchmarks.latency import BOARDS
from npu_core.estimate.stream import estimate_streams
from npu_core.estimate.timing_correction import measured_cycles
from npu_core.graph import read_model, write_model
from npu_core.schedule.rules import RULES
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaError, VelaOptions
from npu_core.vela.compiled import read_compiled

SYSTEMS = [
    ("ethos-u55-256", "Shared_Sram", "Performance"),
    ("ethos-u55-128", "Shared_Sram", "Size"),
    ("ethos-u55-64", "Sram_Only", "Performance"),
    ("ethos-u65-256", "Dedicated_Sram_384KB", "Performance"),
    ("ethos-u65-512", "Shared_Sram", "Performance"),
    ("ethos-u85-256", "Dedicated_Sram_384KB", "Performance"),
    ("ethos-u85-1024", "Shared_Sram", "Performance"),
]
LEAST_GAIN = 1.02


def measure(model, target, strategy="Performance"):
    build = Compiler(target).compile(model, VelaOptions(strategy))
    compiled = read_compiled(build.compiled)
    return build, estimate_streams(compiled, target), len(compiled.cpu_operators)


def errors(paths):
    header("NPU", "Memory mode", "Strategy", "Median error", "Mean error", "Within 10%", "Lowest", "Highest")
    for npu, memory_mode, strategy in SYSTEMS:
        target, found = resolve_target(npu, memory_mode=memory_mode), {}
        for path in paths:
            build, estimate, _ = measure(path.read_bytes(), target, strategy)
            found[path.stem] = estimate.estimated_cycles / build.cycles - 1
        sizes = [abs(error) for error in found.values()]
        extremes = (f"{found[name]:+.0%} {name}" for name in (min(found, key=found.get), max(found, key=found.get)))
        within = f"{sum(size <= 0.1 for size in sizes)} of {len(sizes)}"
        row(
            npu,
            memory_mode,
            strategy,
            f"{statistics.median(sizes):.1%}",
            f"{statistics.mean(sizes):.1%}",
            within,
            *extremes,
        )


def against_measurements():
    header("Board", "Model", "Vela / measured", "Estimated / measured", "Counted / measured")
    with (corpus() / "measurements.tsv").open(encoding="utf-8") as file:
        for run in csv.DictReader(file, delimiter="\t"):
            target = resolve_target(next(board for word, board in BOARDS.items() if word in run["platform"]))
            build, estimate, _ = measure((corpus() / "models" / f"{run['model']}.tflite").read_bytes(), target)
            measured = measured_cycles(run["measured"], target.system.clock_hz)
            ratios = (
                cycles / measured for cycles in (build.cycles, estimate.estimated_cycles, estimate.counted_cycles)
            )
            row(target.name, run["model"], *(f"{ratio:.2f}" for ratio in ratios))


def figures(build, estimate):
    moved = sum(estimate.read_bytes.values()) + sum(estimate.written_bytes.values())
    return build.cycles, estimate.counted_cycles, estimate.macs, estimate.output_values, moved


def rules(paths, target):
    """Each rule alone, wherever Vela finds that it gains. Gains are before ÷ after."""
    header("Rule", "Model", "Vela's cycles", "Counted cycles", "MACs", "Values computed", "Bytes moved", "Borne out")
    for path in paths:
        model, before = read_model(path.read_bytes()), None
        for rule in RULES:
            if rewritten := rule.apply(model, target):
                before = before or measure(path.read_bytes(), target)
                try:
                    after = measure(write_model(rewritten.model), target)
                except VelaError:
                    row(rule.name, path.stem, "Vela fails")
                    continue
                gains = [old / max(new, 1) for old, new in zip(figures(*before[:2]), figures(*after[:2]), strict=True)]
                if gains[0] >= LEAST_GAIN and after[2] == before[2]:
                    verdict = "no" if gains[1] < 1.01 else "yes" if gains[1] ** 2 >= gains[0] else "in part"
                    row(rule.name, path.stem, *(f"{gain:.2f}" for gain in gains), verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", metavar="TARGET")
    parser.add_argument("--models", default="*", metavar="GLOB")
    arguments = parser.parse_args()
    paths = sorted((corpus() / "models").glob(f"{arguments.models}.tflite"))
    if arguments.rules:
        rules(paths, resolve_target(arguments.rules))
    else:
        errors(paths)
        print()
        against_measurements()


if __name__ == "__main__":
    main()
