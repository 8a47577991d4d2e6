"""Layers of random geometry against onnxruntime, and the forms that they take."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from npu_core.importers import import_model
from npu_core.importers.onnx import arithmetic
from npu_core.importers.onnx.dialect import DIALECT
from npu_core.support.errors import InputError, ToolError
from tests.support.onnx_models import OnnxBuilder, kinds, run_imported, small_classifier
from tests.support.onnx_suite import outcomes


def assert_matches(builder, path, *outputs):
    imported = import_model(builder.save(path, *outputs))
    session = onnxruntime.InferenceSession(path)
    inputs = {each.name: builder.random.normal(size=each.shape).astype(np.float32) for each in session.get_inputs()}
    for result, expected in zip(run_imported(imported, *inputs.values()), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(result, expected, 1e-3, 1e-4, err_msg=str(builder.nodes))
    return imported.model


def random_window(random, longest_stride):
    rank = int(random.choice([1, 2, 2, 2, 3]))
    kernel = random.integers(1, 5, rank)
    return random.integers(7, 11, rank).tolist(), {
        "kernel_shape": kernel.tolist(),
        "strides": random.integers(1, longest_stride + 1, rank).tolist(),
        "pads": random.integers(0, np.tile(kernel, 2)).tolist(),
    }


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_convolutions_of_any_geometry(tmp_path, kind):
    for seed in range(40):
        b = OnnxBuilder(seed=seed)
        sizes, window = random_window(b.random, 5 if kind == "Conv" else 3)
        groups, depth, filters = (int(b.random.choice(each)) for each in ([1, 1, 2, 6], [1, 1, 3, 20], [1, 1, 2, 5]))
        window["dilations"] = b.random.integers(1, 3, len(sizes)).tolist()
        channels = (groups * filters, depth) if kind == "Conv" else (groups * depth, filters)
        if kind == "ConvTranspose":
            window["output_padding"] = b.random.integers(0, window["strides"]).tolist()
        constants = b.weights(*channels, *window["kernel_shape"]), b.weights(groups * filters)
        x = getattr(b, kind)(b.input([1, groups * depth, *sizes]), *constants, group=groups, **window)
        assert_matches(b, tmp_path / "model", b.Relu(x))


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_pools_of_any_geometry(tmp_path, kind):
    for seed in range(40):
        b = OnnxBuilder(19, seed)
        sizes, window = random_window(b.random, 4)
        window["ceil_mode"] = seed % 2
        if kind == "AveragePool":
            window["count_include_pad"] = seed // 2 % 2
        x = b.input([1, 3, *sizes])
        assert_matches(b, tmp_path / "model", getattr(b, kind)(b.Relu(x) if seed % 3 else x, **window))


def test_batch_normalisation_and_the_activation_fold_into_the_convolution(tmp_path):
    b = OnnxBuilder()
    x = b.BatchNormalization(b.conv(b.input([1, 3, 5, 5]), 3, 4), *b.weights(3, 4), abs(b.weights(4)))
    model = assert_matches(b, tmp_path / "model", b.Transpose(b.Clip(x, 0.0, 6.0), perm=[0, 2, 3, 1]))
    assert kinds(model) == {"CONV_2D": 1, "RESHAPE": 1}


SPELLINGS = {
    "GELU": lambda b, x: b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), 0.5),
    "GELU halved first": lambda b, x: b.Mul(b.Mul(0.5, x), b.Add(1.0, b.Erf(b.Mul(x, 0.5**0.5)))),
    "GELU by tanh": lambda b, x: b.Mul(
        b.Mul(x, 0.5), b.Add(b.Tanh(b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), 0.044715)), 0.7978846)), 1.0)
    ),
    "HARD_SWISH": lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6)),
    "HARD_SWISH by clipping": lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "RELU6": lambda b, x: b.Min(b.Max(x, 0.0), 6.0),
    "PRELU": lambda b, x: b.Where(b.Greater(x, 0.0), x, b.Mul(x, b.weights(6))),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelt_out_activation_becomes_one_operator(tmp_path, name):
    b = OnnxBuilder()
    assert kinds(assert_matches(b, tmp_path / "model", SPELLINGS[name](b, b.input([1, 6])))) == {name.split()[0]: 1}


def test_a_curve_that_only_resembles_an_activation_is_kept(tmp_path):
    b = OnnxBuilder()
    x = b.input([1, 6])
    model = assert_matches(b, tmp_path / "model", b.Min(b.Mul(x, b.HardSigmoid(x, alpha=1 / 6)), 50.0))
    assert kinds(model) == {"HARD_SWISH": 1, "MINIMUM": 1}


def test_a_spelt_out_layer_normalisation_divides_nothing(tmp_path):
    b = OnnxBuilder(13)
    x = b.input([1, 5, 16])
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    result = b.Div(centred, b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[-1]), 1e-5)))
    found = kinds(assert_matches(b, tmp_path / "model", result))
    assert found - Counter(RESHAPE=9) == {"CONV_2D": 2, "SUB": 1, "MUL": 2, "RSQRT": 1}


def test_a_mask_leaves_scores_that_integers_can_hold(tmp_path):
    b = OnnxBuilder()
    masked = b.Add(b.input([1, 4, 4]), np.triu(np.full((4, 4), -np.inf, np.float32), 1))
    model = assert_matches(b, tmp_path / "model", b.Softmax(masked))
    assert min(each.values.min() for each in model.graph.tensors() if each.is_constant) > -100


def test_the_steps_of_a_recurrent_layer_share_their_weights(tmp_path):
    b = OnnxBuilder()
    weights = b.weights(1, 32, 3), b.weights(1, 32, 8), b.weights(1, 64)
    _, last = b.LSTM(b.input([6, 1, 3]), *weights, hidden_size=8, results=2)
    steps = [op for op in assert_matches(b, tmp_path / "model", last).graph.operators if op.kind == "FULLY_CONNECTED"]
    assert len(steps) == 5 and len({step.inputs[1] for step in steps}) == 1


def test_every_unsupported_layer_is_named_at_once(tmp_path):
    b = OnnxBuilder()
    x = b.input([1, 3, 8, 8])
    early = b.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2], name="backbone/pool")
    late = b.Sin(b.Warp(b.Det(b.Relu(early), name="neck/det"), domain="my.ops", name="head/warp"), name="head/sine")
    b.NonZero(x, name="unused")
    with pytest.raises(InputError) as error:
        import_model(b.save(tmp_path / "model", b.Det(late, name="head/det")))
    assert str(error.value).splitlines()[1:-1] == [
        "  MaxPool at backbone/pool: its window is dilated.",
        "  Det at neck/det, head/det: it is not supported.",
        "  my.ops.Warp at head/warp: it is not supported.",
        "  Sin at head/sine: it is supported only on constants.",
    ]


def test_a_wrong_import_is_caught_before_it_is_quantised(tmp_path, monkeypatch):
    monkeypatch.setitem(DIALECT.operators, "Relu", lambda x: arithmetic.OPERATORS["LeakyRelu"](x, alpha=0.05))
    with pytest.raises(ToolError, match="does not compute what onnxruntime does"):
        import_model(small_classifier(tmp_path / "model"))


@pytest.mark.integration
def test_the_cases_of_onnxs_own_suite_pass_or_are_refused():
    found = outcomes()
    assert not {name: result for name, result in found.items() if result.startswith("wrong")}
    assert Counter(found.values())["passed"] >= 0.7 * len(found) > 300


def test_the_manual_lists_every_standard_operator():
    words = set(re.findall(r"\w+", (Path(__file__).parents[3] / "docs/models.md").read_text()))
    assert {kind for kind in DIALECT.operators if "." not in kind} <= words
