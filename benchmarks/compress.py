"""Flash and cycles won within an allowed drop in accuracy, against stock Vela's best build.

python -m benchmarks.compress [CASE ...] [--minimise flash] [--no-fine-tune] [--target ethos-u55-256]

Without cases, it runs the four MLPerf Tiny models. The search was not tuned on `mcunet` or on `yolov8n_swapped`, which
exchanges the two halves of the images. `resnet8_halved` is given half the evaluation data, and is measured on the rest.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import yaml
from PIL import Image

from benchmarks._shared import BIN, corpus, header, row, timed
from npu_core.estimate import Goal, Judge
from npu_core.evaluate import Evaluator
from npu_core.target import resolve_target

LABELLED = {
    "kws": ("mlperf_kws_int8", "kws", 1.0),
    "vww": ("mlperf_vww_int8", "vww", 1 / 255),
    "resnet8": ("mlperf_resnet8_int8", "cifar10", 1.0),
    "resnet_large": ("mlperf_resnet_large_int8", "cifar10", 1.0),
}
IMAGENET = {"mobilenet_v1": ("mobilenet_v1_025_128_uint8", 128), "mobilenet_v2": ("mobilenet_v2_224_int8", 224)}
CASES = (*LABELLED, *IMAGENET, "yolov8n", "yolov8n_swapped", "mcunet", "resnet8_halved")
PARTS = ("calibration", "evaluation")


def job(case, folder):
    """The model, and the options that give its data."""
    if case in LABELLED:
        name, data, scale = LABELLED[case]
        options = [f"--{part}={corpus() / 'data' / f'{data}_{part}.npz'}" for part in PARTS]
        return corpus() / "models" / f"{name}.tflite", [*options, f"--input-scale={scale}", "--max-accuracy-drop=1"]
    if case == "resnet8_halved":
        model, options = job("resnet8", folder)
        data = np.load(corpus() / "data" / "cifar10_evaluation.npz")
        for start, name in enumerate(("evaluation", "unseen")):
            np.savez(folder / name, x=data["x"][start::2], y=data["y"][start::2])
        return model, [options[0], f"--evaluation={folder / 'evaluation.npz'}", *options[2:]]
    if case == "mcunet":
        for part in PARTS:
            data = np.load(corpus() / "data" / f"vww_{part}.npz")
            pixels = np.stack([Image.fromarray(x).resize((80, 80), Image.BILINEAR) for x in data["x"]])
            np.savez(folder / part, x=pixels / np.float32(127.5) - 1, y=data["y"])
        options = [f"--{part}={folder / part}.npz" for part in PARTS]
        return corpus() / "models" / "mcunet_vww.tflite", [*options, "--max-accuracy-drop=1"]
    if case.startswith("yolov8n"):
        data = corpus() / "data" / "coco" / "data.yaml"
        if case == "yolov8n_swapped":
            swapped = {"path": str(data.parent), "train": "images/val", "val": "images/train"}
            text = yaml.safe_dump(yaml.safe_load(data.read_text()) | swapped)
            (data := folder / "data.yaml").write_text(text)
        options = [f"--{part}={data}" for part in PARTS]
        options += ["--head=yolov8", "--resize=letterbox", "--input-scale=1/255", "--max-accuracy-drop=1"]
        return corpus() / "models" / "yolov8n_192.tflite", options
    name, size = IMAGENET[case]
    for part in PARTS:
        files = sorted((corpus() / "data" / "imagenet" / part).glob("*/*.jpg"))
        pixels = np.stack([Image.open(file).convert("RGB").resize((size, size), Image.BILINEAR) for file in files])
        labels = [int(file.parent.name) + 1 for file in files]  # these models have a background class first
        np.savez(folder / part, x=pixels / np.float32(127.5) - 1, y=labels)
    options = [f"--{part}={folder / part}.npz" for part in PARTS]
    return corpus() / "models" / f"{name}.tflite", [*options, "--max-accuracy-drop=2"]


def unseen_accuracy(model, folder):
    data, runner = np.load(folder / "unseen.npz"), Evaluator(model.read_bytes())
    (outputs,) = runner.run([runner.model.graph.inputs[0].quantise(data["x"][:, None])])
    return 100 * np.mean(outputs.reshape(len(outputs), -1).argmax(axis=1) == data["y"])


def run(case, objective, arguments, folder):
    (model, options), out = job(case, folder), folder / "out"
    options += ["--io", "integer", "--target", arguments.target, "--compress", "max", "--minimise", objective]
    timing = timed(BIN / "npu-gate", "run", model, "--out", out, *options, *["--no-fine-tune"] * arguments.no_fine_tune)
    if timing.status:
        raise SystemExit(timing.said)
    report, goal = json.loads((out / "report.json").read_text()), Goal(minimise=objective)
    stock = goal.objective(Judge(resolve_target(arguments.target)).stock(model.read_bytes(), goal)[0].figures)
    ours = report["figures"]["flash_bytes" if objective == "flash" else "cycles"]
    change = "{original:.2f} → {value:.2f}".format(**report["accuracy"])
    if case == "resnet8_halved":
        change += "; unseen {:.2f} → {:.2f}".format(
            *(unseen_accuracy(x, folder) for x in (model, out / "model.tflite"))
        )
    costs = f"{timing.wall_s:.0f}", f"{timing.cpu_s:.0f}", f"{timing.peak_mb:.0f}"
    row(case, objective, f"{stock:,} → {ours:,}", f"{stock / ours:.2f}", change, *costs)
    return stock / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--minimise", choices=("flash", "cycles"))
    parser.add_argument("--no-fine-tune", action="store_true")
    parser.add_argument("--target", default="ethos-u55-256")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    header("Model", "Minimised", "Stock Vela → ours", "Gain", "Accuracy, %", "Seconds", "CPU seconds", "MB")
    with tempfile.TemporaryDirectory() as folder:
        for objective in [arguments.minimise] if arguments.minimise else ("flash", "cycles"):
            gains = [run(case, objective, arguments, Path(folder)) for case in arguments.cases or LABELLED]
            row("Geometric mean", objective, "", f"{geometric_mean(gains):.2f}", "", "", "", "")


if __name__ == "__main__":
    main()
