"""Our quantiser beside TensorFlow's converter and onnxruntime's quantiser, on the float models that have data.

All three get the same float graph and the same calibration file. TensorFlow's and onnxruntime's take up to 512 of its
samples, per-channel weights and their default ranges, which are the extremes.

NPU_GATE_CORPUS=... python -m benchmarks.quantise [NAME ...]
"""

import argparse
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from benchmarks._shared import corpus, header, row
from npu_core.data import open_dataset
from npu_core.data.preprocessing import Preprocessing
from npu_core.evaluate import Evaluator
from npu_core.graph import read_model
from npu_core.graph.operators import activation_bounds
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.window import window_of
from npu_core.quantise import quantise_model
from npu_core.quantise.observe import one_by_one
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from tests.support.tensorflow_quantiser import quantised_by_tensorflow

IMAGENET = Preprocessing(1.0, (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
ARRAYS, FOLDERS = "data/{}_{{}}.npz".format, "data/imagenet/{}"
MODELS = {
    "ResNet-8": ("float/mlperf_resnet8_float.tflite", ARRAYS("cifar10"), 1.0),
    "ResNet-large": ("float/mlperf_resnet_large_float.tflite", ARRAYS("cifar10"), 1.0),
    "VWW": ("float/mlperf_vww_float.tflite", ARRAYS("vww"), 1 / 255),
    "KWS": ("keras/kws_model.h5", ARRAYS("kws"), 1.0),
    "MobileNetV1-0.25": ("keras/mobilenet_v1_0.25_224.h5", FOLDERS, Preprocessing(1.0, (127.5,), (127.5,))),
    "MobileNetV3-small": ("pytorch/mobilenetv3_small.onnx", FOLDERS, IMAGENET),
}
SAMPLES = 512


def as_onnx(graph):
    """A float graph of the operators that the MLPerf Tiny models and MobileNetV1 have, with channels first."""
    nodes, constants, names = [], [], {graph.inputs[0]: "x"}

    def constant(values):
        constants.append(numpy_helper.from_array(np.asarray(values, order="C"), f"c{len(constants)}"))
        return constants[-1].name

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def geometry(op):
        window = window_of(op)
        return {"kernel_shape": window.kernel, "strides": window.stride, "pads": np.ravel(window.padding, "F").tolist()}

    for op in graph.operators:
        x, others = names[op.inputs[0]], op.inputs[1:]
        if op.kind == "CONV_2D":
            y = node(
                "Conv", x, constant(others[0].values.transpose(0, 3, 1, 2)), constant(others[1].values), **geometry(op)
            )
        elif op.kind == "DEPTHWISE_CONV_2D":
            weights, group = constant(others[0].values.transpose(3, 0, 1, 2)), op.inputs[0].shape[3]
            y = node("Conv", x, weights, constant(others[1].values), group=group, **geometry(op))
        elif op.kind == "FULLY_CONNECTED":
            y = node("Gemm", node("Flatten", x), constant(others[0].values), constant(others[1].values), transB=1)
        elif op.kind == "AVERAGE_POOL_2D":
            y = node("AveragePool", x, **geometry(op))
        elif op.kind == "PAD":
            y = node("Pad", x, constant(others[0].values[[0, 3, 1, 2]].ravel("F").astype(np.int64)))
        else:
            kind = {"ADD": "Add", "MEAN": "GlobalAveragePool", "RESHAPE": "Flatten", "SOFTMAX": "Softmax"}[op.kind]
            y = node(kind, x, *([names[others[0]]] if kind == "Add" else []))
        low, high = map(np.float32, activation_bounds(op))
        names[op.output] = (
            y if low < 0 else node("Relu", y) if np.isinf(high) else node("Clip", y, constant(low), constant(high))
        )
    shape = [graph.inputs[0].shape[axis] for axis in (0, 3, 1, 2)]
    edges = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    edges.append(
        helper.make_tensor_value_info(names[graph.outputs[0]], onnx.TensorProto.FLOAT, [1, graph.outputs[0].size])
    )
    body = helper.make_graph(nodes, "model", edges[:1], edges[1:], constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def onnxruntime_answers(model, inputs, calibration, evaluation):
    """Of its static QDQ quantisation, run without the fused kernels that can overflow on x86."""

    def feeds(data):
        return ({model.graph.input[0].name: x.transpose(0, 3, 1, 2)} for (x,) in one_by_one(data, inputs))

    class Reader(quantization.CalibrationDataReader):
        samples = feeds(calibration)

        def get_next(self):
            return next(self.samples, None)

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/float.onnx")
        quantization.quantize_static(f"{folder}/float.onnx", f"{folder}/int8.onnx", Reader(), per_channel=True)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(f"{folder}/int8.onnx", options)
        return np.array([session.run(None, feed)[0].argmax() for feed in feeds(evaluation)])


def answers(model, runner, evaluation):
    batches = evaluation.batches(read_model(model).graph.inputs, 100)
    return np.concatenate([runner.run(batch)[0].reshape(len(batch[0]), -1).argmax(axis=1) for batch in batches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    logging.disable(logging.WARNING)
    compiler = Compiler(resolve_target("ethos-u55-128"))
    header(
        "Model",
        "Samples",
        "Float",
        "npu-gate",
        "TensorFlow",
        "onnxruntime",
        "Repairs",
        "Cycles",
        "TensorFlow's cycles",
        "CPU, s",
    )
    for name in parser.parse_args().names or MODELS:
        file, data, preprocessing = MODELS[name]
        calibration, evaluation = (
            open_dataset(corpus() / data.format(part), preprocessing).as_real_values()
            for part in ("calibration", "evaluation")
        )
        start_s = sum(os.times()[:4])
        ours = quantise_model(corpus() / file, calibration)
        cpu_s, graph = sum(os.times()[:4]) - start_s, read_model(ours.reference).graph
        samples = calibration.subset(SAMPLES)
        theirs = quantised_by_tensorflow(ours.reference, samples)
        source = onnx.load(corpus() / file) if Path(file).suffix == ".onnx" else as_onnx(graph)
        wanted = answers(ours.reference, ReferenceRunner(ours.reference, optimised=True), evaluation)
        found = [answers(model, Evaluator(model), evaluation) for model in (ours.model, theirs)]
        found.append(onnxruntime_answers(source, graph.inputs, samples, evaluation))
        labels = evaluation.labels
        cells = [f"{100 * np.mean(each == labels):.2f} ({100 * np.mean(each == wanted):.1f})" for each in found]
        repairs = ", ".join(repair.name for repair in ours.outcome.repairs) or "none"
        cycles = (f"{compiler.compile(model, VelaOptions()).cycles:,}" for model in (ours.model, theirs))
        row(name, f"{len(labels):,}", f"{100 * np.mean(wanted == labels):.2f}", *cells, repairs, *cycles, round(cpu_s))


if __name__ == "__main__":
    main()
