import numpy as np
import pytest

from npu_core.compress.methods.softmax import shorten_softmax
from npu_core.graph import Quantisation, read_model, write_model
from npu_core.graph.reference import ReferenceRunner
from tests.support.builder import GraphBuilder


def softmax(shape, scale=0.1, dtype=np.int8):
    builder = GraphBuilder(dtype)
    x = builder.input(shape)
    x.quantisation = Quantisation.of(scale, x.q.zero_point)
    return builder.build(builder.unary("SOFTMAX", x))


@pytest.mark.parametrize("classes", [3, 10, 16])
@pytest.mark.parametrize("scale", [0.02, 0.15, 0.6])
def test_probabilities_stay_close_and_in_order(classes, scale):
    exact, random = softmax((1, classes), scale), np.random.default_rng(0)
    short = read_model(exact)
    assert shorten_softmax(short.graph)
    x = np.clip(random.normal(size=(500, 1, classes)) * random.uniform(1, 90, (500, 1, 1)), -128, 127).astype(np.int8)
    wanted, found = (ReferenceRunner(model).run([x])[0].astype(int) for model in (exact, write_model(short)))
    assert np.abs(wanted - found).max() / 256 <= 0.04
    assert (np.diff(np.take_along_axis(found, x.argsort(axis=-1), -1)) >= 0).all()


@pytest.mark.parametrize("model", [softmax((1, 2)), softmax((1, 40)), softmax((1, 4, 5)), softmax((1, 8), dtype="u1")])
def test_other_forms_are_left(model):
    assert not shorten_softmax(read_model(model).graph)
