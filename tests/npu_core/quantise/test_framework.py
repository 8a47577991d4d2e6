"""Against real TensorFlow, Keras 2, Keras 3 and tensorflow-model-optimization."""

import os
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from npu_core.data import open_dataset
from npu_core.graph import read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.quantise import QuantiserOptions, Training, quantise_model, quantiser
from npu_core.support.errors import InputError
from npu_core.support.process import call_in_child
from tests.support.corpus import corpus_file, require

pytestmark = pytest.mark.integration

LAYER = """
import {library} as keras
class Halve(keras.layers.Layer):
    def call(self, x):
        return x * 0.5
"""


def library(name):
    require(find_spec(name), "the tensorflow extra")
    return import_module(name)


@pytest.fixture
def in_process(monkeypatch):
    """Starting TensorFlow takes seconds, so most tests share this process's."""

    def run(tool, function, *arguments):
        return function(*arguments) if tool == "TensorFlow" else call_in_child(tool, function, *arguments)

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(quantiser, "call_in_child", run)


@pytest.fixture
def digits(tmp_path):
    data = library("sklearn.datasets").load_digits()
    np.savez(tmp_path / "digits.npz", x=data.images[:640], y=data.target[:640])
    return open_dataset(tmp_path / "digits.npz", 1 / 16)


def small_network(keras):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = [layers.Conv2D(16, 3), layers.BatchNormalization(), layers.ReLU(), layers.Flatten(), layers.Dense(10)]
    model = keras.Sequential([keras.Input((8, 8, 1)), *body])
    body[1].gamma.assign(np.linspace(0.3, 2, 16).astype(np.float32))
    return model


def real_outputs(model, data):
    graph = read_model(model).graph
    outputs = ReferenceRunner(model, optimised=True).run(data.arrays(graph.inputs))
    return graph.outputs[0].dequantise(outputs[0])[:, 0]


def assert_integer_and_close(result, data, expected=None):
    tensors = read_model(result.model).graph.tensors()
    assert [tensor for tensor in tensors if tensor.dtype.kind == "f" or tensor.shape_signature] == []
    reference = real_outputs(result.reference, data)
    if expected is not None:
        assert np.allclose(reference, expected, atol=0.03)
    assert abs(real_outputs(result.model, data) - reference).mean() < 0.05 * abs(reference).mean()


def kernels(result):
    operators = read_model(result.model).graph.operators
    return [op.inputs[1].values for op in operators if op.kind in ("CONV_2D", "FULLY_CONNECTED")]


def pixels(data):
    return np.load(data.path)["x"][..., None].astype(np.float32) / 16


def test_a_real_keras_file_keeps_its_accuracy_and_prints_nothing(capfd):
    calibration = open_dataset(corpus_file("data/kws_calibration.npz"))
    result = quantise_model(corpus_file("keras/kws_model.h5"), calibration)
    evaluation = open_dataset(corpus_file("data/kws_evaluation.npz"))
    assert np.mean(real_outputs(result.model, evaluation).argmax(1) == evaluation.labels) > 0.9
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "suffix"), [("keras", "keras"), ("keras", "h5"), ("tf_keras", "keras"), ("tf_keras", "h5")]
)
def test_custom_layers_come_from_the_named_module_only(in_process, digits, tmp_path, name, suffix):
    keras, module, path = library(name), tmp_path / "layers.py", tmp_path / f"model.{suffix}"
    module.write_text(LAYER.format(library=name))
    namespace = {"__name__": "not_importable"}
    exec(module.read_text(), namespace)
    model = small_network(keras)
    model.add(namespace["Halve"]())
    model.save(path)
    with pytest.raises(InputError, match=r"uses Halve.*--custom-objects"):
        quantise_model(path, digits)
    assert_integer_and_close(quantise_model(path, digits, custom_objects=str(module)), digits, model(pixels(digits)))


@pytest.mark.parametrize(("name", "suffix"), [("keras", "keras"), ("tf_keras", "h5")])
def test_a_lambda_layer_runs_only_when_allowed(in_process, digits, tmp_path, name, suffix):
    model, path = small_network(library(name)), tmp_path / f"model.{suffix}"
    model.add(library(name).layers.Lambda(lambda x: x * 2, output_shape=(10,)))
    model.save(path)
    with pytest.raises(InputError, match="--allow-code"):
        quantise_model(path, digits)
    assert_integer_and_close(quantise_model(path, digits, allow_code=True), digits, model(pixels(digits)))


