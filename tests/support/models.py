"""Small models and data, made on the spot."""

import numpy as np

from npu_core.graph import Operator, Tensor, read_model
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from tests.support.builder import GraphBuilder


def classifier(channels=16, size=16, seed=0):
    builder = GraphBuilder(seed=seed)
    x = builder.conv(builder.input((1, size, size, 3)), channels, activation="RELU")
    x = builder.conv(builder.depthwise(x, stride=2, activation="RELU"), channels, kernel=1)
    return builder.build(builder.dense(builder.reshape(x, (1, x.size)), 10))


def with_cpu_operator(kind="FLOOR", custom_code=None):
    """Two convolutions with a float operator between them."""
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 8, 8, 4)), 8)
    real, result = (Tensor(name, x.shape, np.dtype(np.float32)) for name in ("real", "left_in_float"))
    builder.graph.operators += [
        Operator("DEQUANTIZE", [x], [real]),
        Operator(kind, [real], [result], custom_code=custom_code),
    ]
    return builder.build(builder.conv(builder.operator("QUANTIZE", [result], x.shape), 8))


def dynamic_batch(builder):
    x = builder.conv(builder.input((1, 8, 8, 4)), 8)
    builder.graph.inputs[0].shape_signature, x.shape_signature = (-1, 8, 8, 4), (-1, 8, 8, 8)
    return x


def computed_shape(builder, x, rest):
    """The batch size of `x` and then `rest`, as the converter computes them when the batch is dynamic."""

    def integer(kind, inputs, shape, options):
        result = builder.operator(kind, inputs, shape, options)
        result.dtype, result.quantisation = np.dtype(np.int32), None
        return result

    shape = integer("SHAPE", [x], (len(x.shape),), make_options("Shape", outType=2))
    bounds = [builder.integers([value]) for value in (0, 1, 1)]
    batch = integer("STRIDED_SLICE", [shape, *bounds], (), make_options("StridedSlice", shrinkAxisMask=1))
    sizes = [batch, *map(builder.integers, rest)]
    return integer("PACK", sizes, (len(sizes),), make_options("Pack", valuesCount=len(sizes)))


def labelled_samples(model, count=200, seed=0):
    """Real-valued samples, labelled with the model's own answers."""
    tensor = read_model(model).graph.inputs[0]
    x = np.random.default_rng(seed).normal(size=(count, *tensor.shape)).astype(np.float32)
    scores = ReferenceRunner(model).run([tensor.quantise(x)])[0]
    return {"x": x[:, 0], "y": scores.reshape(count, -1).argmax(axis=1)}
