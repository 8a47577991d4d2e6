"""Flash and cycles won within one point of accuracy on the MLPerf Tiny models, against stock Vela's best build.

python -m benchmarks.compress [CASE ...] [--minimise flash] [--fine-tune] [--target ethos-u55-256] [--verbose]
"""

import argparse
import logging
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks._shared import corpus, header, row
from npu_core.accuracy import measure_accuracy
from npu_core.data import open_dataset
from npu_core.estimate import Goal, Judge
from npu_core.evaluate import Evaluator
from npu_core.graph import read_model
from npu_core.schedule.search import search
from npu_core.target import resolve_target
from npu_core.weights.search import compress

LABELLED = {
    "kws": ("mlperf_kws_int8", "kws", 1.0),
    "vww": ("mlperf_vww_int8", "vww", 1 / 255),
    "resnet8": ("mlperf_resnet8_int8", "cifar10", 1.0),
    "resnet_large": ("mlperf_resnet_large_int8", "cifar10", 1.0),
}
PARTS = ("calibration", "evaluation")


def load(case, folder):
    if case in LABELLED:
        name, data, scale = LABELLED[case]
        sets = [open_dataset(corpus() / "data" / f"{data}_{part}.npz", scale) for part in PARTS]
        return (corpus() / "models" / f"{name}.tflite").read_bytes(), *sets
    # The corpus has no ImageNet samples, so MobileNetV2 gets enlarged photographs without labels. It is here for speed.
    model = (corpus() / "models" / "mobilenet_v2_224_int8.tflite").read_bytes()
    for part in PARTS:
        small = np.load(corpus() / "data" / f"vww_{part}.npz")["x"][:200]
        np.save(folder / part, np.stack([Image.fromarray(image).resize((224, 224)) for image in small]))
    return model, *(open_dataset(folder / f"{part}.npy") for part in PARTS)


def run(case, objective, arguments, folder):
    model, calibration, evaluation = load(case, folder)
    graph, judge, goal = read_model(model).graph, Judge(resolve_target(arguments.target)), Goal(minimise=objective)
    samples, start = evaluation.arrays(graph.inputs), time.process_time()

    def outputs(candidate):
        return [graph.outputs[0].dequantise(Evaluator(candidate).run(samples)[0])]

    def evaluate(candidate):
        return measure_accuracy(original if candidate == model else outputs(candidate), original, evaluation.labels)

    original, allowed = outputs(model), 1 if case in LABELLED else 10
    result = compress(
        model,
        judge,
        goal,
        calibration,
        evaluate,
        mode="max",
        allowed_drop_points=allowed,
        fine_tune=arguments.fine_tune,
    )
    seconds, accuracy = time.process_time() - start, result.chosen.accuracy
    stock, ours = (
        goal.objective(x.figures) for x in (judge.stock(model, goal)[0], search(result.model, judge, goal).chosen)
    )
    change, peak = f"{accuracy.original:.2f} → {accuracy.value:.2f}", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    row(case, objective, f"{stock:,} → {ours:,}", f"{stock / ours:.2f}x", change, f"{seconds:.0f}", peak // 1000)
    return stock / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join([*LABELLED, "mobilenet_v2"]))
    parser.add_argument("--minimise", choices=("flash", "cycles"))
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--target", default="ethos-u55-256")
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*LABELLED, "mobilenet_v2"}:
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("npu_core.weights").setLevel(logging.DEBUG if arguments.verbose else logging.WARNING)
    header("Model", "Minimised", "Stock Vela → ours", "Gain", "Accuracy, %", "CPU time, s", "Peak so far, MB")
    with tempfile.TemporaryDirectory() as folder:
        for objective in [arguments.minimise] if arguments.minimise else ("flash", "cycles"):
            gains = [run(case, objective, arguments, Path(folder)) for case in arguments.cases or LABELLED]
            row("geometric mean", objective, "", f"{statistics.geometric_mean(gains):.2f}x", "", "", "")


if __name__ == "__main__":
    main()
