"""What the algebraic rewrites gain without tiling, and how often the layout planner agrees with Vela."""

import argparse
from statistics import geometric_mean

from benchmarks._shared import corpus, header, row
from npu_core.estimate import Goal, Judge
from npu_core.graph import read_model, write_model
from npu_core.graph.compare import same_outputs
from npu_core.graph.edges import drop_float_edges
from npu_core.schedule.rule_selection import select_rewrites
from npu_core.target import resolve_target
from tests.support import architectures
from tests.support.layouts import compare_with_vela

MODELS = (
    *("mlperf_resnet8_int8", "mlperf_resnet_large_int8", "mlperf_vww_int8", "tflm_person_detect"),
    *("arm_kws_micronet_m", "mobilenet_v1_025_128_uint8", "mobilenet_v2_224_int8", "yolo_fastest_192_face_v4"),
    *("emza_ssd_slim_yaw_landmarks", "nxp_face_detection", "nxp_iris_landmark", "nxp_selfie_segmenter"),
    "nxp_pose_landmark_lite",
)


def gains(judge, name, data):
    """Prints a model's row, and returns its ratios."""
    model = read_model(data)
    drop_float_edges(model.graph)
    stock = judge.judge(write_model(model))
    steps = select_rewrites(model, judge, Goal(), start=stock)
    ours = steps[-1].candidate if steps else stock
    if not same_outputs(stock.build.model, ours.build.model, count=1):
        raise SystemExit(f"{name}: the outputs differ")

    def figures(candidate):
        found = candidate.figures
        return found.cycles, judge.counted_cycles(candidate), found.sram_bytes, found.flash_bytes

    ratios = [before / after for before, after in zip(figures(stock), figures(ours), strict=True)]
    largest = sorted(ours.rewrites, key=lambda rewrite: -rewrite.cycles_saved)[:2]
    row(name, f"{stock.figures.cycles:,}", *(f"{ratio:.2f}" for ratio in ratios), ", ".join(r.name for r in largest))
    return ratios


def table(judge, models):
    header("Model", "Vela's cycles", "Cycles", "Counted", "SRAM", "Flash", "Chiefly")
    results = [gains(judge, name, data) for name, data in models.items()]
    row("Geometric mean", "", *(f"{geometric_mean(ratios):.2f}" for ratios in zip(*results, strict=True)), "")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="ethos-u55-256")
    parser.add_argument("--memory-mode")
    arguments = parser.parse_args()
    judge, folder = Judge(resolve_target(arguments.target, memory_mode=arguments.memory_mode)), corpus() / "models"
    table(judge, {name: (folder / f"{name}.tflite").read_bytes() for name in MODELS})
    table(judge, {name: make() for name, make in architectures.ARCHITECTURES.items()})
    results = [compare_with_vela(path.read_bytes(), judge) for path in sorted(folder.glob("*.tflite"))]
    compared, wrong = sum(count for count, _ in results), sum(len(tensors) for _, tensors in results)
    print(
        f"Layouts: {compared - wrong:,} of {compared:,} tensors in {len(results)} models ({1 - wrong / compared:.1%})"
    )


if __name__ == "__main__":
    main()
