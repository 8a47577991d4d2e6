import numpy as np
import pytest

from npu_core.compress.methods.rounding import forecast, regridding_loss, round_layer, stream_bytes
from npu_core.compress.methods.sparsity import sparsify_2_4
from npu_core.compress.train.fine_tune import fine_tune
from npu_core.compress.train.kfac import KroneckerFisher
from npu_core.compress.train.supervised import train_on_labels
from npu_core.graph import read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.target import resolve_target
from tests.support.builder import GraphBuilder
from tests.support.models import classifier

NPU = resolve_target("ethos-u55-128").npu


def rounded(study, price):
    network = study.network.copy()
    for layer, fisher in zip(network.layers, study.fishers.values(), strict=True):
        round_layer(layer, fisher, price, NPU)
    return network, sum(stream_bytes(layer, layer.rounded.integers, NPU) for layer in network.layers)


def test_dearer_bits_are_fewer_and_forecast(studied):
    study, prices = studied(classifier(size=8)), np.array([1e-7, 1e-6, 1e-5])
    copies, sizes = zip(*(rounded(study, price) for price in prices), strict=True)
    losses = [study.teacher.distortion(network) for network in copies]
    assert sizes[0] > sizes[1] > sizes[2]
    assert losses[0] < losses[1] < losses[2]
    expected = np.sum([forecast(*pair, prices)[:2] for pair in study.fishers.items()], axis=0)
    assert np.allclose(expected[0], sizes, rtol=0.35)
    assert np.all((losses > expected[1] / 3.2) & (losses < expected[1] * 1.5))  # few samples make it cautious


def test_one_step_for_all_channels_makes_even_the_finest_rounding_costly(studied):
    builder = GraphBuilder(np.uint8)
    x = builder.depthwise(builder.input((1, 8, 8, 16)))
    model = builder.build(builder.conv(x, 8, 1))
    study = studied(model)
    layer, fisher = next(iter(study.fishers.items()))
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, layer.weights.shape) * layer.step_limits()[0][:, None]
    assert regridding_loss(layer, fisher) == pytest.approx(fisher.distortion(layer.weight_blocks(noise)), rel=0.5)
    assert forecast(layer, fisher, np.array([1e-14]))[1] == regridding_loss(layer, fisher)


def test_compensation_beats_nearest_rounding(studied):
    study = studied(classifier(size=8))
    network, nearest = rounded(study, 1e-6)[0], study.network.copy()
    for layer, done in zip(nearest.layers, network.layers, strict=True):
        steps = done.rounded.steps[:, None]
        layer.update(KroneckerFisher.flat(layer).moved(layer, np.round(layer.weights / steps) * steps))
    assert study.teacher.distortion(network) < study.teacher.distortion(nearest) / 3


def test_tuning_recovers_and_keeps_patterns_and_integers(studied):
    study = studied(classifier(size=8))
    held, _, sparse, _ = study.network.layers
    round_layer(held, study.fishers[held], 3e-4, NPU)
    weights, sparse.kept = sparsify_2_4(sparse, study.fishers[sparse])
    sparse.update(study.fishers[sparse].moved(sparse, weights))
    integers, before = held.rounded.integers.copy(), study.teacher.distortion(study.network)
    fine_tune(study.network, study.fishers, study.teacher, study.numbers, 768, 0.7, held=[held])
    assert study.teacher.distortion(study.network) < before * 0.85
    assert np.array_equal(held.rounded.integers, integers)
    assert np.allclose(held.weights, held.rounded.real)
    assert not sparse.weights[~sparse.kept].any()


@pytest.mark.parametrize(("count", "shift", "is_used"), [(3000, 0, True), (3000, 1, False), (300, 0, False)])
def test_labels_are_used_only_if_plentiful_and_the_models_own(count, shift, is_used, studied):
    builder = GraphBuilder()
    truth = builder.build(builder.unary("SOFTMAX", builder.dense(builder.dense(builder.input((1, 12)), 12, "RELU"), 4)))
    worn = studied(truth).network
    first = worn.layers[0]
    first.update(first.matrix + np.random.default_rng(0).normal(0, 0.08, first.matrix.shape))

    def labels(x):
        stored = read_model(truth).graph.inputs[0].quantise(x)
        return (ReferenceRunner(truth).run([stored])[0].argmax(-1)[:, 0] + shift) % 4

    study = studied(worn.export(), count=count, labels=labels)
    better = train_on_labels(study.network, study.fishers, study.teacher, count)
    assert (better is not None) == is_used
    if better:
        batches = study.teacher.held_out_labelled()
        old, new = (
            sum(np.sum(network.forward(x.sources)[0].argmax(-1) == x.targets[0].argmax(-1)) for x in batches)
            for network in (study.network, better)
        )
        assert new > old
