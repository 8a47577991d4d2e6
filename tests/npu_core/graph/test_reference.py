import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npu_core.graph import Quantisation, read_model, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.smoke_test import smoke_test
from npu_core.support.errors import InputError
from tests.support.builder import GraphBuilder
from tests.support.models import classifier


def softmax(scale):
    builder = GraphBuilder()
    x = builder.input((1, 1000))
    x.quantisation = Quantisation.of(scale)
    return builder.build(builder.unary("SOFTMAX", x))


@pytest.mark.parametrize("scale", [1e-9, 0.002, 0.1])
def test_a_flat_softmax_does_not_abort_the_process(scale):
    (scores,) = ReferenceRunner(softmax(scale)).run([np.zeros((1, 1, 1000), np.int8)])
    assert (scores == -128).all()


def test_a_steep_softmax_is_still_the_kernels_own():
    x = np.random.default_rng(0).integers(-128, 128, (1, 1000), np.int8)
    kernel = Interpreter(model_content=softmax(0.1), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    kernel.allocate_tensors()
    kernel.set_tensor(0, x)
    kernel.invoke()
    assert np.array_equal(ReferenceRunner(softmax(0.1)).run([x[None]])[0][0], kernel.get_tensor(1))


def test_a_stored_shape_that_is_too_small_is_refused():
    model = read_model(classifier())
    model.graph.operators[0].output.shape = (1, 4, 4, 16)
    with pytest.raises(InputError, match=r"stored with the shape \[1, 4, 4, 16\], but comes out as \[1, 16, 16, 16\]"):
        smoke_test(write_model(model))
