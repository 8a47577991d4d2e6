import json
import subprocess
import sys
import zipfile
from importlib.util import find_spec

import numpy as np
import pytest
from flatbuffers import flexbuffers

from npu_core.data import open_dataset
from npu_core.graph import Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from npu_core.quantise import QuantiserOptions, Training, quantise_model
from npu_core.support.errors import InputError
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_names, require
from tests.support.float_models import FloatBuilder, noise_ratio, real_outputs, samples_for

RANDOM = np.random.default_rng(0)
SAMPLES = RANDOM.normal(size=(120, 1, 32)).astype(np.float32)
WEIGHTS = RANDOM.normal(size=(16, 32)).astype(np.float32)


def activation(name, size):
    return Tensor(name, (1, size), np.dtype(np.float32), shape_signature=(-1, size))


def dense_model(path, weights=WEIGHTS, then=None):
    x, y, z = activation("features", 32), activation("dense", 16), activation("last", 16)
    kernel, operators = Tensor.constant("kernel", weights), []
    if weights.dtype == np.float16:
        operators.append(Operator("DEQUANTIZE", [kernel], [Tensor("wide", weights.shape, np.dtype(np.float32))]))
        kernel = operators[0].output
    bias = Tensor.constant("bias", np.linspace(-1, 1, 16), np.float32)
    operators.append(Operator("FULLY_CONNECTED", [x, kernel, bias], [y], make_options("FullyConnected")))
    operators += [Operator(then, [y], [z])] if then else []
    path.write_bytes(write_model(Model([Graph([x], [operators[-1].output], operators)])))
    return path


def relative_error(result, data):
    graph = read_model(result.model).graph
    (expected,) = ReferenceRunner(result.reference).run([SAMPLES])
    (stored,) = ReferenceRunner(result.model).run(data.arrays(graph.inputs))
    return abs(graph.outputs[0].dequantise(stored) - expected).mean() / abs(expected).mean()


@pytest.fixture
def data(tmp_path):
    np.save(tmp_path / "x.npy", SAMPLES)
    return open_dataset(tmp_path / "x.npy")


@pytest.mark.parametrize(
    ("precision", "stored", "dtype", "error"),
    [("int8", "f4", np.int8, 0.03), ("int8", "f2", np.int8, 0.03), ("int16x8", "f4", np.int16, 0.008)],
)
def test_a_float_model_becomes_integer_with_batch_1(tmp_path, data, precision, stored, dtype, error):
    result = quantise_model(
        dense_model(tmp_path / "m.tflite", WEIGHTS.astype(stored)), data, QuantiserOptions(precision)
    )
    graph = read_model(result.model).graph
    assert [op.kind for op in graph.operators] == ["FULLY_CONNECTED"]
    assert [(t.dtype, t.shape_signature) for t in graph.inputs + graph.outputs] == [(dtype, None)] * 2
    assert relative_error(result, data) < error


def test_clusters_survive_and_the_bytes_repeat(tmp_path, data):
    path = dense_model(tmp_path / "m.tflite", WEIGHTS.round())
    result = quantise_model(path, data)
    kernel = read_model(result.model).graph.operators[0].inputs[1].values
    assert len(np.unique(kernel)) == len(np.unique(WEIGHTS.round()))
    assert relative_error(result, data) < 0.03
    assert quantise_model(path, data).model == result.model


def test_a_square_is_quantised_as_a_product(tmp_path, data):
    result = quantise_model(dense_model(tmp_path / "m.tflite", then="SQUARE"), data, QuantiserOptions("int16x8"))
    assert [op.kind for op in read_model(result.model).graph.operators] == ["FULLY_CONNECTED", "MUL"]
    assert relative_error(result, data) < 0.02


def test_rounding_the_weights_does_not_shift_the_outputs(tmp_path):
    np.save(tmp_path / "x.npy", SAMPLES + 10)
    data = open_dataset(tmp_path / "x.npy")
    result = quantise_model(dense_model(tmp_path / "m.tflite"), data, QuantiserOptions("int16x8"))
    graph = read_model(result.model).graph
    (expected,) = ReferenceRunner(result.reference).run([SAMPLES + 10])
    (stored,) = ReferenceRunner(result.model).run(data.arrays(graph.inputs))
    uncorrected = 10 * (graph.operators[0].inputs[1].dequantise() - WEIGHTS).sum(axis=1)
    assert abs((graph.outputs[0].dequantise(stored) - expected).mean(axis=0)).max() < abs(uncorrected).max() / 20


