"""The time to import each ONNX and torch.export file, and the operators that it leaves on the CPU, beside onnx2tf.

NPU_GATE_CORPUS=... python -m benchmarks.importers [--onnx2tf PATH]

onnx2tf needs Python 3.12, so give the path of its command in an environment of its own. A time is for a new process:
ours includes the check against onnxruntime. Both tools' models are then quantised and compiled in the same way.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import npu_gate
from benchmarks._shared import corpus, header, row, timed
from npu_core.graph import read_model

IMPORT = """
import sys, pathlib
from npu_core.graph import write_model
from npu_core.importers import import_model
pathlib.Path(sys.argv[2]).write_bytes(write_model(import_model(sys.argv[1]).model))
"""
IMAGES = 16


def cells(timing, model, images):
    """CPU seconds, transposes and CPU operators."""
    if timing.status or not model.is_file():
        return "fails", "", ""
    graph = read_model(model.read_bytes()).graph
    transposes = sum(operator.kind == "TRANSPOSE" for operator in graph.operators)
    data = (
        {}
        if any(tensor.quantisation for tensor in graph.tensors())
        else {"calibration": images, "input_scale": "1/255", "skip_repairs": "all"}
    )
    settings = npu_gate.Settings.of(target="ethos-u55-128", search="off", cache=False, **data)
    try:
        on_cpu = npu_gate.run(model, model.with_suffix(".out"), settings, check=False).report.figures.cpu_operators
    except npu_gate.NpuGateError as error:
        print(f"{model.name}: {error}", file=sys.stderr)
        on_cpu = "not compiled"
    return f"{timing.cpu_s:.1f}", transposes, on_cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--onnx2tf", type=Path, help="its command; without it, only npu-gate is measured")
    parser.add_argument("--files", default="*", help="a pattern for their names")
    arguments = parser.parse_args()
    other = arguments.onnx2tf
    titles = ("CPU, s", "Transposes", "CPU operators")
    header("File", *titles, *(f"onnx2tf: {title}" for title in titles if other))
    for file in sorted(
        file for file in (corpus() / "pytorch").glob(arguments.files) if file.suffix in (".onnx", ".pt2")
    ):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (images := folder / "images").mkdir()
            for image in sorted((corpus() / "data/coco/images/train").iterdir())[:IMAGES]:
                shutil.copy(image, images)
            ours = folder / "ours.tflite"
            found = cells(timed(sys.executable, "-c", IMPORT, file, ours), ours, images)
            if other and file.suffix == ".onnx":
                copy = shutil.copyfile(file, folder / file.name)  # it rewrites the file that it is given
                timing = timed(other.absolute(), "-i", copy, "-o", folder / "theirs", "-b", 1)
                found += cells(timing, folder / f"theirs/{file.stem}_float32.tflite", images)
            elif other:
                found += "does not read it", "", ""
            row(file.name, *found)


if __name__ == "__main__":
    main()
