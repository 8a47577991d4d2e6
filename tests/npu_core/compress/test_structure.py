import numpy as np
import pytest

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.channel_pruning import PruneChannels, find_coupled_channels, prune, rank_channels
from npu_core.compress.methods.low_rank import LowRank, LowRankFactors, Split, possible_splits, split_layers
from npu_core.compress.methods.sparsity import sparsify_2_4
from npu_core.graph import read_model
from npu_core.target import resolve_target
from npu_core.weights.codec.volume import is_sparse
from tests.support.builder import GraphBuilder

TARGET = resolve_target("ethos-u55-128")


def residual(dtype=np.int8):
    builder = GraphBuilder(dtype)
    x = builder.conv(builder.input((1, 8, 8, 3)), 16, activation="RELU")
    inner = builder.depthwise(builder.conv(x, 24, 1, activation="RELU"))
    x = builder.binary("ADD", x, builder.conv(inner, 16, 1))
    return builder.build(builder.conv(x, 5))


def test_groups_run_through_sums_and_depthwise_layers():
    groups = find_coupled_channels(FloatModel(read_model(residual())), TARGET)
    assert [(b.group.channels, len(b.writers), len(b.readers)) for b in groups] == [(16, 2, 2), (24, 2, 1)]


def test_a_copied_channel_goes_first_and_is_repaired(studied, noise):
    network = FloatModel(read_model(residual()))
    for layer in network.layers[1:3]:
        layer.update(layer.matrix[[*range(23), 5]])
    model = network.export()
    study = studied(model)
    coupled = find_coupled_channels(study.network, TARGET)[1]
    order, _ = rank_channels(coupled, study.fishers, 1.0)
    assert {5, 23} & set(order[:6])
    prune(study.network, TARGET, study.fishers, [PruneChannels(coupled, np.arange(23))])
    assert noise(model, study.network.export()) < 2e-3


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_pruning_loses_what_was_forecast(dtype, studied):
    study, cuts, forecast = studied(residual(dtype)), [], 0
    for coupled in find_coupled_channels(study.network, TARGET):
        order, losses = rank_channels(coupled, study.fishers, 1.0)
        cuts.append(PruneChannels(coupled, np.setdiff1d(np.arange(coupled.group.channels), order[:4])))
        forecast += losses[4]
    prune(study.network, TARGET, study.fishers, cuts)
    stored = FloatModel(read_model(study.network.export()))
    assert [op.output.shape[-1] for op in stored.graph.operators] == [12, 20, 20, 12, 12, 5]
    assert 0.4 < study.teacher.distortion(stored) / forecast < 2.5


@pytest.mark.parametrize(
    ("by_axes", "dtype", "shape"),
    [
        (False, np.int8, {"stride": 2}),
        (True, np.int8, {"stride": (1, 2), "kernel": (3, 4)}),
        (True, np.uint8, {"padding": "VALID", "dilation": (2, 1)}),
        (True, np.int16, {}),
        (False, np.int8, None),
    ],
)
def test_a_low_rank_layer_splits_without_loss(by_axes, dtype, shape, studied, noise):
    builder, random = GraphBuilder(dtype), np.random.default_rng(0)
    x = builder.input((1, 8, 8, 12) if shape is not None else (1, 40))
    network = FloatModel(builder.model(builder.dense(x, 24) if shape is None else builder.conv(x, 24, **shape)))
    (layer,) = network.layers
    down, across, depth = layer.tensor.shape[1:] if by_axes else (1, 1, layer.weights.shape[1])
    weights = np.einsum("oar,rdi->odai", random.normal(size=(24, across, 8)), random.normal(size=(8, down, depth)))
    layer.update(np.column_stack([weights.reshape(24, -1) * layer.weights.std() / weights.std(), layer.matrix[:, -1]]))
    model, split = network.export(), Split(by_axes, 8)
    study = studied(model)
    ((layer, fisher),) = study.fishers.items()
    assert split in possible_splits(layer)
    losses = LowRankFactors(layer, fisher, by_axes, 8).distortions
    assert losses[7] < 1e-3 < losses[5]
    split_layers(study.network, study.fishers, [LowRank(layer, split)], [study.teacher.draw(n) for n in range(9)])
    assert len(study.network.graph.operators) == 2
    assert noise(model, study.network.export()) < 5e-3


@pytest.mark.parametrize("depth", [16, 10])
def test_2_4_sparsity_gives_the_pattern_of_the_u85(depth, studied):
    builder = GraphBuilder()
    ((layer, fisher),) = studied(builder.build(builder.conv(builder.input((1, 6, 6, depth)), 8))).fishers.items()
    weights, kept = sparsify_2_4(layer, fisher)
    assert is_sparse(layer.volume(np.sign(weights)))
    unrepaired, repaired = (
        fisher.distortion(layer.weight_blocks(w - layer.weights)) for w in (layer.weights * kept, weights)
    )
    assert repaired < unrepaired * 0.8
