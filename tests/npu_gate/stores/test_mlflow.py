"""Against a real MLflow server."""

import pytest

import npu_gate
from npu_gate import InputError, ToolError
from tests.support import releases
from tests.support.command import BIN
from tests.support.pages import examples, run_example
from tests.support.releases import TARGET, judged, latest
from tests.support.servers import QUIET, environment, free_port, is_listening, serving


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", folder / "artifacts"]
    with (
        environment(QUIET | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}),
        serving(command, folder / "log", lambda: is_listening(port), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"),
    ):
        from mlflow import MlflowClient

        yield MlflowClient()


def test_the_server_must_be_named(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI"):
        npu_gate.versions("mlflow://model")


@pytest.mark.integration
def test_publish_list_fetch_and_roll_back(client, tmp_path):
    releases.check_life_cycle("mlflow://cycle", tmp_path)
    assert len(client.search_model_versions(f"name = 'cycle.{TARGET}'")) == 3
    champion = client.get_model_version_by_alias(f"cycle.{TARGET}", "champion")
    assert champion.tags["sram_bytes"] == str(judged(tmp_path / "out", 1).figures.sram_bytes)
    client.set_registered_model_alias(f"cycle.{TARGET}", "champion", "1")
    assert latest("mlflow://cycle", TARGET) == [judged(tmp_path / "out", 0).sha256]


@pytest.mark.integration
def test_eight_publishers_at_once(client, tmp_path):
    releases.check_eight_publishers("mlflow://race", tmp_path)
    assert len(client.search_model_versions(f"name = 'race.{TARGET}'")) == 2


@pytest.mark.integration
def test_a_publisher_killed_at_any_point(client, tmp_path):
    releases.check_killed_publisher("mlflow://killed", tmp_path, stride=170)


@pytest.mark.integration
def test_a_server_that_cannot_be_reached_is_no_first_release(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hidden@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(ToolError) as raised:
        judged(tmp_path / "out", baseline="mlflow://model", allow_first_release=True)
    assert "hidden" not in str(raised.value)


@pytest.mark.integration
def test_the_manual(client, tmp_path):
    judged(tmp_path / "out")
    (text,) = [text for text in examples("publishing.md", "sh") if "mlflow://" in text]
    assert f"models:/keywords.{TARGET}/1" in (done := run_example(text, "sh", tmp_path)).stdout
    assert "%|" not in done.stderr, "a progress bar"


@pytest.mark.integration
def test_a_run_has_its_parameters_and_leads_to_the_training_run(client, tmp_path):
    training = client.create_run("0").info.run_id
    judged(tmp_path / "out", max_sram="1MiB", training_run=training)
    npu_gate.publish(tmp_path / "out", "mlflow://linked")
    run = client.get_run(client.get_model_version_by_alias(f"linked.{TARGET}", "champion").run_id).data
    assert run.params["max_sram"] == "1048576" and run.tags["npu_gate.training_run"] == training
    assert f"(#/experiments/0/runs/{training})" in run.tags["mlflow.note.content"]


@pytest.mark.integration
def test_unity_catalog_is_refused(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    with pytest.raises(InputError, match="Unity Catalog is not supported"):
        npu_gate.versions("mlflow://model")
