import numpy as np
import pytest

from npu_core.compress.fixed import prune_and_cluster
from npu_core.data import open_dataset
from npu_core.evaluate import Evaluator
from npu_core.graph import read_model
from npu_core.support.errors import InputError
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model
from tests.support.models import classifier, with_cpu_operator


def stored_weights(model):
    tensors = [op.inputs[1] for op in read_model(model).graph.operators if "CONV" in op.kind or "FULLY" in op.kind]
    return [tensor.values.astype(int) - tensor.q.zero_point for tensor in tensors]


def every_kind(dtype=np.int8):
    builder = GraphBuilder(dtype)
    x = builder.depthwise(builder.conv(builder.input((1, 6, 6, 3)), 12, activation="RELU"), stride=2)
    x = builder.transpose_conv(x, 6)
    return builder.build(builder.dense(builder.reshape(x, (1, x.size)), 12))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_targets_hold_in_the_file_and_calibration_pays(dtype, data_for, noise):
    model = every_kind(dtype)
    blind, guided = (prune_and_cluster(model, data, sparsity=0.5, clusters=12) for data in (None, data_for(model)))
    for result in (blind, guided):
        for weights, said in zip(stored_weights(result.model), result.layers, strict=True):
            assert 0.5 <= np.mean(weights == 0) == said.sparsity < 0.56
            assert 8 < len(np.unique(weights)) == said.distinct_values <= 12
    assert noise(model, guided.model) < noise(model, blind.model) / 2
    assert (blind.calibration_samples, guided.calibration_samples) == (0, 96)


@pytest.mark.parametrize(("sparsity", "clusters"), [(0.999, None), (0.9999, 2), (None, 2), (0.3, 2), (0.5, 256)])
def test_no_layer_is_emptied(sparsity, clusters, data_for):
    model = every_kind()
    for weights in stored_weights(
        prune_and_cluster(model, data_for(model, 8), sparsity=sparsity, clusters=clusters).model
    ):
        assert weights.any()
        assert len(np.unique(weights)) <= (clusters or 256)


def test_only_named_layers_change(data_for):
    model = classifier()
    name = read_model(model).graph.operators[2].layer
    result = prune_and_cluster(model, data_for(model), clusters=4, layers=[name])
    assert [layer.name for layer in result.layers] == [name]
    pairs = zip(stored_weights(model), stored_weights(result.model), strict=True)
    assert [np.array_equal(*pair) for pair in pairs] == [True, True, False, True]


def test_each_keeps_what_the_other_made(data_for):
    model = every_kind()
    data = data_for(model)
    pruned = prune_and_cluster(prune_and_cluster(model, data, sparsity=0.4).model, data, clusters=8)
    clustered = prune_and_cluster(prune_and_cluster(model, data, clusters=8).model, data, sparsity=0.4)
    assert all(x.sparsity >= 0.4 and x.distinct_values <= 9 for x in pruned.layers + clustered.layers)
    assert prune_and_cluster(pruned.model, data, sparsity=0.4, clusters=8).model == pruned.model


def test_shared_weights_stay_shared(data_for, noise):
    builder = GraphBuilder()
    y = builder.conv(builder.conv(builder.input((1, 6, 6, 8)), 8), 8)
    first, second = builder.graph.operators
    second.inputs[1] = first.inputs[1]
    second.inputs[2].quantisation = first.inputs[1].q.of(first.inputs[1].q.scales * np.float32(first.output.q.scale))
    model = builder.build(y)
    result = prune_and_cluster(model, data_for(model), sparsity=0.3, clusters=32).model
    first, second = read_model(result).graph.operators
    assert first.inputs[1] is second.inputs[1]
    assert noise(model, result) < 0.03


def test_works_on_both_sides_of_a_cpu_operator(data_for):
    model = with_cpu_operator()
    assert [x.distinct_values for x in prune_and_cluster(model, data_for(model), clusters=6).layers] == [6, 6]


def test_a_layer_wider_than_one_block(data_for, noise, monkeypatch):
    monkeypatch.setattr("npu_core.compress.float_model.layer.MAX_BLOCK_COLUMNS", 50)
    model = every_kind()
    assert noise(model, prune_and_cluster(model, data_for(model), sparsity=0.4, clusters=32).model) < 0.03


def test_bytes_do_not_depend_on_the_cores(data_for, monkeypatch):
    model, found = classifier(size=8), set()
    for jobs in "13":
        monkeypatch.setenv("NPU_GATE_JOBS", jobs)
        found.add(prune_and_cluster(model, data_for(model), sparsity=0.3, clusters=16).model)
    assert len(found) == 1


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"sparsity": 1.0}, "--sparsity"),
        ({"sparsity": float("nan")}, "--sparsity"),
        ({"clusters": 1}, "--clusters"),
        ({"clusters": 4, "layers": ["conv"]}, "no layer with weights called 'conv'"),
    ],
)
def test_bad_requests_are_refused(asked, said):
    with pytest.raises(InputError, match=said):
        prune_and_cluster(classifier(), None, **asked)


def test_a_model_without_weights_is_refused():
    builder = GraphBuilder()
    with pytest.raises(InputError, match="nothing to prune"):
        prune_and_cluster(builder.build(builder.mean(builder.input((1, 4, 4, 4)))), None, sparsity=0.5)


@pytest.mark.integration
def test_resnet8_loses_under_a_point():
    model = corpus_model("mlperf_resnet8_int8")
    calibration, evaluation = (
        open_dataset(corpus_file(f"data/cifar10_{x}.npz")) for x in ("calibration", "evaluation")
    )
    x = evaluation.arrays(read_model(model).graph.inputs)
    pruned = prune_and_cluster(model, calibration, sparsity=0.3, clusters=32).model
    before, after = (np.mean(Evaluator(m).run(x)[0].argmax(-1)[:, 0] == evaluation.labels) for m in (model, pruned))
    assert before - after < 0.01
