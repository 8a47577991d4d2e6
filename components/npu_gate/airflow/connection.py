"""An Airflow connection to AWS, as the environment that every S3 client reads, MLflow's included."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import BaseHook

from npu_core.support.errors import InputError

_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "profile_name": "AWS_PROFILE",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_DEFAULT_REGION",
    "verify": "AWS_CA_BUNDLE",
}
_IDENTITY = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_DEFAULT_PROFILE")
# Each of these would outrank the connection's own value.
_RIVALS = {"AWS_ENDPOINT_URL": "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION": "AWS_REGION"}


@contextmanager
def aws_environment(conn_id: str | None) -> Iterator[None]:
    changes = variables_of(BaseHook.get_connection(conn_id)) if conn_id else {}
    before = {name: os.environ.get(name) for name in changes}
    _set(changes)
    try:
        yield
    finally:
        _set(before)


def variables_of(connection: Any) -> dict[str, str | None]:
    """The variables to set, and with None those to unset. A field that cannot be honoured is refused."""
    fields = connection.extra_dejson | {
        name: value
        for name, value in (("aws_access_key_id", connection.login), ("aws_secret_access_key", connection.password))
        if value
    }
    fields = {name: value for name, value in fields.items() if value not in (None, "", {})}
    if str(fields.get("verify")).lower() == "true":
        del fields["verify"]
    for name, value in fields.items():
        if name == "verify" and str(value).lower() == "false":
            remedy = "Certificates are always checked: set it to the path of your store's CA bundle."
        elif name == "role_arn":
            remedy = "Put the role in a profile of the worker's AWS config, and name that with profile_name."
        elif name not in _VARIABLES:
            remedy = f"Use a connection with only these: {', '.join(_VARIABLES)}."
        else:
            continue
        raise InputError(f"npu-gate cannot honour {name} in the connection {connection.conn_id}. {remedy}")
    values = {_VARIABLES[name]: str(value) for name, value in fields.items()}
    # The worker's own keys and token must not mix with, or outrank, the connection's.
    unset = [*(_IDENTITY if values.keys() & _IDENTITY else ()), *(_RIVALS[name] for name in values.keys() & _RIVALS)]
    return {**dict.fromkeys(unset), **values}


def _set(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
