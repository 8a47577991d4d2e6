"""The search beside the best of stock Vela's options, on the corpus.

python -m benchmarks.schedule [sram] [sram-free] [cycles] [others] [boards] [targets] [networks] [imported] [large]
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks._shared import BIN, corpus, header, row, timed
from npu_core.estimate import Goal, Judge
from npu_core.graph import read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.target import resolve_target
from tests.support import architectures

MODELS = (
    "mlperf_resnet8_int8",
    "mlperf_resnet_large_int8",
    "mlperf_vww_int8",
    "tflm_person_detect",
    "arm_kws_micronet_m",
    "mobilenet_v1_025_128_uint8",
    "mobilenet_v2_224_int8",
    "yolo_fastest_192_face_v4",
    "emza_ssd_slim_yaw_landmarks",
    "nxp_face_detection",
    "nxp_iris_landmark",
    "nxp_selfie_segmenter",
    "nxp_pose_landmark_lite",
)
CYCLE_MODELS = tuple("yolov8n_192" if name == "nxp_iris_landmark" else name for name in MODELS)
"""Nearly all of Vela's figure for the iris model is its overstated PRELU."""
OTHER_MODELS = ("mcunet_vww", "movenet_lightning", "deeplabv3_mnv2_dm05_uint8", "nxp_pose_detection")
"""The planner was not tuned on these."""
IMPORTED_MODELS = ("ultraface_slim_320_qdq", "shufflenet_v2_qoperator_int8", "fastestdet_coco")
BOARDS = ("himax-we2", "nxp-imx93", "ethos-u85-256")
GOALS = {"sram": ("sram", 2.0), "sram-free": ("sram", 1.0), "cycles": ("cycles", 1.1)}
"""The figure to minimise, and the limit on the other one as a multiple of that of Vela's best build."""
ALLOWANCE = 8192
DEFAULT_SYSTEM = ("ethos-u55-256", "Shared_Sram")
OTHER_SYSTEMS = (
    ("ethos-u55-64", "Shared_Sram"),
    ("ethos-u55-128", "Sram_Only"),
    ("ethos-u65-256", "Shared_Sram"),
    ("ethos-u85-256", "Shared_Sram"),
)
DEDICATED_SYSTEMS = (("ethos-u65-256", "Dedicated_Sram_384KB"), ("ethos-u85-256", "Dedicated_Sram_384KB"))
FEW_MODELS = ("mlperf_resnet8_int8", "arm_kws_micronet_m", "emza_ssd_slim_yaw_landmarks")
NETWORKS = {
    "YOLO-style, 192 × 192": lambda: architectures.yolo(192, 16, 20),
    "YOLO-style with attention, 192 × 192": lambda: architectures.yolo(192, 16, 20, attends=True),
    "SqueezeNet-style, 224 × 224": lambda: architectures.squeezenet(224, 64, 100),
    "FastDepth-style, 224 × 224": lambda: architectures.depth_network(224, 16),
    "U-Net, 128 × 128": lambda: architectures.encoder_decoder(128, 16),
    "PRELU, 128 × 128": lambda: architectures.prelu_network(128, 16),
}


def load(name):
    model = read_model((corpus() / "models" / f"{name}.tflite").read_bytes())
    drop_float_edges(model.graph)
    return write_model(model)


def compare(model, goal, system=DEFAULT_SYSTEM):
    """Vela's best build for one of `GOALS`, the report of `npu-gate run`, and its timing."""
    (target, mode), (objective, slack) = system, GOALS[goal]
    judge = Judge(resolve_target(target, memory_mode=mode))
    stock = judge.stock(model, Goal(minimise=objective))[0].figures
    if objective == "sram":
        limit = "--max-cycles", int(slack * stock.cycles) + ALLOWANCE
    else:
        limit = (
            "--max-sram",
            min(int(slack * stock.tensor_bytes) + ALLOWANCE, judge.target.capacities.sram_bytes or 2**40),
        )
    limit = limit if judge.target.system.arena == "Sram" else ()
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder, "given.tflite"), Path(folder, "out")
        given.write_bytes(model)
        options = ("--target", target, *(("--memory-mode", mode) if mode else ()), "--minimise", objective, *limit)
        timing = timed(BIN / "npu-gate", "run", given, "--out", out, *options)
        if not (out / "report.json").exists():
            raise SystemExit(timing.said)
        return stock, json.loads((out / "report.json").read_text()), timing


