import numpy as np
import pytest
from scipy import special

from npu_core.compress.methods.softmax import shorten_expectations, shorten_softmax
from npu_core.graph import Quantisation, read_model, write_model
from npu_core.graph.reference import ReferenceRunner
from tests.support.builder import GraphBuilder
from tests.support.expectation import expectation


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


@pytest.mark.parametrize(("bins", "scale"), [(2, 0.1), (7, 0.03), (16, 0.3), (17, 0.1), (64, 0.2)])
def test_an_expectation_is_as_precise_as_before(bins, scale):
    builder, random = GraphBuilder(), np.random.default_rng(0)
    x = builder.input((1, 4, 30, bins))
    x.quantisation = Quantisation.of(scale, 40)
    exact = builder.build(y := expectation(builder, x))
    short = read_model(exact)
    assert shorten_expectations(short.graph)
    stored = np.clip(random.normal(size=(1, *x.shape)) * random.uniform(0, 60, (30, 1)), -128, 127).astype(np.int8)
    wanted = special.softmax(x.dequantise(stored), axis=-1) @ np.arange(bins)
    old, new = (y.dequantise(ReferenceRunner(m).run([stored])[0])[..., 0] - wanted for m in (exact, write_model(short)))
    assert np.sqrt(np.mean(new**2)) < 1.2 * np.sqrt(np.mean(old**2))
    assert np.abs(new).max() < 4 * y.q.scale


def test_probabilities_that_something_else_reads_stay():
    builder = GraphBuilder()
    y = expectation(builder, builder.input((1, 2, 2, 8)))
    assert not shorten_expectations(builder.model(y, builder.graph.operators[0].output).graph)


def test_the_short_softmax_counts_as_distortion(studied):
    builder = GraphBuilder()
    model = builder.build(builder.unary("SOFTMAX", builder.dense(builder.input((1, 12)), 16)))
    teacher, short = studied(model).teacher, read_model(model)
    shorten_softmax(short.graph)
    assert teacher.integer_distortion(model) < teacher.integer_distortion(write_model(short)) < 0.01
