"""Under `airflow dags test`, with a real metadata database."""

import json
import subprocess
import sys

import pytest

import npu_gate
from tests.support.board import LIBRARY_CACHE, runtime_source
from tests.support.command import read_report
from tests.support.orchestrators import BUDGET, Airflow, model_file
from tests.support.pages import examples
from tests.support.releases import latest
from tests.support.servers import SECRET, bucket, free_port, minio, s3_settings

pytestmark = pytest.mark.integration

RETRIES = """
import os
from airflow.sdk import DAG
from npu_gate.airflow import *

work, model = os.environ["WORK"], os.environ["MODEL"]
quick = {"target": "ethos-u55-128", "search": "off"}
with DAG("retries", default_args={"retry_delay": 0}):
    compiled = CompileOperator(task_id="compile", source=model, out=f"{work}/built", settings=quick)
    tight = {"max_sram": "{{ 1 + 1 }}KiB"}
    compiled >> GateOperator(task_id="budget", source=f"{work}/built", out=f"{work}/no", settings=tight)
    CompileOperator(task_id="input", source=f"{work}/absent.tflite", out=f"{work}/a", settings=quick)
    CompileOperator(task_id="typo", source=model, out=f"{work}/b", settings=quick | {"max_srma": ""})
    hurried = quick | {"compile_timeout": 1e-6, "cache": False}
    CompileOperator(task_id="tool", source=model, out=f"{work}/c", settings=hurried)
    gate_group(model, work, {"target": "{{ '' }}"}, group_id="no_target")
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    return Airflow(tmp_path_factory.mktemp("airflow"))


def test_a_model_that_fits_is_published_and_updates_the_asset(airflow, tmp_path):
    targets = ["ethos-u55-128", "ethos-u55-256"]
    params = {"model": model_file(fits=True), "target": targets, "max_sram": BUDGET, "config": {"search": "off"}}
    done = airflow.test("npu_gate_example", params | {"workdir": tmp_path, "publish": tmp_path / "registry"})
    assert done.returncode == 0, done.stdout[-3000:]
    published = dict(zip(targets, latest(tmp_path / "registry"), strict=True))
    assert [result["sha256"] for result in airflow.xcom("npu_gate.branch.gate")] == list(published.values())
    ((extra,),) = airflow.query("select extra from asset_event where source_run_id = :run")
    assert json.loads(extra)["versions"] == {target: version[:12] for target, version in published.items()}
    assert airflow.query("select max(length(value)) from xcom")[0][0] < 1000


def test_a_model_that_does_not_fit_fails_once_and_links_to_its_report(airflow, tmp_path):
    params = {"model": model_file(fits=False), "max_sram": BUDGET, "config": {"search": "off"}}
    done = airflow.test("npu_gate_example", params | {"workdir": tmp_path, "publish": tmp_path / "registry"})
    assert done.returncode == 1 and "over the budget" in done.stdout
    tasks = airflow.tasks()
    assert (tasks["npu_gate.verdict"], tasks["npu_gate.publish"]) == (("failed", 1), ("upstream_failed", 0))
    assert not (tmp_path / "registry").exists()
    assert not airflow.query("select id from asset_event where source_run_id = :run")
    (report,) = tmp_path.glob("*/*/npu_gate/out/report.html")
    assert airflow.xcom("npu_gate.verdict", "_link_ReportLink") == [report.as_uri()]


def test_only_a_tool_failure_is_retried(airflow, tmp_path):
    dag = airflow.home / "dags/retries.py"
    dag.write_text(RETRIES)
    done = airflow.test("retries", WORK=str(tmp_path), MODEL=str(model_file(fits=True)))
    dag.unlink()
    assert done.returncode == 1
    tasks = airflow.tasks()
    assert {name: tasks[name] for name in ("compile", "budget", "input", "typo", "no_target.quantise", "tool")} == {
        "compile": ("success", 1),
        **dict.fromkeys(("budget", "input", "typo", "no_target.quantise"), ("failed", 1)),
        "tool": ("failed", 3),
    }


def test_the_manual_s_dag_works_through_s3_and_shows_no_secret(airflow, tmp_path):
    (airflow.home / "dags/manual.py").write_text("\n".join(examples("pipelines.md#airflow", "python")))
    port = free_port()
    store = {"conn_type": "aws", "login": "dummy-key", "password": SECRET}
    store["extra"] = {"endpoint_url": s3_settings(port)["AWS_ENDPOINT_URL"]}
    with minio(tmp_path, port):
        bucket().put_file(model_file(fits=True), "models/candidate.tflite")
        keys = {"AWS_SECRET_ACCESS_KEY": "not-the-connection's", "AIRFLOW_CONN_MODELS": json.dumps(store)}
        done = airflow.test("release_model", **keys)
        assert done.returncode == 0, done.stdout[-3000:]
        assert len(npu_gate.versions("s3://models/releases")) == 2
    assert SECRET not in done.stdout and SECRET.encode() not in (airflow.home / "airflow.db").read_bytes()


def test_the_provider_is_registered_and_parsing_loads_no_stage(airflow):
    script = """
import sys
from airflow.providers_manager import ProvidersManager
assert "npu-gate" in ProvidersManager().providers
assert "npu_gate.airflow.operators.ReportLink" in ProvidersManager().extra_links_class_names
import airflow_dag
heavy = ("tensorflow", "ethosu", "ai_edge_litert", "numba", "npu_gate.stages", "npu_gate.settings", "npu_core.graph")
assert not [name for name in heavy if name in sys.modules]
"""
    subprocess.run([sys.executable, "-c", script], cwd=airflow.home / "dags", env=airflow.environment, check=True)


def test_booting_is_one_of_the_proofs(airflow, tmp_path):
    config = {"search": "off", "runtime_source": runtime_source().root}
    params = {"model": model_file(fits=True), "workdir": tmp_path, "config": config}
    done = airflow.test("npu_gate_example", params, NPU_GATE_CACHE=str(LIBRARY_CACHE.folder))
    assert done.returncode == 0, done.stdout[-3000:]
    (out,) = tmp_path.glob("*/*/npu_gate/out")
    assert read_report(out)["boot"]["passed"]
