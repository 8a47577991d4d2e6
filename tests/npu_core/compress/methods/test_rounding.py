import numpy as np
import pytest

from npu_core.compress.methods.rounding import forecast, round_layer, stream_bytes
from npu_core.compress.methods.sparsity import halved
from npu_core.compress.train.fine_tune import tune
from npu_core.compress.train.kfac import Curvature
from npu_core.compress.train.supervised import coached
from npu_core.graph import read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.target import resolve_target
from tests.support.builder import GraphBuilder
from tests.support.models import classifier

NPU = resolve_target("ethos-u55-128").npu


def rounded(study, price):
    twin = study.twin.copy()
    for layer, curvature in zip(twin.layers, study.curvatures.values(), strict=True):
        round_layer(layer, curvature, price, NPU)
    return twin, sum(stream_bytes(layer, layer.rounded.integers, NPU) for layer in twin.layers)


def test_dearer_bits_are_fewer_and_forecast(studied):
    study, prices = studied(classifier(size=8)), np.array([1e-7, 1e-6, 1e-5])
    twins, sizes = zip(*(rounded(study, price) for price in prices), strict=True)
    losses = [study.teacher.distortion(twin) for twin in twins]
    assert sizes[0] > sizes[1] > sizes[2]
    assert losses[0] < losses[1] < losses[2]
    expected = np.sum([forecast(*pair, prices)[:2] for pair in study.curvatures.items()], axis=0)
    assert np.allclose(expected[0], sizes, rtol=0.35)
    assert np.all(np.abs(np.log2(losses / expected[1])) < 1.5)


def test_compensation_beats_nearest_rounding(studied):
    study = studied(classifier(size=8))
    twin, nearest = rounded(study, 1e-6)[0], study.twin.copy()
    for layer, done in zip(nearest.layers, twin.layers, strict=True):
        steps = done.rounded.steps[:, None]
        layer.update(Curvature.flat(layer).moved(layer, np.round(layer.weights / steps) * steps))
    assert study.teacher.distortion(twin) < study.teacher.distortion(nearest) / 3


def test_tuning_recovers_and_keeps_patterns_and_integers(studied):
    study = studied(classifier(size=8))
    held, _, sparse, _ = study.twin.layers
    round_layer(held, study.curvatures[held], 3e-4, NPU)
    weights, sparse.kept = halved(sparse, study.curvatures[sparse])
    sparse.update(study.curvatures[sparse].moved(sparse, weights))
    integers, before = held.rounded.integers.copy(), study.teacher.distortion(study.twin)
    tune(study.twin, list(study.curvatures.values()), study.teacher, study.numbers, 768, held=[held])
    assert study.teacher.distortion(study.twin) < before * 0.85
    assert np.array_equal(held.rounded.integers, integers)
    assert np.allclose(held.weights, held.rounded.real)
    assert not sparse.weights[~sparse.kept].any()


@pytest.mark.parametrize(("count", "shift", "is_used"), [(3000, 0, True), (3000, 1, False), (300, 0, False)])
def test_labels_are_used_only_if_plentiful_and_the_models_own(count, shift, is_used, studied):
    builder = GraphBuilder()
    truth = builder.build(builder.unary("SOFTMAX", builder.dense(builder.dense(builder.input((1, 12)), 12, "RELU"), 4)))
    worn = studied(truth).twin
    first = worn.layers[0]
    first.update(first.matrix + np.random.default_rng(0).normal(0, 0.08, first.matrix.shape))

    def labels(x):
        stored = read_model(truth).graph.inputs[0].quantise(x)
        return (ReferenceRunner(truth).run([stored])[0].argmax(-1)[:, 0] + shift) % 4

    study = studied(worn.export(), count=count, labels=labels)
    better = coached(study.twin, list(study.curvatures.values()), study.teacher, count)
    assert (better is not None) == is_used
    if better:
        lessons = study.teacher.held_out_labelled()
        old, new = (
            sum(np.sum(twin.forward(x.sources)[0].argmax(-1) == x.answers[0].argmax(-1)) for x in lessons)
            for twin in (study.twin, better)
        )
        assert new > old
