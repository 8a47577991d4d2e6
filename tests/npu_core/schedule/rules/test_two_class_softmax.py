import numpy as np
import pytest

from npu_core.graph import Quantisation, read_model, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.schedule.rules.two_class_softmax import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    judge_for,
    on_npu,
    refusal,
    seeded_cases,
)


def network(shape, scale=0.1, dtype=np.int8, zero_point=3):
    builder = GraphBuilder(dtype)
    x = builder.input(shape)
    x.quantisation = Quantisation.of(scale, zero_point)
    return builder.build(builder.unary("SOFTMAX", x))


def test_a_detection_head_needs_a_fraction_of_the_time_and_memory():
    outcome = on_npu(RULE, network((1, 1200, 2)))
    assert outcome.speedup > 8
    assert outcome.after.tensor_bytes < outcome.before.tensor_bytes / 8


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(10, [np.int8, np.uint8]))
def test_every_pair(seed, dtype, target):
    model = network((256, 256, 2), 0.005 * 1.7**seed, dtype, 11 * seed)
    pairs = (np.indices((256, 256)).transpose(1, 2, 0) + np.iinfo(dtype).min).astype(dtype)[None]
    result = RULE.apply(read_model(model), judge_for(target).target)
    ours = ReferenceRunner(write_model(result.model)).run([pairs])
    np.testing.assert_array_equal(ours, ReferenceRunner(model).run([pairs]))
    on_npu(RULE, network((1, 301 + seed, 2), 0.005 * 1.7**seed, dtype, 11 * seed), target)


def test_beta_goes_into_the_scale():
    model = read_model(network((1, 40, 2)))
    model.graph.operators[0].options.beta = 0.7
    assert "LOGISTIC" in on_npu(RULE, write_model(model)).kinds


def test_three_classes_are_left():
    assert "two classes" in refusal(RULE, network((1, 3)))
