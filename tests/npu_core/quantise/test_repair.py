"""Each repair, on a generated model that has the fault that it mends."""

import itertools

import numpy as np
import pytest

from npu_core.graph import Signature, read_model, write_model
from npu_core.quantise import QuantiserOptions
from npu_core.quantise.calibrate import calibrate_and_quantise
from npu_core.quantise.equalise import equalise
from npu_core.quantise.fine_tune import round_with_feedback
from npu_core.quantise.gates import find_gates, separate_gates
from npu_core.quantise.mixed_precision import pareto_frontier
from npu_core.quantise.sensitivity import find_sites
from npu_core.support.errors import InputError
from npu_core.support.process import ChildError
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from tests.support.float_models import FloatBuilder, noise_ratio, real_outputs, samples_for

ALL = frozenset({"equalise", "fine-tune", "gates", "16-bit", "16-bit-edges"})


def uneven_channels(activation, seed=0):
    """The first layer's channels differ 300-fold, and all of them matter to the second."""
    b = FloatBuilder((1, 6, 6, 4), seed)
    gains = b.gains(16, 300) / 10
    x = b.convolution(b.x, 16, gains=gains, activation="RELU" if activation == "RELU" else "NONE")
    if activation == "HARD_SWISH":
        x = b.unary("HARD_SWISH", x)
    elif activation == "SiLU":
        x = b.binary("MUL", x, b.unary("LOGISTIC", x))
    return b.build(b.convolution(b.convolution(b.depthwise(x, input_gains=gains), 8, 1), 32))


def boxes_and_scores(largest=640):
    b = FloatBuilder((1, 4, 4, 8))
    boxes = b.binary("MUL", b.unary("LOGISTIC", b.convolution(b.x, 4, 1)), b.real([largest]))
    joined = b.concatenate([boxes, b.unary("LOGISTIC", b.convolution(b.x, 3, 1))], 3)
    output = b.transpose(b.reshape(joined, (1, 16, 7)), (0, 2, 1))
    output.name = "detections"
    model = b.model([b.x], [output])
    model.signatures = [Signature("serving_default", 0, (("x", 0),), (("found", 0),))]
    return write_model(model)


def sensor_model(scales, offsets):
    b = FloatBuilder((1, 4))
    x = b.binary("MUL", b.binary("SUB", b.x, b.real(offsets)), b.real(1 / scales))
    return b.build(b.linear(b.linear(x, 16, "RELU"), 3))


def quantised(data, folder, *, scale=1.0, offset=0.0, **options):
    """The result, and its outputs and the float model's on samples that it has not seen."""
    calibration, unseen = (samples_for(data, folder, 160, seed, scale, offset) for seed in (0, 1))
    result = calibrate_and_quantise(data, calibration, QuantiserOptions(**options))
    return result, real_outputs(result.model, unseen), real_outputs(data, unseen)


def types(model):
    return {tensor.dtype.name for op in read_model(model).graph.operators for tensor in op.outputs}


def test_a_model_that_quantises_well_is_left_alone(tmp_path):
    b = FloatBuilder((1, 6, 6, 4))
    data = b.build(b.convolution(b.convolution(b.x, 8, activation="RELU"), 8))
    result, _, _ = quantised(data, tmp_path)
    assert (result.outcome.repairs, result.outcome.remedy, types(result.model)) == ((), None, {"int8"})


@pytest.mark.parametrize(("activation", "repair"), [("RELU", "equalise"), ("HARD_SWISH", "gates"), ("SiLU", "gates")])
def test_uneven_channels_are_equalised_in_8_bits(tmp_path, activation, repair):
    result, (ours,), (wanted,) = quantised(uneven_channels(activation), tmp_path)
    assert repair in [done.name for done in result.outcome.repairs]
    assert noise_ratio(ours, wanted) < 0.01 < 0.1 < result.outcome.plain_noise_ratio
    assert types(result.model) == {"int8"}
    assert (result.outcome.extra_cycles > 0) == (repair == "gates")
    assert Compiler(resolve_target("ethos-u55-128")).compile(result.model, VelaOptions()).refusals == {}


def test_only_the_tensors_that_need_it_get_16_bits_and_the_bytes_repeat(tmp_path):
    data, skipped = uneven_channels("HARD_SWISH"), frozenset({"equalise"})
    result, (ours,), (wanted,) = quantised(data, tmp_path, skipped=skipped)
    graph = read_model(result.model).graph
    assert noise_ratio(ours, wanted) < 0.03
    assert result.outcome.wide_layers[:3] == ("conv_2d_0", "hard_swish_1", "depthwise_conv_2d_2")
    assert "conv_2d_4" not in result.outcome.wide_layers
    assert result.outcome.sensitive_tensors[0].layer in ("conv_2d_0", "hard_swish_1")
    assert ([t.dtype for t in graph.inputs + graph.outputs], result.outcome.interface_changes) == ([np.int8] * 2, ())
    assert quantised(data, tmp_path, skipped=skipped)[0].model == result.model


