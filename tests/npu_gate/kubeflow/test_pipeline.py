import json
import subprocess
import sys

import pytest
import yaml
from kfp import components, local

import npu_gate
from npu_gate.kubeflow import gate_pipeline, make_gate_pipeline
from npu_gate.kubeflow.__main__ import write_yaml
from tests.support.board import LIBRARY_CACHE, runtime_source
from tests.support.command import read_report
from tests.support.orchestrators import BUDGET, PATH, kubeflow_steps, model_file
from tests.support.pages import examples, run_example
from tests.support.releases import small_model
from tests.support.servers import ROOT

SHIPPED = ROOT / "pipelines/kubeflow"
pytestmark = pytest.mark.filterwarnings("ignore:You may be attemping")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "root"))
    yield tmp_path / "root"
    local.config.LocalExecutionConfig.instance = None


def test_the_shipped_yaml_is_current(tmp_path):
    write_yaml(tmp_path)
    written, shipped = (
        {file.name: yaml.safe_load(file.read_text()) for file in folder.iterdir()} for folder in (tmp_path, SHIPPED)
    )
    assert written == shipped, "Run `make generated`"


def test_every_step_has_the_chosen_image_installs_nothing_and_is_not_cached():
    spec = make_gate_pipeline("example/gate:1", lambda task: task.set_env_variable("A", "b")).pipeline_spec
    containers = [executor["container"] for executor in spec.deployment_spec["executors"].values()]
    assert len(containers) == 7
    for container in containers:
        assert container["image"] == "example/gate:1" and container["env"][0]["name"] == "A"
        assert "pip install" not in " ".join(container["command"])
    tasks = {name: task for part in (spec.root, *spec.components.values()) for name, task in part.dag.tasks.items()}
    assert not any(task.caching_options.enable_cache for task in tasks.values())
    # Back ends before 2.16 look for a loop by its display name.
    assert all(task.task_info.name == name for name, task in tasks.items() if task.HasField("parameter_iterator"))
    assert "enforce" in tasks["publish"].dependent_tasks


@pytest.mark.integration
def test_the_shipped_pipeline_publishes_a_model_that_fits_every_target(root, tmp_path):
    config = {"target": ["ethos-u55-128", "ethos-u55-256"], "max_sram": BUDGET, "search": "off"}
    pipeline = components.load_component_from_file(str(SHIPPED / "gate_pipeline.yaml"))
    task = pipeline(
        model=str(model_file(fits=True)), config=yaml.safe_dump(config | {"publish": f"{tmp_path}/registry"})
    )
    assert task.output.metadata["passed"] is True
    assert [version.manifest.target for version in npu_gate.versions(tmp_path / "registry")] == config["target"]
    assert "2 of 2 required builds passed" in (kubeflow_steps(root)["verdict"] / "summary").read_text()


@pytest.mark.integration
def test_a_model_that_does_not_fit_fails_the_run_and_leaves_its_report(root, tmp_path):
    config = {"target": "ethos-u55-128", "max_sram": BUDGET, "search": "off", "publish": f"{tmp_path}/registry"}
    with pytest.raises(RuntimeError, match="enforce"):
        gate_pipeline(model=str(model_file(fits=False)), config=yaml.safe_dump(config))
    steps = kubeflow_steps(root)
    assert "publish" not in steps and not (tmp_path / "registry").exists()
    assert "over the budget" in (steps["verdict"] / "report").read_text()
    outputs = json.loads((steps["verdict"] / "executor_output.json").read_text())
    metrics = outputs["artifacts"]["metrics"]["artifacts"][0]["metadata"]
    assert metrics["passed"] == 0 and metrics["sram_bytes"] > 16 * 1024


@pytest.mark.integration
def test_a_config_without_a_target_fails_the_run(root, saved):
    with pytest.raises(RuntimeError, match="FAILURE"):
        gate_pipeline(model=str(saved(small_model())), config="search: off")


@pytest.mark.integration
def test_the_gate_component_alone_fails_when_the_gate_says_no(root):
    from kfp import dsl

    from npu_gate.kubeflow import compile_model, gate, quantise

    @dsl.pipeline
    def by_hand(url: str, config: str):
        compiled = compile_model(model=quantise(url=url).outputs["quantised"], config=config)
        gate(model=compiled.output, config=config)

    with pytest.raises(RuntimeError, match="gate"):
        by_hand(url=str(model_file(fits=False)), config=f"target: ethos-u55-128\nsearch: off\nmax_sram: {BUDGET}")
    assert "compile-model" in kubeflow_steps(root)


@pytest.mark.integration
def test_the_example_trains_and_publishes(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    command = [sys.executable, ROOT / "pipelines/kubeflow_pipeline.py", "--publish", tmp_path / "registry"]
    done = subprocess.run([*command, "--search", "off"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    (version,) = npu_gate.versions(tmp_path / "registry")
    assert version.manifest.figures["accuracy"] >= 95


@pytest.mark.integration
def test_the_manual(tmp_path):
    run_example("\n".join(examples("pipelines.md#kubeflow-pipelines", "python")), "python", tmp_path)
    for text in examples("pipelines.md#kubeflow-pipelines", "sh"):
        run_example(text.replace("pipelines/", f"{ROOT}/pipelines/"), "sh", tmp_path)
    assert {"gate.yaml", "release.yaml", "digits.yaml"} <= {file.name for file in tmp_path.glob("*.yaml")}


@pytest.mark.integration
def test_booting_is_one_of_the_proofs(root, tmp_path, monkeypatch):
    model = model_file(fits=True)
    config = {"target": "ethos-u55-128", "search": "off", "runtime_source": str(runtime_source().root)}
    monkeypatch.setenv("NPU_GATE_CACHE", str(LIBRARY_CACHE.folder))
    task = gate_pipeline(model=str(model), config=yaml.safe_dump(config))
    assert read_report(task.output.path)["boot"]["passed"]
