"""Runs `npu-gate` as a user does."""

import json
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def npu_gate(*words, **options):
    done = subprocess.run([BIN / "npu-gate", *map(str, words)], capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in done.stderr and "unexpectedly" not in done.stderr, done.stderr
    return done


def read_report(folder):
    return json.loads(Path(folder, "report.json").read_text())
