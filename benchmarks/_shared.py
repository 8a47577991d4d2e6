"""What the benchmarks share: the corpus, timing a command, and printing a table."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


def corpus():
    return Path(
        os.environ.get("NPU_GATE_CORPUS") or sys.exit("Set NPU_GATE_CORPUS to the folder of real models.")
    ).resolve()


@dataclass(frozen=True)
class Timing:
    status: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    """Of the largest process."""
    said: str


def timed(*command, cache=None):
    """Without a `cache` folder, the command starts with an empty one."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        environment = os.environ | {"NPU_GATE_CACHE": str(cache or scratch)}
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment, cwd=scratch)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, wall_s = os.waitstatus_to_exitcode(status), time.perf_counter() - start
        log.seek(0)
        said = log.read().decode(errors="replace")
    return Timing(process.returncode, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, said)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))
