"""The examples that train in PyTorch, under the real orchestrators."""

import os
import subprocess
import sys

import pytest

import npu_gate
from tests.support.orchestrators import PATH, Airflow
from tests.support.pytorch import torch_path
from tests.support.servers import ROOT

pytestmark = pytest.mark.integration


@pytest.fixture
def with_torch(tmp_path):
    paths = filter(None, (os.environ.get("PYTHONPATH"), torch_path(tmp_path / "torch")))
    return {"PYTHONPATH": os.pathsep.join(paths)}


def assert_published(registry):
    (version,) = npu_gate.versions(registry)
    assert version.manifest.figures["accuracy"] >= 95 and version.manifest.figures["cpu_operators"] == 0


def test_kubeflow(tmp_path, with_torch):
    options = ["--framework", "pytorch", "--search", "off", "--publish", tmp_path / "registry"]
    command = [sys.executable, ROOT / "pipelines/kubeflow_pipeline.py", *options]
    environment = os.environ | with_torch | {"PATH": PATH}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert list(tmp_path.rglob("digits.pt2"))
    assert_published(tmp_path / "registry")


def test_airflow(tmp_path, with_torch):
    params = {"workdir": tmp_path / "runs", "publish": tmp_path / "registry", "config": {"search": "off"}}
    done = Airflow(tmp_path / "home").test("npu_gate_pytorch_example", params, **with_torch)
    assert done.returncode == 0, done.stdout[-5000:]
    assert_published(tmp_path / "registry")
