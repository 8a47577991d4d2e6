import json

import pytest

from npu_gate import InputError


@pytest.fixture
def environment_with(monkeypatch, tmp_path):
    """The AWS variables that a task sees with a connection, on a worker that has keys of its own."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from airflow.sdk import Connection

    from npu_gate.airflow.connection import variables_of

    def within(login=None, password=None, **extra):
        worker = {"AWS_ACCESS_KEY_ID": "worker", "AWS_SECRET_ACCESS_KEY": "worker", "AWS_SESSION_TOKEN": "worker"}
        connection = Connection(
            conn_id="models", conn_type="aws", login=login, password=password, extra=json.dumps(extra)
        )
        return {name: value for name, value in (worker | variables_of(connection)).items() if value}

    return within


@pytest.mark.integration
def test_a_profile_and_a_ca_bundle_are_honoured(environment_with):
    assert environment_with(profile_name="releases", verify="ca.pem") == {
        "AWS_PROFILE": "releases",
        "AWS_CA_BUNDLE": "ca.pem",
    }
    assert environment_with("key", "secret", verify=True) == {
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
    }
    assert environment_with(region_name="eu-west-1")["AWS_SESSION_TOKEN"] == "worker"


@pytest.mark.integration
@pytest.mark.parametrize(
    "extra", [{"role_arn": "arn:aws:iam::0:role/r"}, {"verify": False}, {"config_kwargs": {"a": 1}}]
)
def test_what_cannot_be_honoured_is_refused(extra, environment_with):
    with pytest.raises(InputError, match=f"cannot honour {next(iter(extra))}"):
        environment_with("key", "secret", **extra)
