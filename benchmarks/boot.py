"""Boots every corpus model that passes, as stock Vela builds it and tiled for the least SRAM. None may fail."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks._shared import BIN, corpus, header, row, timed
from npu_core.estimate.cpu import CYCLES_PER_INSTRUCTION
from npu_core.vela.compiled import NPU_OPERATOR
from tests.support.board import LIBRARY_CACHE, runtime_source

BUILDS = {"stock": ("--search", "off"), "tiled": ("--minimise", "sram")}


def boot(file, options):
    """The cells of a row, and what is wrong if anything is."""
    with tempfile.TemporaryDirectory() as out:
        run = timed(BIN / "npu-gate", "run", file, "--out", out, "--quiet", *options)
        if run.status:
            return [{2: "refused", 3: "gate said no"}.get(run.status, "FAULT"), *[""] * 4], run.status == 1 and run.said
        words = ("--runtime-source", runtime_source().root, "--json", "--quiet")
        booted = timed(BIN / "npu-gate", "boot", out, *words, cache=LIBRARY_CACHE.folder)
        report = json.loads(Path(out, "report.json").read_text())
    if booted.status:
        return ["FAILED", *[""] * 4], booted.said
    result = json.loads(booted.said)
    least = result["least_arena_bytes"]
    spare = result["arena_bytes"] - least
    counted = sum(op["instructions"] for op in result["operators"] if op["kind"] != NPU_OPERATOR)
    ratio = f"{report['estimate']['cpu_cycles'] / CYCLES_PER_INSTRUCTION / counted:.2f}" if counted else ""
    cells = ["boots", f"{least:,}", spare, ratio, f"{booted.cpu_s:.0f}"]
    return cells, spare > max(512, least / 50) and f"The arena is {spare} bytes too large."


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `npu-gate run`.")
    parser.add_argument("--files", nargs="+", default=["models/*", "precompiled/*"], help="patterns within the corpus")
    parser.add_argument("--target", default="ethos-u55-128")
    parser.add_argument("--builds", nargs="+", choices=BUILDS, default=list(BUILDS))
    (arguments, options), faults = parser.parse_known_args(), []
    header("Model", "Build", "Result", "Least arena", "Declared − least", "CPU estimate ÷ measured", "Boot, CPU s")
    for file in sorted(path for pattern in arguments.files for path in corpus().glob(pattern)):
        for build in arguments.builds:
            cells, fault = boot(file, ("--target", arguments.target, *BUILDS[build], *options))
            row(file.stem, build, *cells)
            faults += [f"{file.name}, {build}: {fault[:600]}"] if fault else []
    return "\n".join(faults) or 0


if __name__ == "__main__":
    raise SystemExit(main())