def test_what_stays_in_float_is_named(tmp_path, data):
    result = quantise_model(dense_model(tmp_path / "m.tflite", then="SIN"), data)
    assert "1 SIN, starting at last" in result.notes[-1]
    (tmp_path / "partly.tflite").write_bytes(result.model)
    assert quantise_model(tmp_path / "partly.tflite", None).notes == result.notes[-1:]


def test_tflite_models_need_no_tensorflow(tmp_path, data):
    builder = GraphBuilder()
    (tmp_path / "int8.tflite").write_bytes(builder.build(builder.dense(builder.input((1, 32)), 4)))
    dense_model(tmp_path / "float.tflite")
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('imported')")
    script = (
        "from npu_core.data import open_dataset; from npu_core.quantise import quantise_model;"
        "print([quantise_model(f'{name}.tflite', open_dataset('x.npy')).converted for name in ('int8', 'float')])"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={"PYTHONPATH": "."}, capture_output=True)
    assert (run.stdout, run.stderr) == (b"[False, True]\n", b"")


@pytest.mark.parametrize("name", corpus_names())
def test_real_quantised_models_pass_through(name):
    path = corpus_file(f"models/{name}.tflite")
    assert quantise_model(path, None).model == path.read_bytes()


def test_a_dynamic_range_model_is_refused(data):
    with pytest.raises(InputError, match=r"dynamic-range.*original float model"):
        quantise_model(corpus_file("float/mlperf_kws_float32.tflite"), data)


def test_refusals_say_what_to_supply(tmp_path, data):
    path = dense_model(tmp_path / "m.tflite")
    np.save(tmp_path / "zeros.npy", SAMPLES * 0)
    np.save(tmp_path / "short.npy", SAMPLES[..., 1:])
    for arguments, options, message in [
        ((path, None), {}, "--calibration"),
        ((path, open_dataset(tmp_path / "zeros.npy")), {}, "real samples"),
        ((path, open_dataset(tmp_path / "short.npy")), {}, "shape"),
        ((path, data), {"training": Training()}, "needs a Keras file"),
        ((dense_model(tmp_path / "nan.tflite", WEIGHTS * np.nan), data), {}, "NaN"),
        ((data.path, data), {}, "not a model"),
        ((tmp_path, data), {}, "saved_model.pb"),
        ((tmp_path / "absent", data), {}, "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            quantise_model(*arguments, **options)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"class_name": "Lambda", "config": {"name": "scale"}}, "Lambda layer scale"),
        ({"class_name": "Dense", "config": {"activation": {"class_name": "__lambda__"}}}, "lambda layer"),
        ({"class_name": "TFOpLambda", "config": {"function": "io.write_file"}}, "tf.io.write_file"),
        ({"class_name": "TensorFlowOpLayer", "config": {"node_def": {"op": "EagerPyFunc"}}}, "EagerPyFunc"),
    ],
)
def test_code_in_a_keras_file_is_refused_before_keras_sees_it(tmp_path, data, layer, message):
    require(find_spec("tensorflow"), "the tensorflow extra")
    import h5py

    config = json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["model_config"] = config
    with pytest.raises(InputError, match=f"{message}.*--allow-code"):
        quantise_model(tmp_path / "m.h5", data)


