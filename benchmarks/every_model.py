"""Runs every file of the corpus on a U55, a U65 and a U85. Each must end in a verdict or a refusal."""

import argparse

from benchmarks._shared import BIN, corpus, header, row, timed

TARGETS = ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")
OUTCOMES = {0: "passed", 2: "refused", 3: "gate said no"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `npu-gate run`.")
    parser.add_argument("--files", default="*/*", help="a pattern within the corpus")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    (arguments, options), faults = parser.parse_known_args(), []
    header("File", *arguments.targets)
    for file in sorted(path for path in corpus().glob(arguments.files) if path.parent.name != "data"):
        timings = [
            timed(BIN / "npu-gate", "run", file, "--target", target, "--quiet", *options)
            for target in arguments.targets
        ]
        row(file.name, *(f"{OUTCOMES.get(timing.status, 'FAULT')}, {timing.cpu_s:.1f} s" for timing in timings))
        faults += [f"{file.name}: {t.said[:400]}" for t in timings if t.status not in OUTCOMES or "Traceback" in t.said]
    return "\n".join(faults) or 0


if __name__ == "__main__":
    raise SystemExit(main())
