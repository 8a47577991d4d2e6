"""LiteRT's 8-bit reference SOFTMAX aborts the process on two kinds of sound input. This steers it round both.

- A row so flat that its exponentials add up to 512 or more. Every probability then rounds to zero.
- An input scale so small that the kernel's multiplier is under one, as in an untrained network.
"""

import numpy as np

from npu_core.graph.builder import Emitter
from npu_core.graph.model import Operator
from npu_core.graph.options import make_options
from npu_core.graph.read import read_model
from npu_core.graph.write import write_model

_FLAT_SUM = 511.9  # a little short of 512, for the kernel's fixed-point error
_MULTIPLIER_BITS = 26


def with_safe_softmax(data: bytes) -> bytes:
    """The same function on every input that the kernel survives. Tensors keep their indices."""
    model, changed = read_model(data), False
    for graph in model.subgraphs:
        for operator in list(graph.operators):
            if operator.kind == "SOFTMAX" and (safe := _replacement(operator)):
                graph.replace([operator], safe)
                changed = True
    return write_model(model) if changed else data


def _replacement(softmax: Operator) -> list[Operator]:
    x, y = softmax.inputs[0], softmax.output
    if x.dtype.itemsize != 1 or y.dtype.itemsize != 1 or x.quantisation is None or not x.shape:
        return []
    step = softmax.options.beta * x.q.scale
    always_flat = 1 + (x.shape[-1] - 1) * np.exp(-255 * step) >= _FLAT_SUM
    too_fine = always_flat or step * 2**_MULTIPLIER_BITS <= 1
    if not too_fine and x.shape[-1] < _FLAT_SUM:
        return []
    out, limits = Emitter(y), np.iinfo(x.dtype)
    shares = out.unary("SOFTMAX", out.add("DEQUANTIZE", [x], out.tensor(x, dtype=np.float32)), softmax.options)
    if too_fine:
        out.add("QUANTIZE", [shares], y)
        return out.operators
    largest = out.tensor(shares, (*x.shape[:-1], 1))
    out.add("REDUCE_MAX", [shares, out.constant([-1])], largest, make_options("Reducer", keepDims=True))
    flat = out.add("LESS", [largest, out.constant([1 / _FLAT_SUM], np.float32)], out.tensor(largest, dtype=bool))
    spike = out.constant(np.where(np.arange(x.shape[-1]), limits.min, limits.max), x.dtype, x.q)
    result = out.repeat(softmax, [out.add("SELECT_V2", [flat, spike, x], out.tensor(x))], y.shape)
    out.add("SELECT_V2", [flat, out.constant([y.q.zero_point], y.dtype, y.q), result], y)
    return out.operators