def test_a_damaged_keras_file_is_refused(tmp_path, data):
    require(find_spec("tensorflow"), "the tensorflow extra")
    (tmp_path / "cut.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(40))
    with zipfile.ZipFile(tmp_path / "empty.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    for name in ("cut.h5", "empty.keras"):
        with pytest.raises(InputError, match="cannot be read as a Keras model"):
            quantise_model(tmp_path / name, data)


def quantised_on_normal_samples(tmp_path, data):
    (tmp_path / "m.tflite").write_bytes(data)
    samples = samples_for(data, tmp_path, 60)
    return quantise_model(tmp_path / "m.tflite", samples), samples


def test_an_arg_max_is_judged_by_the_scores_that_it_reads(tmp_path):
    b = FloatBuilder((1, 16))
    index = Tensor("class", (1,), np.dtype(np.int32))
    b.add("ARG_MAX", [b.linear(b.x, 10), b.constant(1)], index, make_options("ArgMax", outputType=2))
    result, samples = quantised_on_normal_samples(tmp_path, b.build(index))
    assert (result.outcome.plain_noise_ratio < 0.01, result.outcome.wide_layers) == (True, ())
    assert np.mean(real_outputs(result.model, samples)[0] == real_outputs(result.reference, samples)[0]) > 0.9


def test_an_output_may_be_read_again_be_given_twice_or_be_the_input(tmp_path):
    b = FloatBuilder((1, 16))
    hidden = b.linear(b.x, 16, "RELU")
    result, samples = quantised_on_normal_samples(tmp_path, b.build(hidden, b.linear(hidden, 4), hidden, b.x))
    pairs = zip(*(real_outputs(model, samples) for model in (result.model, result.reference)), strict=True)
    assert [noise_ratio(*pair) < 0.01 for pair in pairs] == [True] * 4


def test_an_embedding_keeps_its_integer_input(tmp_path):
    b = FloatBuilder((1, 6))
    b.x.dtype = np.dtype(np.int32)
    rows = b.add("GATHER", [table := b.normal(50, 8), b.x], b.tensor(table, (1, 6, 8)), make_options("Gather"))
    (tmp_path / "m.tflite").write_bytes(b.build(b.linear(rows, 4)))
    np.save(tmp_path / "tokens.npy", b.random.integers(50, size=(60, 6), dtype=np.int32))
    result = quantise_model(tmp_path / "m.tflite", samples := open_dataset(tmp_path / "tokens.npy"))
    graph = read_model(result.model).graph
    assert [tensor.dtype for tensor in (graph.inputs[0], graph.operators[0].inputs[0])] == [np.int32, np.int8]
    assert noise_ratio(*(real_outputs(model, samples)[0] for model in (result.model, result.reference))) < 0.01


def test_detection_postprocessing_stays_in_float_behind_integer_layers(tmp_path):
    b = FloatBuilder((1, 4, 4, 8))
    boxes = b.reshape(b.convolution(b.x, 4), (1, 16, 4))
    scores = b.unary("LOGISTIC", b.reshape(b.convolution(b.x, 3), (1, 16, 3)))
    anchors = b.real(np.column_stack([b.random.random((16, 2)), np.full((16, 2), 0.3)]))
    outputs = [b.tensor(b.x, shape) for shape in ((1, 5, 4), (1, 5), (1, 5), (1,))]
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2, "nms_score_threshold": 0.3}
    options |= {"nms_iou_threshold": 0.5, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    custom = {"custom_code": "TFLite_Detection_PostProcess", "custom_options": bytes(flexbuffers.Dumps(options))}
    b.operators.append(Operator("CUSTOM", [boxes, scores, anchors], outputs, **custom))
    result, _ = quantised_on_normal_samples(tmp_path, b.build(*outputs))
    graph = read_model(result.model).graph
    assert [tensor.dtype for tensor in (graph.inputs[0], *graph.operators[-1].inputs)] == [np.int8, *[np.float32] * 3]
    assert result.outcome.plain_noise_ratio < 0.01
    assert not [note for note in result.notes if "Replace these" in note]


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1)])
def test_a_step_of_an_image_input_is_one_level_of_a_pixel(tmp_path, low, high):
    b = FloatBuilder((1, 2, 2, 3))
    (tmp_path / "m.tflite").write_bytes(b.build(b.convolution(b.x, 8)))
    np.save(tmp_path / "x.npy", low + (high - low) / 255 * b.random.integers(256, size=(200, 2, 2, 3)))
    result = quantise_model(tmp_path / "m.tflite", open_dataset(tmp_path / "x.npy"))
    assert read_model(result.model).graph.inputs[0].q.scale == pytest.approx((high - low) / 255)
