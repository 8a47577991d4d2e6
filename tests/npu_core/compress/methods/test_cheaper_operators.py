import numpy as np
import pytest

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.cheaper_operators import possible_leaky_relus, possible_nearest_resizes
from npu_core.compress.methods.gelu import possible_gelus
from npu_core.compress.train.renormalise import keeping_statistics
from npu_core.graph import read_model
from tests.support.architectures import prelu
from tests.support.builder import GraphBuilder


def silu(builder, x):
    return builder.binary("MUL", x, builder.unary("LOGISTIC", x))


def kinds(model):
    return [operator.kind for operator in read_model(model).graph.operators]


MIDDLES = {
    "plain": lambda b, x: x,
    "residual": lambda b, x: b.binary("ADD", x, silu(b, b.conv(x, 8))),
    "linear residual": lambda b, x: b.binary("ADD", x, b.conv(x, 8)),
    "pyramid": lambda b, x: b.concatenate([x, b.resize(b.pool("MAX_POOL_2D", x, 2, 2))]),
    "gate": lambda b, x: b.binary("MUL", x, b.unary("LOGISTIC", b.conv(b.pool("AVERAGE_POOL_2D", x, 8, 8), 8, 1))),
    "depthwise": lambda b, x: silu(b, b.depthwise(x)),
}


def after_silu(middle, seed=0):
    builder = GraphBuilder(seed=seed)
    return builder.build(builder.conv(middle(builder, silu(builder, builder.conv(builder.input((1, 8, 8, 3)), 8))), 4))


@pytest.mark.parametrize("middle", MIDDLES)
def test_silu_becomes_gelu_and_no_stored_weight_changes(middle, noise):
    model = after_silu(MIDDLES[middle])
    network = FloatModel(read_model(model))
    (edit,) = possible_gelus(network)
    edit.apply(network, {})
    changed = network.export()
    assert kinds(changed).count("LOGISTIC") == (middle == "gate")
    assert noise(model, changed) < 5e-3
    for old, new in zip(*(FloatModel(read_model(m)).layers for m in (model, changed)), strict=True):
        assert np.array_equal(old.rounded.integers, new.rounded.integers)


@pytest.mark.parametrize(
    "middle",
    [
        lambda b, x: b.unary("TANH", x),
        lambda b, x: b.binary("ADD", x, b.constant((8,))),
        lambda b, x: b.binary("MUL", x, x),
        lambda b, x: b.binary("ADD", x, b.conv(x, 8, activation="RELU6")),
    ],
)
def test_silu_stays_where_its_unit_matters(middle):
    assert not possible_gelus(FloatModel(read_model(after_silu(middle))))


def test_the_fisher_matrices_follow_the_new_units(studied):
    study = studied(after_silu(MIDDLES["residual"]))

    def forecasts(fishers):
        return [fisher.distortion(layer.weight_blocks(layer.weights / 10)) for layer, fisher in fishers.items()]

    before = forecasts(study.fishers)
    assert forecasts(possible_gelus(study.network)[0].apply(study.network, study.fishers)) == pytest.approx(
        before, 1e-4
    )


def test_renormalising_undoes_a_wrong_gain(studied):
    study = studied(after_silu(MIDDLES["depthwise"]))
    with keeping_statistics(study.network, study.teacher.few_sources()):
        for layer in study.network.layers:
            layer.update(layer.matrix * 1.1)
        assert study.teacher.distortion(study.network) > 0.01
    assert study.teacher.distortion(study.network) < 1e-5


def test_prelus_with_like_slopes_go_first(noise):
    builder = GraphBuilder()
    x = prelu(builder, builder.conv(prelu(builder, builder.conv(builder.input((1, 6, 6, 3)), 8)), 8))
    slopes = builder.graph.operators[-1].inputs[1]
    slopes.data = np.full_like(slopes.data, 40)
    model = builder.build(builder.conv(x, 4))
    network = FloatModel(read_model(model))
    mildest, boldest = possible_leaky_relus(network)
    assert (mildest.positions, boldest.positions) == ((3,), (3, 1))
    mildest.apply(network, {})
    assert kinds(network.export())[1::2] == ["PRELU", "LEAKY_RELU"]
    assert noise(model, network.export()) < 1e-3


def test_a_resize_that_is_averaged_anyway_takes_the_nearest_pixel(noise):
    builder = GraphBuilder()
    x = builder.resize(builder.conv(builder.input((1, 6, 6, 3)), 8), method="BILINEAR", half_pixel=True)
    model = builder.build(builder.mean(x))
    network = FloatModel(read_model(model))
    possible_nearest_resizes(network)[0].apply(network, {})
    assert "RESIZE_NEAREST_NEIGHBOR" in kinds(network.export())
    assert noise(model, network.export()) < 0.01
