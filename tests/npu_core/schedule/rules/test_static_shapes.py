import numpy as np

from npu_core.graph import Tensor, write_model
from npu_core.schedule.rules.static_shapes import RULE
from tests.support.builder import GraphBuilder
from tests.support.models import computed_shape
from tests.support.rewriting import (
    judge_for,
    refusal,
    rewritten,
)


def test_a_transposed_convolution_of_unknown_batch_comes_onto_the_npu():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 6, 6, 3)), 8)
    shape = computed_shape(builder, x, (12, 12, 4))
    y = builder.transpose_conv(x, 4)
    builder.graph.operators[-1].inputs[0] = shape
    model = builder.build(builder.conv(y, 4))
    result = rewritten(RULE, model)
    assert [operator.kind for operator in result.graph.operators] == ["CONV_2D", "TRANSPOSE_CONV", "CONV_2D"]
    assert judge_for().judge(write_model(result)).figures.cpu_operators == 0


def test_sizes_that_the_converter_could_not_infer_are_filled_in():
    builder = GraphBuilder()
    x = builder.input((1, 4, 4, 3))
    flat = builder.operator("RESHAPE", [x, computed_shape(builder, x, (48,))], (1, 48), None, x.q)
    y = builder.dense(flat, 5)
    flat.shape, flat.shape_signature = (1, 1), (-1, -1)
    assert rewritten(RULE, builder.build(y)).graph.operators[0].output.shape == (1, 48)


def test_a_shape_that_comes_from_an_input_is_refused():
    builder = GraphBuilder()
    x, size = builder.input((1, 4, 4, 3)), Tensor("size", (2,), np.dtype(np.int32))
    builder.graph.inputs.append(size)
    flat = builder.operator("RESHAPE", [x, size], (1, 48), None, x.q)
    again = builder.operator("RESHAPE", [flat, computed_shape(builder, flat, (-1,))], (1, 48), None, x.q)
    assert "depend on the data" in refusal(RULE, builder.build(again))
