"""The product as users get it: installed outside the checkout, with no extra."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from npu_gate.demo import train_digits
from tests.support.command import BIN, read_report

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.integration


def uv(*words):
    subprocess.run([BIN / "uv", "--quiet", *map(str, words)], check=True, env=os.environ | {"UV_SYSTEM_CERTS": "1"})


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    packages = {name.partition("/")[0] for name in zipfile.ZipFile(built).namelist() if ".dist-info" not in name}
    assert packages == {"npu_core", "npu_gate"}
    return built


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "requirements/base.txt", source(tmp_path))

    def run(model, *words):
        data = ["--calibration", trained.calibration, "--evaluation", trained.evaluation]
        command = [tmp_path / "env/bin/npu-gate", "run", model, "--target", "corstone-300", *data, *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    trained = train_digits(tmp_path / "trained")
    done = run(trained.model, "--sparsity", "0.2", "--max-accuracy-drop", "3", "--publish", "registry")
    assert done.returncode == 0, done.stderr
    assert read_report(tmp_path / "out")["figures"]["accuracy"] > 95
    assert list((tmp_path / "registry").rglob("model_vela.tflite"))
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("metadata.json", "{}")
    done = run(tmp_path / "model.keras")
    assert (done.returncode, 'pip install ".[tensorflow]"' in done.stderr) == (2, True)
