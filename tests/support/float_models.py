"""Small float models with seeded weights, and samples for them."""

import numpy as np

from npu_core.data import open_dataset
from npu_core.graph import Tensor, read_model, write_model
from npu_core.graph.builder import Emitter
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner


class FloatBuilder(Emitter):
    """`spread` is the ratio between the largest and the smallest channel of a layer's output."""

    def __init__(self, shape, seed=0):
        super().__init__("layer_0")
        self.random = np.random.default_rng(seed)
        self.x = Tensor("x", tuple(shape), np.dtype(np.float32))

    def add(self, kind, inputs, result, options=None):
        result.name = f"{kind.lower()}_{len(self.operators)}"
        return super().add(kind, inputs, result, options)

    def real(self, values):
        return self.constant(values, np.float32)

    def normal(self, *shape, scale=1.0):
        return self.real(self.random.normal(0, scale, shape))

    def gains(self, channels, spread):
        return self.random.permutation(np.geomspace(1, spread, channels))

    def convolution(self, x, channels, kernel=3, gains=1.0, input_gains=1.0, **options):
        """Its outputs are `gains` times as large as usual, and it expects the same of its inputs."""
        shape = (channels, kernel, kernel, x.shape[3])
        weights = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape) * np.reshape(gains, (-1, 1, 1, 1))
        bias = self.real(self.random.normal(0, 0.2, channels) * gains)
        return self.conv(x, self.real(weights / input_gains), bias, **options)

    def depthwise(self, x, input_gains=1.0, multiplier=1, **options):
        channels = x.shape[3] * multiplier
        weights = self.real(self.random.normal(0, 1 / 3, (1, 3, 3, channels)) / input_gains)
        return self.conv(x, weights, self.normal(channels, scale=0.2), depthwise=True, **options)

    def linear(self, x, units, activation="NONE"):
        depth = x.shape[-1]
        return self.dense(x, self.normal(units, depth, scale=depth**-0.5), self.normal(units, scale=0.2), activation)

    def reduce(self, kind, x, axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        options = make_options("Reducer", keepDims=True)
        return self.add(kind, [x, self.constant(axes)], self.tensor(x, shape), options)

    def build(self, *outputs):
        return write_model(self.model([self.x], outputs))


def samples_for(model, folder, count=200, seed=0, scale=1.0, offset=0.0):
    """A data set of normal values for the model's one input."""
    shape = read_model(model).graph.inputs[0].shape
    values = np.random.default_rng(seed).normal(size=(count, *shape)) * scale + offset
    np.save(folder / f"samples_{seed}.npy", values.astype(np.float32))
    return open_dataset(folder / f"samples_{seed}.npy").as_real_values()


def real_outputs(model, data):
    """On the reference kernels."""
    graph = read_model(model).graph
    outputs = ReferenceRunner(model).run(data.arrays(graph.inputs))
    return [tensor.dequantise(values) for tensor, values in zip(graph.outputs, outputs, strict=True)]


def noise_ratio(ours, wanted):
    return float(np.square(ours - wanted).mean() / wanted.var(axis=0).mean())
