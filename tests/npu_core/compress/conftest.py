import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.kfac import estimate_fisher
from npu_core.data import open_dataset
from npu_core.graph import read_model
from npu_core.graph.reference import ReferenceRunner


def _samples(tensor, count, seed):
    """Correlated, as real data is: compensation has nothing to work with in white noise."""
    patterns = np.random.default_rng(0).normal(size=(6, tensor.size))
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, 6)) @ patterns / 2.5 + random.normal(0, 0.2, (count, tensor.size))
    return values.reshape(count, *tensor.shape).astype(np.float32)


@pytest.fixture
def data_for(saved):
    def make(model, count=96, labels=None):
        arrays = {"x": _samples(read_model(model).graph.inputs[0], count, 1)[:, 0]}
        return open_dataset(saved(arrays if labels is None else {**arrays, "y": labels(arrays["x"])}))

    return make


@pytest.fixture
def answers():
    """Real outputs on the reference kernels, for samples that no calibration has seen."""

    def run(model, count=32):
        graph = read_model(model).graph
        stored = ReferenceRunner(model).run([graph.inputs[0].quantise(_samples(graph.inputs[0], count, 2))])
        return graph.outputs[0].dequantise(stored[0])

    return run


@pytest.fixture
def noise(answers):
    """Noise power over signal power."""
    return lambda model, changed: np.mean((answers(model) - answers(changed)) ** 2) / answers(model).var()


@pytest.fixture
def studied(data_for):
    def study(model, task=None, **data):
        network, numbers = FloatModel(read_model(model)), itertools.count()
        teacher = Teacher(network.copy(), data_for(model, **data), task, most_samples=10_000, most_held_out=256)
        fishers = estimate_fisher(network, teacher, numbers, 96)
        return SimpleNamespace(network=network, teacher=teacher, numbers=numbers, fishers=fishers)

    return study
