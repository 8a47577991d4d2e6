import os
import subprocess

import pytest
import yaml

from tests.support.orchestrators import PATH
from tests.support.pages import examples, run_example
from tests.support.releases import latest, small_model
from tests.support.servers import ROOT, tool

pytestmark = pytest.mark.integration
WORKFLOW = ROOT / "pipelines/github-workflow.yml"


def test_the_workflow_is_valid():
    subprocess.run([tool("actionlint"), WORKFLOW], check=True)


def test_the_workflow_s_commands_release_a_model_and_stop_a_regression(saved, tmp_path):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    scripts = {step.get("name"): step.get("run") for step in workflow["jobs"]["gate"]["steps"]}
    saved((ROOT / "pipelines/npu-gate.yaml").read_bytes() + b"search: off\n", "npu-gate.yaml")
    saved(small_model(), "model.tflite")
    values = {"PATH": PATH, "REGISTRY": "registry", "GITHUB_STEP_SUMMARY": "page.md", "MODEL": workflow["env"]["MODEL"]}

    def job(first_release):
        environment = os.environ | values | {"FIRST_RELEASE": f"--{'' if first_release else 'no-'}allow-first-release"}
        return [
            subprocess.run(
                ["bash", "-ec", scripts[name]], cwd=tmp_path, env=environment, capture_output=True
            ).returncode
            for name in ("Gate", "Summarise", "Publish")
        ]

    assert job(first_release=True) == [0, 0, 0]
    released = latest(tmp_path / "registry")
    saved(small_model(channels=64), "model.tflite")
    assert job(first_release=False) == [3, 0, 3]
    assert "what the baseline allows" in (tmp_path / "page.md").read_text()
    assert len(released) == 3 and latest(tmp_path / "registry") == released


def test_the_manual(saved, tmp_path):
    saved(small_model(0), "model.tflite")
    saved(small_model(1), "retrained.tflite")
    for text in examples("gate.md#the-verdict", "sh"):
        run_example(text.replace("npu-gate run", "npu-gate run --search off"), "sh", tmp_path)
    assert (tmp_path / "out/summary.json").is_file()
