"""Files as people have them: without a suffix, with external data, with free axes, damaged, or not a model at all."""

import pickle
import shutil

import numpy as np
import onnx
import pytest

from npu_core.graph import write_model
from npu_core.importers import import_format, import_model, model_files
from npu_core.support import limits
from npu_core.support.errors import InputError, NpuGateError
from npu_gate.settings.groups.model import ModelSettings
from tests.support.builder import GraphBuilder
from tests.support.onnx_models import OnnxBuilder, run_imported, small_classifier
from tests.support.pt2_files import WEIGHTS, pt2_entries, tensor_meta, zipped


def test_formats_are_told_by_content(tmp_path, saved):
    b = GraphBuilder()
    assert import_format(small_classifier(tmp_path / "model.tflite")) == "onnx"
    assert import_format(zipped(tmp_path / "artifact", pt2_entries())) == "pt2"
    others = saved(b.build(b.dense(b.input((1, 4)), 2)), "model.onnx"), saved({"x": WEIGHTS}), saved(b"", "empty")
    assert [import_format(each) for each in (*others, tmp_path, tmp_path / "missing")] == [None] * 5


def test_weights_may_be_a_strided_view_of_their_storage(tmp_path):
    imported = import_model(zipped(tmp_path / "model", pt2_entries(tensor_meta(2, 3, strides=[1, 2]))))
    np.testing.assert_allclose(run_imported(imported, np.float32([[1, 10, 100]]))[0], [[420, 531]])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_never_loaded_and_get_the_lines_that_export_them(tmp_path, saved):
    trap = pickle.dumps(Trap(tmp_path / "sprung"), 2)
    files = (
        saved(trap, "legacy"),
        saved((2).to_bytes(8, "little") + b'{"weight": 0}', "safetensors"),
        zipped(tmp_path / "state_dict", {"data.pkl": trap}),
        zipped(tmp_path / "torchscript", {"data.pkl": trap, "constants.pkl": trap}),
        zipped(tmp_path / "old", {"serialized_exported_program.json": "{}", "serialized_state_dict.pt": trap}),
        zipped(tmp_path / "subclass", pt2_entries(use_pickle=True) | {"data/weights/weight_0": trap}),
    )
    for file in files:
        with pytest.raises(InputError, match=r"torch\.export\.export\(.*\n.*torch\.export\.save\("):
            import_model(file)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (pt2_entries(tensor_meta(2, 3, strides=[300, 1])), "damaged"),
        (pt2_entries(tensor_meta(2**20, 2**20, strides=[0, 0])), "limit"),
        (pt2_entries() | {"data/weights/weight_0": bytes(2**21)}, "limit"),
        (pt2_entries() | {"models/model.json": "[" * 100_000}, "damaged"),
        (pt2_entries() | {"models/other.json": "{}"}, "2 exported programs"),
        (pt2_entries() | {"models/model.json": '{"schema_version": {"major": 9}}'}, "version 9"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, entries, message):
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", 2**20)
    with pytest.raises(InputError, match=message):
        import_model(zipped(tmp_path / "model", entries))


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_damage_gives_a_message_and_never_a_crash(tmp_path, name):
    path, random = tmp_path / name, np.random.default_rng(0)
    whole = (small_classifier(path, 2) if name.endswith("onnx") else zipped(path, pt2_entries())).read_bytes()
    for length in range(8, len(whole) - 8, len(whole) // 12):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged or truncated"):
            import_model(path)
    refused = 0
    for place in (*range(min(len(whole), 400)), *range(len(whole) - 100, len(whole))):
        path.write_bytes(whole[:place] + bytes([random.integers(256)]) + whole[place + 1 :])
        try:
            import_model(path)
        except NpuGateError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    "absurd",
    [
        lambda b, x: b.Add(x, b.ConstantOfShape([2**20, 2**20, 1, 1])),
        lambda b, x: b.Expand(x, [2**30, 3, 4, 4]),
        lambda b, x: b.Tile(x, [1, 1, 2**20, 2**20]),
        lambda b, x: b.Pad(x, [0, 0, 0, 0, 0, 0, 2**30, 2**30]),
        lambda b, x: b.Resize(x, "", "", [1, 3, 2**20, 2**20]),
        lambda b, x: b.Gather(x, b.Range(0, 2**40, 1)),
        lambda b, x: b.ConvTranspose(x, b.weights(3, 1, 2, 2), strides=[2**20, 2**20]),
        lambda b, x: b.AveragePool(x, kernel_shape=[2**20] * 2, pads=[2**20 - 1] * 4),
        lambda b, x: b.Add(x, b.input([2**20, 2**20, 1, 1])),
    ],
)
def test_an_absurd_shape_is_refused_before_it_is_allocated(tmp_path, absurd):
    b = OnnxBuilder()
    with pytest.raises(InputError, match="the limits are"):
        import_model(b.save(tmp_path / "model", absurd(b, b.input([1, 3, 4, 4]))))


