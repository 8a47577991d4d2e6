"""Times each feature of the command on a small and a large model, beside Vela's command and, if given, MLIA's."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks._shared import BIN, corpus, header, row, timed

TARGET = ("--target", "ethos-u55-128")
VELA = (
    "--accelerator-config",
    "ethos-u55-128",
    "--config",
    "Arm/vela.ini",
    "--system-config",
    "Ethos_U55_High_End_Embedded",
    "--memory-mode",
    "Shared_Sram",
)


def show(label, *timings):
    assert all(timing.status in (0, 3) for timing in timings), [timing.said for timing in timings]
    row(label, *(f"{timing.wall_s:.2f} s, {timing.peak_mb:.0f} MB" for timing in timings))


def timed_mlia(mlia, *words):
    """MLIA converts Keras models with whichever `python` is first on the path."""
    return timed("env", f"PATH={mlia.absolute().parent}{os.pathsep}{os.environ['PATH']}", mlia.absolute(), *words)


def compare_models(folder, mlia):
    models = [corpus() / f"models/{name}.tflite" for name in ("mlperf_resnet8_int8", "mobilenet_v2_224_int8")]
    header("Command", "ResNet-8", "MobileNetV2")
    show("`vela`", *(timed(BIN / "vela", model, *VELA) for model in models))
    if mlia:
        show(
            "`mlia check --performance`",
            *(timed_mlia(mlia, "check", m, "-t", TARGET[1], "--performance", "-b", "vela") for m in models),
        )
    for options in ("--search off --no-verify", "--search off", "--search vela"):
        show(f"`run {options}`", *(timed(BIN / "npu-gate", "run", m, *TARGET, *options.split()) for m in models))
    show("`inspect`", *(timed(BIN / "npu-gate", "inspect", model, *TARGET) for model in models))

    def in_turn(*words):
        places = ((model, folder / model.stem) for model in models)
        return [
            timed(BIN / "npu-gate", *(str(word).format(model=model, out=out) for word in words), cache=folder / "cache")
            for model, out in places
        ]

    run = ("run", "{model}", *TARGET, "--out", "{out}")
    show("`run`", *in_turn(*run))
    show("the same again", *in_turn(*run))
    show("again, with a new `--max-cycles`", *in_turn(*run, "--max-cycles", "50M"))
    show("`run --minimise sram`", *in_turn(*run, "--minimise", "sram"))
    show("`gate`", *in_turn("gate", "{out}"))
    show("`publish`", *in_turn("publish", "{out}", "--to", "{out}-registry"))


def main_job(folder, mlia):
    model, data = corpus() / "keras/pretrainedResnet.h5", corpus() / "data"
    words = [
        "run",
        model,
        *TARGET,
        "--calibration",
        data / "cifar10_calibration.npz",
        "--evaluation",
        data / "cifar10_evaluation.npz",
    ]
    words += [
        "--sparsity",
        0.3,
        "--clusters",
        32,
        "--max-sram",
        "64KiB",
        "--max-cycles",
        250000,
        "--max-accuracy-drop",
        2,
        "--publish",
        "registry",
    ]
    print()
    header("Command", "Time and memory")
    for words_after in (["--help"], ["run", "--help"]):
        show(
            f"`{' '.join(words_after)}`",
            min((timed(BIN / "npu-gate", *words_after) for _ in range(3)), key=lambda t: t.wall_s),
        )
    for label in ("Keras ResNet-8 through all five stages, pruned and clustered", "the same again"):
        show(label, timed(BIN / "npu-gate", *words, cache=folder / "cache"))
    if mlia:
        options = ("--pruning", "--pruning-target", 0.3, "--clustering", "--clustering-target", 32)
        show(
            "`mlia optimize`, pruned and clustered alike",
            timed_mlia(mlia, "optimize", model, "-t", TARGET[1], "-b", "vela", *options),
        )


def other_formats(folder):
    """A first run on each other kind of model and data."""
    models, pytorch, coco = corpus() / "models", corpus() / "pytorch", corpus() / "data/coco"
    faces = ("--calibration", coco / "images/train", "--input-mean", 127, "--input-std", 128)
    yolo = (models / "yolov8n_192.tflite", "--head", "yolov8", "--input-scale", "1/255", "--evaluation")
    pair = (models / "nxp_face_detection.tflite", models / "nxp_iris_landmark.tflite")
    runs = {
        "UltraFace as ONNX": (pytorch / "ultraface_rfb_320.onnx", *faces),
        "UltraFace as `.pt2`": (pytorch / "ultraface_slim_320.pt2", *faces),
        "UltraFace as `.tosa`": (pytorch / "ultraface_slim_320.tosa",),
        "UltraFace as `.pte`": (pytorch / "ultraface_slim_320_u55.pte",),
        "ResNet-8 with `--runtime executorch`": (models / "mlperf_resnet8_int8.tflite", "--runtime", "executorch"),
        "YOLOv8n with 206 images in a `data.yaml`": (*yolo, coco / "data.yaml"),
        "BlazeFace and the iris model with `--together`": (*pair, "--together"),
    }
    print()
    header("`run --search off`", "Time and memory")
    for label, words in runs.items():
        show(label, timed(BIN / "npu-gate", "run", *words, *TARGET, "--search", "off", "--out", folder / "formats"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlia", type=Path, help="MLIA's command, from an environment of its own")
    mlia = parser.parse_args().mlia
    with tempfile.TemporaryDirectory() as folder:
        compare_models(Path(folder), mlia)
        main_job(Path(folder), mlia)
        other_formats(Path(folder))


if __name__ == "__main__":
    main()
