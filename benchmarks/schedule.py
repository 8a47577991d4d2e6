"""The search beside the best of stock Vela's options, on the corpus.

python -m benchmarks.schedule [sram] [cycles] [targets] [networks]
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
    "U-Net, 128 × 128": lambda: architectures.encoder_decoder(128, 16),
    "PRELU, 128 × 128": lambda: architectures.prelu_network(128, 16),
}


def load(name):
    model = read_model((corpus() / "models" / f"{name}.tflite").read_bytes())
    drop_float_edges(model.graph)
    return write_model(model)


def compare(model, objective, system=DEFAULT_SYSTEM):
    """SRAM within twice the cycles of Vela's smallest build, or cycles within 1.1 times the SRAM of its fastest."""
    target, mode = system
    judge = Judge(resolve_target(target, memory_mode=mode))
    stock = judge.stock(model, Goal(minimise=objective))[0].figures
    limit = ("--max-cycles", 2 * stock.cycles) if objective == "sram" else ("--max-sram", stock.sram_bytes * 11 // 10)
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder, "given.tflite"), Path(folder, "out")
        given.write_bytes(model)
        options = ("--target", target, "--memory-mode", mode, "--minimise", objective, *limit)
        timing = timed(BIN / "npu-gate", "run", given, "--out", out, *options)
        if timing.status:
            raise SystemExit(timing.said)
        ours = json.loads((out / "report.json").read_text())["figures"]
    return stock, ours, timing


def table(models, objective):
    figure, other = ("sram_bytes", "cycles") if objective == "sram" else ("cycles", "sram_bytes")
    header("Model", f"Vela's {figure}", "Ours", "Gain", f"{other}, times", "Flash, times", "CPU s", "Wall s", "MB")
    gains = []
    for name, model in models:
        stock, ours, timing = compare(model, objective)
        gains.append(getattr(stock, figure) / ours[figure])
        prices = (f"{ours[key] / getattr(stock, key):.2f}" for key in (other, "flash_bytes"))
        costs = (f"{value:.0f}" for value in (timing.cpu_s, timing.wall_s, timing.peak_mb))
        row(name, f"{getattr(stock, figure):,}", f"{ours[figure]:,}", f"{gains[-1]:.2f}", *prices, *costs)
    print(f"\nGeometric mean: {geometric_mean(gains):.2f}\n")


def targets():
    header("Target", "Memory mode", "Figure", *FEW_MODELS)
    for objective, key, systems in (("sram", "sram_bytes", OTHER_SYSTEMS), ("cycles", "cycles", DEDICATED_SYSTEMS)):
        for system in systems:
            results = (compare(load(name), objective, system) for name in FEW_MODELS)
            row(*system, objective, *(f"{getattr(stock, key) / ours[key]:.2f}" for stock, ours, _ in results))
    print()


def main():
    parts = {
        "sram": lambda: table(((name, load(name)) for name in MODELS), "sram"),
        "cycles": lambda: table(((name, load(name)) for name in MODELS), "cycles"),
        "networks": lambda: table(((name, build()) for name, build in NETWORKS.items()), "sram"),
        "targets": targets,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    for part in parser.parse_args().parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