def test_fine_tuning_mends_weights_that_8_bits_round_badly(tmp_path):
    """The inputs are near copies of each other, and the output is a small difference of large weights."""
    b = FloatBuilder((1, 4))
    copies = b.dense(b.x, b.real(np.tile(np.eye(4), (16, 1)) + b.random.normal(0, 1e-3, (64, 4))))
    weights = b.random.normal(0, 1, (8, 16, 4))
    weights += b.random.normal(0, 0.003, (8, 1, 4)) - weights.mean(axis=1, keepdims=True)
    data = b.build(b.dense(copies, b.real(weights.reshape(8, 64))))
    result, (ours,), (wanted,) = quantised(data, tmp_path, skipped=ALL - {"fine-tune"})
    assert [done.name for done in result.outcome.repairs] == ["fine-tune"]
    assert noise_ratio(ours, wanted) < result.outcome.plain_noise_ratio / 5


def test_fine_tuning_keeps_the_zeros_of_a_pruned_layer(tmp_path):
    model = read_model(uneven_channels("RELU"))
    weights = model.graph.operators[-1].inputs[1]
    weights.data = np.where(abs(weights.values) > np.median(abs(weights.values)), weights.values, np.float32(0))
    result, _, _ = quantised(write_model(model), tmp_path)
    assert result.outcome.repairs
    assert not read_model(result.model).graph.operators[-1].inputs[1].values[weights.values == 0].any()


def test_an_output_of_boxes_and_scores_keeps_its_shape_and_gets_16_bits(tmp_path):
    result, (ours,), (wanted,) = quantised(boxes_and_scores(), tmp_path)
    graph = read_model(result.model).graph
    assert (graph.inputs[0].dtype, graph.outputs[0].dtype, graph.outputs[0].name) == (np.int8, np.int16, "detections")
    assert abs(ours - wanted)[:, :, 4:].mean() < 0.01
    assert "The output detections is int16" in result.outcome.interface_changes[0]
    assert result.outcome.interface_changes[0] in result.notes


def test_boxes_and_scores_can_be_split(tmp_path):
    result, pieces, (wanted,) = quantised(boxes_and_scores(), tmp_path, split_outputs=True)
    assert ([piece.shape[1:] for piece in pieces], types(result.model)) == ([(1, 4, 16), (1, 3, 16)], {"int8"})
    assert abs(np.concatenate(pieces, axis=2) - wanted)[:, :, 4:].mean() < 0.005
    assert read_model(result.model).signatures[0].outputs == (("found_0", 0), ("found_1", 1))
    assert "was split into detections_0 [1, 4, 16] and detections_1" in result.outcome.interface_changes[0]
    with pytest.raises(InputError, match="--split-outputs has no effect"):
        quantised(boxes_and_scores(1), tmp_path, split_outputs=True)


def test_where_nothing_helps_the_tensor_and_the_remedy_are_named(tmp_path):
    assert "output detections" in (remedy := quantised(boxes_and_scores(50_000), tmp_path)[0].outcome.remedy)
    assert "--split-outputs" in remedy
    assert "--skip-repairs" in quantised(uneven_channels("RELU"), tmp_path, skipped=ALL)[0].outcome.remedy


def test_features_of_unlike_sizes_widen_the_input_or_need_it_in_float(tmp_path):
    scales, offsets = np.array([0.5, 1, 3, 10]), np.array([0, 1, 22, 1013])
    result, (ours,), (wanted,) = quantised(sensor_model(scales, offsets), tmp_path, scale=scales, offset=offsets)
    assert (read_model(result.model).graph.inputs[0].dtype, result.outcome.remedy) == (np.int16, None)
    assert noise_ratio(ours, wanted) < 0.04
    strict, _, _ = quantised(sensor_model(scales, offsets), tmp_path, scale=scales, offset=offsets, allowed_drop=0.5)
    assert strict.outcome.repairs[-1].noise_ratio < result.outcome.repairs[-1].noise_ratio
    scales[0] = 0.002
    given = {"data": sensor_model(scales, offsets), "folder": tmp_path, "scale": scales, "offset": offsets}
    assert "the input x" in (remedy := quantised(**given)[0].outcome.remedy)
    assert "--float-inputs" in remedy
    result, (ours,), (wanted,) = quantised(**given, float_inputs=True)
    kinds = [op.kind for op in read_model(result.model).graph.operators]
    assert kinds == ["SUB", "MUL", "QUANTIZE", "FULLY_CONNECTED", "FULLY_CONNECTED"]
    assert noise_ratio(ours, wanted) < 0.01


