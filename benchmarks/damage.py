"""Truncates and mutates files of every format, and counts what the gate does with them."""

import argparse
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.support.damage import KINDS, Trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="for each kind of file")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    arguments, faults = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder))
        for kind in arguments.kinds:
            outcomes, slowest_s = Counter(), 0.0
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
                start = time.monotonic()
                try:
                    outcomes[trials.attempt(kind, seed)] += 1
                except Exception as error:
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    print(f"FAULT {kind} {seed}: {error!r:.160} at {place.filename}:{place.lineno}", flush=True)
                    outcomes["FAULT"] += 1
                slowest_s = max(slowest_s, time.monotonic() - start)
            faults += outcomes["FAULT"]
            print(f"{kind:9} {dict(outcomes)}, slowest {slowest_s:.1f} s", flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    raise SystemExit(main())
