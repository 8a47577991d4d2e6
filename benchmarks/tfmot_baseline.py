"""ResNet-8 pruned and clustered by retraining with tensorflow-model-optimization, beside doing so without training.

NPU_GATE_CORPUS=... python -m benchmarks.tfmot_baseline [--epochs 2] [--samples 15000]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import npu_gate
from benchmarks._shared import corpus, header, row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=2, help="for each of pruning, clustering and quantisation")
    parser.add_argument("--samples", type=int, default=15000, help="to train on")
    parser.add_argument("--sparsity", type=float, default=0.5)
    parser.add_argument("--clusters", type=int, default=32)
    parser.add_argument("--target", default="ethos-u55-256")
    arguments = parser.parse_args()
    structure = {"sparsity": arguments.sparsity, "clusters": arguments.clusters}
    methods = {
        "quantised only": {},
        "tfmot": {**structure, "train_epochs": arguments.epochs},
        "no training": structure,
    }
    header("Method", "Accuracy, %", "Flash, bytes", "Cycles", "Wall, s", "CPU, s")
    with tempfile.TemporaryDirectory() as folder, np.load(corpus() / "data/cifar10_calibration.npz") as data:
        calibration = Path(folder, "calibration.npz")
        np.savez(calibration, x=data["x"][: arguments.samples], y=data["y"][: arguments.samples])
        common = npu_gate.Settings.of(
            target=arguments.target,
            calibration=calibration,
            evaluation=corpus() / "data/cifar10_evaluation.npz",
            search="off",
            cache=False,
        )
        for method, options in methods.items():
            wall_s, cpu_s = time.monotonic(), sum(os.times()[:4])
            outcome = npu_gate.run(
                corpus() / "keras/pretrainedResnet.h5", Path(folder, "out"), common.changed(**options), check=False
            )
            wall_s, cpu_s, figures = time.monotonic() - wall_s, sum(os.times()[:4]) - cpu_s, outcome.report.figures
            sizes = f"{figures.flash_bytes:,}", f"{figures.cycles:,}"
            row(method, f"{figures.accuracy:.2f}", *sizes, round(wall_s), round(cpu_s))


if __name__ == "__main__":
    main()
