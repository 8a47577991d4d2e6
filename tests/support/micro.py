"""Runs a model on the real TensorFlow Lite Micro."""

from importlib.util import find_spec

import numpy as np

from npu_core.graph import read_model
from tests.support.corpus import require


def on_tflm(model, inputs):
    """The outputs, with a leading sample axis. State carries over from one sample to the next."""
    require(find_spec("tflite_micro"), "the tflite-micro package")
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**22)
    outputs = [[] for _ in read_model(model).graph.outputs]
    for sample in zip(*inputs, strict=True):
        for index, values in enumerate(sample):
            interpreter.set_input(values, index)
        interpreter.invoke()
        for index, found in enumerate(outputs):
            found.append(interpreter.get_output(index).copy())
    return [np.stack(found) for found in outputs]