@pytest.mark.parametrize("seed", range(12))
def test_equalising_and_separating_gates_keep_the_float_function(tmp_path, seed):
    b = FloatBuilder((1, 4, 4, 8), seed)

    def layer(x, activation="NONE"):
        return b.convolution(x, 8, 1, gains=b.gains(8, 30) / 10, activation=activation)

    blocks = [
        lambda x, y: layer(x, "RELU"),
        lambda x, y: layer(x, "RELU6"),
        lambda x, y: layer(b.depthwise(x, multiplier=2, activation="RELU")),
        lambda x, y: b.unary("HARD_SWISH", layer(x)),
        lambda x, y: b.binary("MUL", b.unary("LOGISTIC", z := layer(x)), z),
        lambda x, y: b.binary("ADD", layer(x), y),
        lambda x, y: b.binary("SUB", x, b.normal(8)),
        lambda x, y: b.binary("MUL", x, b.unary("TANH", y)),
        lambda x, y: b.binary("MUL", b.unary("LOGISTIC", layer(b.reduce("MEAN", x, [1, 2]))), x),
        lambda x, y: b.binary("PRELU", x, b.normal(8)),
        lambda x, y: b.pool("MAX_POOL_2D", b.pad(x, (1, 0), (0, 1)), 2, 1),
        lambda x, y: b.slice(b.pad_axes(x, [(0, 0)] * 3 + [(1, 0)]), 3, 0, 8),
        lambda x, y: b.binary("ADD", x, b.reduce("MEAN", y, [3])),
        lambda x, y: layer(b.concatenate([x, y], 3)),
    ]
    made = [layer(b.x)]
    for index in b.random.integers(len(blocks), size=7):
        made.append(blocks[index](made[-1], made[b.random.integers(len(made))]))
    data = b.build(layer(layer(made[-1], "RELU")))
    model, samples = read_model(data), samples_for(data, tmp_path, 16)
    changed, layers = equalise(separate_gates(model, list(find_gates(model.graph))), samples)
    assert layers
    assert noise_ratio(real_outputs(write_model(changed), samples)[0], real_outputs(data, samples)[0]) < 1e-8
    assert write_model(model) == write_model(read_model(data))


def test_error_feedback_beats_rounding_to_the_nearest():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2, 500, 10)) @ random.normal(size=(2, 10, 150)) + random.normal(0, 0.3, (2, 500, 150))
    weights = random.uniform(-120, 120, (2, 6, 150))
    rounded = round_with_feedback(weights, inputs.mT @ inputs)
    assert np.array_equal(rounded, rounded.round()) and abs(rounded).max() <= 127
    ours, nearest = (np.square(inputs @ (each - weights).mT).mean() for each in (rounded, weights.round()))
    assert ours < nearest / 5


@pytest.mark.parametrize("seed", range(4))
def test_no_choice_of_wide_operators_beats_the_frontier(seed):
    b = FloatBuilder((1, 4, 4, 8), seed)
    made = [b.x]
    for _ in range(7):
        made.append(b.binary("ADD", made[-1], made[b.random.integers(len(made))]))
    graph = b.model([b.x], made[-1:]).graph
    noise = {site: b.random.lognormal(0, 2) for site in find_sites(graph, set(graph.operators))}
    extra = {operator: b.random.uniform(50, 2000) for operator in graph.operators}

    def figures(wide):
        mixed = [site for site in noise if len({member in wide for member in site.members}) > 1]
        left = sum(amount for site, amount in noise.items() if not site.is_wide(wide))
        return sum(map(extra.get, wide)) + sum(100 + site.tensor.size for site in mixed), left

    subsets = (set(each) for size in range(8) for each in itertools.combinations(extra, size))
    every, frontier = list(map(figures, subsets)), pareto_frontier(graph, noise, extra, set())
    assert frontier[-1] == set(extra)
    for cycles, left in map(figures, frontier):
        assert not any(other[0] < cycles - 1 and other[1] <= left for other in every)


def test_repairs_leave_a_clustered_layer_its_clusters(tmp_path):
    model = read_model(uneven_channels("RELU"))
    weights = model.graph.operators[-1].inputs[1]
    weights.data = (weights.values * 16).round() / 16
    data = write_model(model)
    result = calibrate_and_quantise(data, samples_for(data, tmp_path), QuantiserOptions(), [weights.values])
    stored = read_model(result.model).graph.operators[-1].inputs[1].values
    assert "equalise" in [done.name for done in result.outcome.repairs]
    assert len(np.unique(stored)) == len(np.unique(weights.values))


@pytest.mark.parametrize("count", [1, 3, 9])
def test_a_few_samples_are_enough_to_finish(tmp_path, count):
    data = uneven_channels("HARD_SWISH")
    result = calibrate_and_quantise(data, samples := samples_for(data, tmp_path, count), QuantiserOptions())
    (ours,), (wanted,) = real_outputs(result.model, samples), real_outputs(data, samples)
    assert np.square(ours - wanted).mean() < 0.1 * wanted.var()
    assert "Supply more" in result.notes[-1]


def test_16_bits_are_chosen_even_if_vela_cannot_price_them(tmp_path, monkeypatch):
    def crash(*_):
        raise ChildError("Vela crashed.")

    monkeypatch.setattr(Compiler, "compile", crash)
    result, (ours,), (wanted,) = quantised(uneven_channels("RELU"), tmp_path, skipped=frozenset({"equalise"}))
    assert (noise_ratio(ours, wanted) < 0.03, types(result.model)) == (True, {"int8", "int16"})
