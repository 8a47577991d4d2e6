"""The evaluator beside LiteRT's reference kernels, in samples for each second of one core. Outputs must be equal."""

import time

import numpy as np

from benchmarks._shared import corpus, header, row
from npu_core.evaluate import Evaluator
from npu_core.graph.reference import ReferenceRunner

SAMPLES = {
    "mlperf_resnet8_int8": 512,
    "mlperf_resnet_large_int8": 128,
    "mlperf_vww_int8": 256,
    "mlperf_kws_int8": 512,
    "mobilenet_v2_224_int8": 8,
}


def rate(runner, inputs):
    start = time.process_time()
    outputs = runner.run([inputs])
    return outputs[0], len(inputs) / (time.process_time() - start)


def main():
    header("Model", "Reference kernels", "Evaluator", "Times as quick")
    for name, samples in SAMPLES.items():
        model = (corpus() / "models" / f"{name}.tflite").read_bytes()
        evaluator = Evaluator(model)
        (tensor,) = evaluator.model.graph.inputs
        inputs = np.random.default_rng(0).integers(256, size=(samples, *tensor.shape)).astype(tensor.dtype)
        evaluator.run([inputs[:1]])
        (expected, slow), (found, quick) = rate(ReferenceRunner(model), inputs), rate(evaluator, inputs)
        np.testing.assert_array_equal(found, expected)
        row(name, f"{slow:,.0f}", f"{quick:,.0f}", f"{quick / slow:.1f}")


if __name__ == "__main__":
    main()