@pytest.mark.parametrize("name", ["keras", "tf_keras"])
def test_several_inputs_and_a_recurrent_layer(in_process, digits, tmp_path, name):
    keras, rows = library(name), pixels(digits)[:, :3, :, 0]
    inputs = [keras.Input((3, 8), name="rows"), keras.Input((4,), name="offset")]
    model = keras.Model(inputs, keras.layers.LSTM(4)(inputs[0]) * 4 + inputs[1])
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "two.npz", offset=rows[:, 0, 2:6], rows=rows)
    data = open_dataset(tmp_path / "two.npz")
    assert_integer_and_close(quantise_model(tmp_path / "model.keras", data), data, model([rows, rows[:, 0, 2:6]]))


def test_saved_model(in_process, digits, tmp_path):
    model = small_network(library("keras"))
    model.export(tmp_path / "saved")
    with pytest.raises(InputError, match="--calibration"):
        quantise_model(tmp_path / "saved", None)
    result = quantise_model(tmp_path / "saved", digits, QuantiserOptions("int16x8"))
    assert read_model(result.model).graph.inputs[0].dtype == np.int16
    assert_integer_and_close(result, digits, model(pixels(digits)))


def test_a_saved_model_that_writes_files_is_refused(in_process, digits, tmp_path):
    tf = library("tensorflow")

    @tf.function(input_signature=[tf.TensorSpec([1, 8, 8])])
    def write(x):
        tf.io.write_file(str(tmp_path / "written"), "")
        return x

    tf.saved_model.save(tf.Module(), tmp_path / "saved", signatures=write)
    with pytest.raises(InputError, match="WriteFile"):
        quantise_model(tmp_path / "saved", digits)


def test_pruning_wrappers_keep_their_zeros(in_process, digits, tmp_path):
    sparsity = library("tensorflow_model_optimization").sparsity.keras
    model = sparsity.prune_low_magnitude(
        small_network(library("tf_keras")), sparsity.ConstantSparsity(0.5, 0, frequency=1)
    )
    model.compile("adam", "mse")
    model.fit(pixels(digits)[:64], np.eye(10)[digits.labels[:64]], verbose=0, callbacks=[sparsity.UpdatePruningStep()])
    model.save(tmp_path / "model.h5")
    result = quantise_model(tmp_path / "model.h5", digits)
    assert [np.mean(kernel == 0) >= 0.5 for kernel in kernels(result)] == [True, True]
    assert_integer_and_close(result, digits, model(pixels(digits)))


@pytest.mark.parametrize("stripped", [False, True])
def test_clusters_survive_batch_normalisation_and_per_channel_scales(in_process, digits, tmp_path, stripped):
    clustering = library("tensorflow_model_optimization").clustering.keras
    model = clustering.cluster_weights(small_network(library("tf_keras")), 8)
    (clustering.strip_clustering(model) if stripped else model).save(tmp_path / "model.h5")
    result = quantise_model(tmp_path / "model.h5", digits)
    assert [len(np.unique(kernel)) for kernel in kernels(result)] == [8, 8]
    assert_integer_and_close(result, digits, model(pixels(digits)))


def test_a_quantisation_aware_model_needs_no_calibration(in_process, digits, tmp_path):
    model = library("tensorflow_model_optimization").quantization.keras.quantize_model(
        small_network(library("tf_keras"))
    )
    model.compile("adam", "mse")
    model.fit(pixels(digits), np.eye(10)[digits.labels], verbose=0)
    model.save(tmp_path / "model.h5")
    assert_integer_and_close(quantise_model(tmp_path / "model.h5", None), digits)


def test_training_prunes_clusters_and_learns(in_process, digits, tmp_path):
    small_network(library("tf_keras")).save(tmp_path / "model.h5")
    training = Training(sparsity=0.5, clusters=8, epochs=3, learning_rate=3e-3)
    result = quantise_model(tmp_path / "model.h5", digits, training=training)
    assert [(np.mean(k == 0) >= 0.5, len(np.unique(k)) <= 8) for k in kernels(result)] == [(True, True)] * 2
    before, after = (
        np.mean(real_outputs(m, digits).argmax(1) == digits.labels) for m in (result.reference, result.model)
    )
    assert before < 0.3 < 0.85 < after
