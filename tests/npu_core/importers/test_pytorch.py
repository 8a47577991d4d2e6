"""What PyTorch's three exporters really write, against what PyTorch computes."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import npu_gate
from npu_core.importers import import_model
from npu_core.support.errors import InputError
from tests.support.onnx_models import kinds, run_imported
from tests.support.pytorch import torch_python

pytestmark = pytest.mark.integration

CNNS = ["residual", "shuffled", "convolutions", "anchored"]
OTHERS = ["anchor_free", "u_net", "resized", "pooled", "activated", "audio", "video", "in_place", "recurrent"]
MODELS = [*CNNS, *OTHERS, "vision_transformer", "causal", "channels_last", "trained_int8"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    subprocess.run([torch_python(), Path(__file__).with_name("torch_models.py"), folder], check=True)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_every_export_computes_what_pytorch_does(exported, name):
    x, *expected = np.load(exported / f"{name}.npz").values()
    files = [file for file in exported.glob(f"{name}.*") if file.suffix in (".onnx", ".pt2")]
    assert len(files) >= 2
    for file in files:
        imported = import_model(file)
        for result, wanted in zip(run_imported(imported, x), expected, strict=True):
            step = imported.model.graph.outputs[0].q.scale if imported.is_quantised else 0
            assert result.shape == wanted.shape
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-5 + 1.1 * step, err_msg=file.name)


@pytest.mark.parametrize("name", CNNS)
def test_a_cnn_keeps_no_transposes(exported, name):
    assert not any(kinds(import_model(exported / f"{name}.{form}").model)["TRANSPOSE"] for form in ("pt2", "13.onnx"))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_runs_wholly_on_the_smallest_npu(exported, tmp_path, name):
    x = next(iter(np.load(exported / f"{name}.npz").values()))
    np.savez(tmp_path / "samples.npz", x=np.random.default_rng(0).normal(size=(24, *x.shape[1:])).astype(np.float32))
    data = {} if name == "trained_int8" else {"calibration": tmp_path / "samples.npz", "skip_repairs": "all"}
    settings = npu_gate.Settings.of(target="ethos-u55-128", search="off", **data)
    report = npu_gate.run(exported / f"{name}.pt2", tmp_path / "out", settings, check=False).report
    assert report.figures.cpu_operators == 0


@pytest.mark.parametrize(
    ("file", "layer"), [("pt2", "body.0.0"), ("onnx", "body.0.0"), ("13.onnx", "/body/body.0/body.0.0/Conv")]
)
def test_layers_keep_the_users_names(exported, file, layer):
    assert layer in {operator.layer for operator in import_model(exported / f"residual.{file}").model.graph.operators}


def test_free_axes_are_fixed_within_what_was_exported(exported):
    assert import_model(exported / "free", ["1x2x20"]).model.graph.outputs[0].shape == (1, 72)
    for shapes, message in (([], "--input-shape x=1x2xSIZE"), (["1x2x60"], "exported for 5 to 50")):
        with pytest.raises(InputError, match=message):
            import_model(exported / "free", shapes)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("training", r"model\.eval\(\)"),
        ("unsupported", r"cumprod at inner\.cumprod.*\n  sort at .*\n  sin at sin"),
        *((name, r"torch\.export\.save") for name in ("state_dict", "pickled", "torchscript")),
    ],
)
def test_what_cannot_be_imported_says_why(exported, file, message):
    with pytest.raises(InputError, match=message):
        import_model(exported / file)
