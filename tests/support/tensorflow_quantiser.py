"""The quantising half of TensorFlow's converter, which takes a float .tflite model: an independent yardstick."""

from npu_core.graph import read_model, write_model
from npu_core.graph.edges import drop_float_edges
from npu_core.quantise.observe import one_by_one


def quantised_by_tensorflow(model, samples):
    from tensorflow.lite.python import convert
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    calibrated = Calibrator(model).calibrate(lambda: one_by_one(samples, read_model(model).graph.inputs))
    quantised = read_model(convert.mlir_quantize(calibrated))
    drop_float_edges(quantised.graph)
    return write_model(quantised)
