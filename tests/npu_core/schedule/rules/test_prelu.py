import numpy as np
import pytest

from npu_core.graph import write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.schedule.rules.prelu import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    any_quantisation,
    between,
    on_npu,
    pick,
    refusal,
    rewritten,
    seeded_cases,
)


def network(shape=(1, 32, 32, 64), seed=0, **slopes):
    builder = GraphBuilder(seed=seed)
    return builder.build(architectures.prelu(builder, builder.input(shape), **slopes))


def test_slopes_become_weights():
    outcome = on_npu(RULE, network(symmetric=True))
    assert outcome.kinds == ["DEPTHWISE_CONV_2D", "DEPTHWISE_CONV_2D", "MAXIMUM"]
    assert 1 < outcome.speedup < outcome.gain.by_vela / 4  # Vela overstates the PRELU, so its gain is not quoted


def test_slopes_of_nine_bits_are_imitated():
    assert on_npu(RULE, network(low=0.0)).speedup > 1


@pytest.mark.parametrize(("channels", "ending"), [(64, ["CONV_2D", "CONV_2D"]), (96, ["MAXIMUM", "DEPTHWISE_CONV_2D"])])
def test_slopes_above_one(channels, ending):
    outcome = on_npu(RULE, network((1, 32, 32, channels), high=1.3, symmetric=True))
    assert outcome.kinds[-2:] == ending
    assert outcome.speedup > 1.2


def test_small_images_are_left():
    assert "too small" in refusal(RULE, network((1, 4, 4, 64)))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(16, [np.int8]))
def test_every_value_of_every_channel(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    channels = pick(builder, between(builder, 2, 32), between(builder, 33, 70))
    x = builder.input(pick(builder, (1, 16, 16, channels), (1, 256, channels)))
    x.quantisation = any_quantisation(builder)
    y = architectures.prelu(
        builder, x, pick(builder, -2, -0.2, 0), pick(builder, 0.1, 1, 3), pick(builder, False, True)
    )
    y.quantisation = pick(builder, x.q, any_quantisation(builder, x.q.scale))
    model = builder.build(y)
    on_npu(RULE, model, target)
    values = np.arange(-128, 128, dtype=np.int8).repeat(channels).reshape(1, *x.shape)
    ours = ReferenceRunner(write_model(rewritten(RULE, model, target))).run([values])
    np.testing.assert_array_equal(ours, ReferenceRunner(model).run([values]))


def test_one_slope_is_left_to_a_table():
    assert "table" in refusal(RULE, network(low=0.2, high=0.2))


def test_slopes_for_each_pixel_are_refused():
    builder = GraphBuilder()
    x = builder.input((1, 4, 4, 8))
    model = builder.build(builder.operator("PRELU", [x, builder.constant((4, 4, 8))], x.shape))
    assert "vary across the image" in refusal(RULE, model)
