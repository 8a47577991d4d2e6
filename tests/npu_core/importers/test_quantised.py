"""Files that were quantised already keep their ranges and weights."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static

from npu_core.graph import write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.validate import validate
from npu_core.importers import import_model
from npu_core.importers.integer import weight_steps
from npu_core.support.errors import InputError
from tests.support.onnx_models import OnnxBuilder, kinds, run_imported, small_classifier

SAMPLES = np.random.default_rng(1).normal(size=(16, 1, 3, 12, 12)).astype(np.float32)


class Samples(CalibrationDataReader):
    def __init__(self):
        self.left = iter(SAMPLES)

    def get_next(self):
        return next(({"x": sample} for sample in self.left), None)


def float_network(path):
    b = OnnxBuilder()
    x = b.MaxPool(b.Relu(b.conv(b.input([1, 3, 12, 12], "x"), 3, 8)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    gated = b.Mul(x, b.Sigmoid(b.conv(b.GlobalAveragePool(x), 8, 8, kernel=1)))
    x = b.Concat(b.Add(x, b.conv(gated, 8, 8, group=8)), b.LeakyRelu(b.conv(x, 8, 8, group=2)), axis=1)
    x = b.AveragePool(b.HardSwish(b.conv(x, 16, 8)), kernel_shape=[2, 2], strides=[2, 2])
    return b.save(path, b.Gemm(b.Flatten(x), b.weights(40, 72), b.weights(40), transB=1))


def measure_ranges(model):
    tensors = [each for each in model.graph.tensors() if each.dtype.kind == "f" and not each.is_constant]
    places = [model.graph.tensors().index(each) for each in tensors]
    values = ReferenceRunner(write_model(model), keep_intermediates=True).run([np.moveaxis(SAMPLES, 2, -1)], places)
    return {tensor: (float(each.min()), float(each.max())) for tensor, each in zip(tensors, values, strict=True)}


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
    ],
)
def test_what_onnxruntimes_quantiser_writes_needs_no_data(tmp_path, form, activations, weights, per_channel):
    given, path = float_network(tmp_path / "float.onnx"), tmp_path / "int8.onnx"
    quantize_static(given, path, Samples(), form, None, per_channel, activation_type=activations, weight_type=weights)
    imported = import_model(path)
    validate(imported.model)
    assert imported.is_quantised and all(each.dtype.kind == "i" for each in imported.model.graph.tensors())
    assert any("rounded to symmetric" in note for note in imported.notes) == (weights == QuantType.QUInt8)
    session = onnxruntime.InferenceSession(given)
    for sample in SAMPLES[:3]:
        [expected], [result] = session.run(None, {"x": sample}), run_imported(imported, sample)
        assert np.std(result - expected) < 0.08 * np.std(expected)


def rounded(b, x, scale, zero_point):
    return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def quantised_conv(b, x, stored, scales):
    return b.Conv(x, b.DequantizeLinear(stored, scales, axis=0), pads=[1] * 4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_ranges_and_weights_are_the_files_own(tmp_path, dtype):
    b = OnnxBuilder(21)
    stored, scales = b.random.integers(-90, 90, (4, 3, 3, 3), np.int8), np.float32([0.001, 0.002, 0.003, 0.004])
    zero_point, shift = dtype(0 if dtype == np.int16 else 5), 128 * (dtype == np.uint8)
    x = quantised_conv(b, rounded(b, b.input([1, 3, 12, 12]), 0.03, zero_point), stored, scales)
    imported = import_model(b.save(tmp_path / "model", b.Transpose(rounded(b, x, 0.07, zero_point), perm=[0, 2, 3, 1])))
    conv, _ = imported.model.graph.operators
    for tensor, scale in ((conv.inputs[0], 0.03), (conv.output, 0.07)):
        assert (tensor.q.scale, tensor.q.zero_point) == (np.float32(scale), int(zero_point) - shift)
    np.testing.assert_array_equal(conv.inputs[1].values, stored.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(conv.inputs[1].q.scales, scales, 1e-6)


def test_layers_that_the_file_left_in_float_need_calibration(tmp_path):
    b = OnnxBuilder()
    x = rounded(b, b.conv(rounded(b, b.input([1, 3, 12, 12]), 0.03, np.int8(0)), 3, 4), 0.04, np.int8(0))
    path = b.save(tmp_path / "model", b.Flatten(b.conv(b.Relu(b.conv(x, 4, 4, name="left_out")), 4, 1)))
    with pytest.raises(InputError, match=r"no range for left_out\..*--calibration"):
        import_model(path)
    imported = import_model(path, measure_ranges=measure_ranges)
    assert imported.model.graph.operators[0].output.q.scale == np.float32(0.04)
    [expected], [result] = (run_imported(imported, SAMPLES[0], model=m) for m in (imported.reference, imported.model))
    assert np.std(result - expected) < 0.05 * np.std(expected)


def test_an_eight_bit_input_takes_the_files_numbers(tmp_path):
    b = OnnxBuilder()
    x = b.DequantizeLinear(b.input([1, 3, 4, 4], dtype=np.uint8), 1 / 255, np.uint8(0))
    path = b.save(tmp_path / "model", b.QuantizeLinear(b.conv(x, 3, 1), 0.02, np.uint8(128)))
    pixels = b.random.integers(0, 256, (1, 3, 4, 4), np.uint8)
    [stored] = onnxruntime.InferenceSession(path).run(None, {"input_0": pixels})
    np.testing.assert_allclose(run_imported(import_model(path), pixels)[0], (stored - 128.0) * 0.02, atol=0.021)


def test_quantised_weights_alone_make_a_float_model(tmp_path):
    b = OnnxBuilder()
    stored = b.random.integers(-127, 128, (1, 3, 3, 3), np.int8)
    imported = import_model(b.save(tmp_path / "model", quantised_conv(b, b.input([1, 3, 4, 4]), stored, 0.01)))
    assert not imported.is_quantised and kinds(imported.model)["CONV_2D"] == 1


def test_dynamic_quantisation_is_refused_with_the_remedy(tmp_path):
    quantize_dynamic(small_classifier(tmp_path / "float.onnx"), tmp_path / "dynamic.onnx")
    with pytest.raises(InputError, match=r"DynamicQuantizeLinear at .*give the float model"):
        import_model(tmp_path / "dynamic.onnx")


def test_a_filters_grid_is_found_whatever_its_peak():
    random = np.random.default_rng(0)
    stored = np.array([random.integers(-peak, peak + 1, 80) for peak in range(1, 128)])
    stored[-1, 0] = -128
    rows = (stored * random.uniform(1e-4, 1, (len(stored), 1))).astype(np.float32)
    steps, is_exact = weight_steps(rows)
    assert is_exact.all() and np.array_equal(np.round(rows / steps[:, None])[9:], stored[9:])
    assert not weight_steps(random.normal(size=(50, 80)))[1].any()


def test_constant_padding_does_not_widen_a_range(tmp_path):
    b = OnnxBuilder()
    x = b.Conv(rounded(b, b.input([1, 2, 4, 4, 4]), 0.03, np.int8(9)), b.weights(2, 2, 3, 3, 3), pads=[1] * 6)
    model = import_model(b.save(tmp_path / "model", rounded(b, x, 0.02, np.int8(0)))).model
    assert {op.output.q.scale for op in model.graph.operators} == {np.float32(0.03), np.float32(0.02)}


def test_a_conversion_that_loses_the_result_is_refused(tmp_path):
    b = OnnxBuilder()
    x, y = (rounded(b, b.input([1, 64]), 0.01, np.int8(0)) for _ in range(2))
    x = b.Sub(b.Add(b.Mul(x, 200.0), y), b.Mul(x, 200.0))  # exact in float, and nothing but rounding in int8
    with pytest.raises(InputError, match="strays too far"):
        import_model(b.save(tmp_path / "model", rounded(b, x, 0.01, np.int8(0))))
