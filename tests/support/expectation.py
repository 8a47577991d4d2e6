"""The expectation of a softmax, as in the head of YOLOv8."""

import numpy as np

from npu_core.graph import Quantisation, Tensor


def expectation(builder, x):
    bins = x.shape[-1]
    y = builder.conv(builder.unary("SOFTMAX", x), 1, 1)
    operator = builder.graph.operators[-1]
    values = Tensor.constant(f"{y.name}/bins", np.arange(bins).reshape(1, 1, 1, bins), np.int8, Quantisation.of(1))
    operator.inputs[1:] = [values, Tensor.constant(f"{y.name}/zero", [0], np.int32, Quantisation.of(1 / 256))]
    y.quantisation = Quantisation.of((bins - 1) / 255, -128)
    return y