def gain(goal, stock, report):
    """In the tensors' SRAM, or in cycles by the smaller of Vela's estimate and the count of the stream."""
    if GOALS[goal][0] == "sram":
        return (stock.sram_bytes - stock.reserve_bytes) / (
            report["figures"]["sram_bytes"] - report["memory"]["reserve_bytes"]
        )
    return report["schedule"]["speedup"]["confirmed"]


def table(models, goal):
    figure, other = ("cycles", "sram_bytes") if goal == "cycles" else ("sram_bytes", "cycles")
    prices = f"{other}, times", "Flash, times", "Counted cycles, times"
    header("Model", f"Vela's {figure}", "Ours", "Gain", *prices, "CPU s", "Wall s", "MB")
    gains = []
    for name, model in models:
        stock, report, timing = compare(model, goal)
        ours = report["figures"]
        gains.append(gain(goal, stock, report))
        ratios = [ours[key] / getattr(stock, key) for key in (other, "flash_bytes")]
        prices = (f"{ratio:.2f}" for ratio in (*ratios, 1 / report["schedule"]["speedup"]["by_count"]))
        costs = (f"{value:.0f}" for value in (timing.cpu_s, timing.wall_s, timing.peak_mb))
        row(name, f"{getattr(stock, figure):,}", f"{ours[figure]:,}", f"{gains[-1]:.2f}", *prices, *costs)
    print(f"\n{goal}, geometric mean: {geometric_mean(gains):.2f}\n")


def corpus_table(names, goal):
    table(((name, load(name)) for name in names), goal)


def boards():
    """Each board in its own memory mode: SRAM at no cost in cycles where the arena is in SRAM, and otherwise cycles."""
    goals = {name: "sram-free" if resolve_target(name).system.arena == "Sram" else "cycles" for name in BOARDS}
    header("Model", *(f"{name}, {goal}" for name, goal in goals.items()))
    gains = []
    for model in MODELS:
        gains.append([gain(goal, *compare(load(model), goal, (name, None))[:2]) for name, goal in goals.items()])
        row(model, *(f"{each:.2f}" for each in gains[-1]))
    row("Geometric mean", *(f"{geometric_mean(column):.2f}" for column in zip(*gains, strict=True)))
    print()


def imported():
    """The ONNX models, of which the float one is quantised from the corpus's COCO images."""
    calibration = "--calibration", corpus() / "data/coco/images/train", "--input-scale", "1/255"
    models = []
    with tempfile.TemporaryDirectory() as folder:
        for name in IMPORTED_MODELS:
            out, options = Path(folder, f"{name}.tflite"), calibration if name == "fastestdet_coco" else ()
            timed(BIN / "npu-gate", "quantise", corpus() / "pytorch" / f"{name}.onnx", "--out", out, *options)
            models.append((name, out.read_bytes()))
    for goal in ("sram-free", "cycles"):
        table(models, goal)


def targets():
    header("Target", "Memory mode", "Figure", *FEW_MODELS)
    for objective, systems in (("sram", OTHER_SYSTEMS), ("cycles", DEDICATED_SYSTEMS)):
        for system in systems:
            results = (compare(load(name), objective, system) for name in FEW_MODELS)
            row(*system, objective, *(f"{gain(objective, stock, report):.2f}" for stock, report, _ in results))
    print()


def main():
    parts = {
        "sram": lambda: corpus_table(MODELS, "sram"),
        "sram-free": lambda: corpus_table(MODELS, "sram-free"),
        "cycles": lambda: corpus_table(CYCLE_MODELS, "cycles"),
        "others": lambda: [corpus_table(OTHER_MODELS, goal) for goal in GOALS],
        "boards": boards,
        "large": lambda: table([("YOLO-style, 640 × 640", architectures.yolo(640, 16, 80))], "sram"),
        "networks": lambda: table(((name, build()) for name, build in NETWORKS.items()), "sram"),
        "imported": imported,
        "targets": targets,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    for part in parser.parse_args().parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
