"""UltraFace on an Ethos-U55-128 under ExecuTorch: our builds beside those of ExecuTorch's own Ethos-U flow.

Every .pte is measured in the same way, by gating the file. Set NPU_GATE_EXECUTORCH_PYTHON to the Python of an
environment with `executorch[ethos-u]` to run and time that flow. Otherwise its default build is the corpus's .pte.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks._shared import BIN, corpus, header, row, timed

TARGET = ["--target", "ethos-u55-128"]
MODEL = corpus() / "pytorch/ultraface_slim_320.pt2"
SAMPLES = 32


def run(*command):
    timing = timed(*command)
    if timing.status:
        sys.exit(timing.said[-3000:])
    return timing


def calibration(folder):
    images = sorted((corpus() / "data/coco/images/train").iterdir())[:SAMPLES]
    pixels = np.stack([Image.open(image).convert("RGB").resize((320, 240)) for image in images])
    np.save(folder / "samples.npy", ((pixels.transpose(0, 3, 1, 2) - 127.0) / 128).astype(np.float32))
    return folder / "samples.npy"


def report(title, pte, timing, folder):
    run(BIN / "npu-gate", "gate", pte, *TARGET, "--out", folder / "gated")
    verdict = json.loads((folder / "gated/report.json").read_text())
    figures = [verdict["figures"][name] for name in ("sram_bytes", "flash_bytes", "cycles")]
    times = [f"{timing.cpu_s:.0f}", f"{timing.wall_s:.0f}"] if timing else ["", ""]
    row(title, *(f"{figure:,}" for figure in (verdict["memory"]["tensor_bytes"], *figures)), *times)


def theirs(samples, folder):
    python = os.environ.get("NPU_GATE_EXECUTORCH_PYTHON")
    if python is None:
        report("ExecuTorch, from the corpus", corpus() / "pytorch/ultraface_slim_320_u55.pte", None, folder)
    for title, flags in (
        {"ExecuTorch": [], "ExecuTorch, `--optimise Size`": ["--optimise=Size"]}.items() if python else ()
    ):
        timing = run(
            python, Path(__file__).with_name("_executorch_export.py"), MODEL, samples, folder / "a.pte", *flags
        )
        report(title, folder / "a.pte", timing, folder)


def ours(samples, folder):
    for options in (["--search", "off"], [], ["--minimise", "sram"]):
        settings = ["--runtime", "executorch", "--calibration", samples, *options, "--out", folder / "out"]
        timing = run(BIN / "npu-gate", "run", MODEL, *TARGET, *settings)
        report(f"npu-gate, `{' '.join(options)}`" if options else "npu-gate", folder / "out/model.pte", timing, folder)


def main():
    with tempfile.TemporaryDirectory() as name:
        samples = calibration(Path(name))
        header("Build", "Scratch, B", "SRAM, B", "Flash, B", "Cycles, counted", "CPU, s", "Wall, s")
        for side in sys.argv[1:] or ("theirs", "ours"):
            {"theirs": theirs, "ours": ours}[side](samples, Path(name))


if __name__ == "__main__":
    main()