@pytest.fixture
def with_data(tmp_path):
    (folder := tmp_path / "export").mkdir()
    return small_classifier(folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)


def test_external_data_gives_the_same_model(tmp_path, with_data):
    whole = small_classifier(tmp_path / "whole.onnx")
    assert model_files(with_data) == [with_data, with_data.parent / "weights"] and model_files(whole) == [whole]
    assert write_model(import_model(with_data).model) == write_model(import_model(whole).model)


def test_a_download_caches_links_are_followed(tmp_path, with_data):
    (snapshot := tmp_path / "snapshot").mkdir()
    for file in with_data.parent.iterdir():
        (snapshot / file.name).symlink_to(file)
    assert import_model(snapshot / "model.onnx").source_format == "onnx"


@pytest.mark.parametrize("location", ["../weights", "{outside}", "link"])
def test_external_data_is_read_only_from_beside_the_model(tmp_path, with_data, location):
    outside = shutil.move(with_data.parent / "weights", tmp_path / "weights")
    (with_data.parent / "link").symlink_to(outside)
    model = onnx.load(with_data, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(outside=outside)
    with_data.write_bytes(model.SerializeToString())
    for read in (import_model, model_files):
        with pytest.raises(InputError, match="outside its folder"):
            read(with_data)


def test_missing_or_short_external_data_is_named(with_data):
    data = with_data.parent / "weights"
    data.write_bytes(data.read_bytes()[:-4])
    with pytest.raises(InputError, match="weights is truncated"):
        import_model(with_data)
    data.unlink()
    with pytest.raises(InputError, match="'weights', which is not beside it"):
        import_model(with_data)


def test_nodes_may_be_out_of_order(tmp_path):
    model = onnx.load(small_classifier(tmp_path / "model.onnx"))
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "edited.onnx")
    assert import_model(tmp_path / "edited.onnx").model.graph.outputs[0].shape == (1, 3)


def test_an_opset_that_onnxruntime_lacks_is_still_checked(tmp_path):
    b = OnnxBuilder(onnx.defs.onnx_opset_version())
    notes = import_model(b.save(tmp_path / "model", b.conv(b.input([1, 3, 4, 4]), 3, 2))).notes
    assert any(note.startswith("The import matches") for note in notes)


def test_half_precision_is_widened(tmp_path):
    b = OnnxBuilder()
    x = b.MatMul(b.input([1, 16], dtype=np.float16), b.weights(16, 4).astype(np.float16))
    assert import_model(b.save(tmp_path / "model", b.Sigmoid(x))).model.graph.inputs[0].dtype == np.float32


@pytest.fixture
def free(tmp_path):
    b = OnnxBuilder()
    return b.save(tmp_path / "model", b.Add(b.input(["time", "batch", 4], "audio"), b.input(["time", 1, 1], "gain")))


@pytest.mark.parametrize("given", ["time=7", "audio=7,1,4", "gain = (7, 1, 1)", {"audio": [7, 1, 4]}, ["time=7"] * 2])
def test_a_setting_fixes_free_axes(free, given):
    graph = import_model(free, ModelSettings(input_shape=given).input_shape).model.graph
    assert [each.shape for each in graph.inputs] == [(7, 1, 4), (7, 1, 1)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "--input-shape audio=SIZEx1x4"),
        (["7x1x4"], "Name one"),
        (["tiem=7"], "time"),
        (["audio=7x1x5"], "Only free axes can be set"),
        (["audio=7x1x4", "gain=8x1x1"], "axes of one name have one size"),
        (["time=7", "time=8"], "two shapes"),
    ],
)
def test_a_shape_that_is_missing_or_does_not_fit_is_explained(free, given, message):
    with pytest.raises(InputError, match=message):
        import_model(free, given)
