"""`gate_group`: quantise, then compress, compile and gate each branch, then one verdict, then publish."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow.sdk import Asset, TaskGroup, task_group

from npu_gate.airflow import operators
from npu_gate.stores.urls import joined

_RUN = "{{ dag.dag_id }}/{{ run_id | replace(':', '-') | replace('+', '_') }}"


def gate_group(
    model: Any,
    workdir: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    group_id: str = "npu_gate",
    asset: Asset = operators.RELEASE,
    browse_url: str | None = None,
    **operator_arguments: Any,
) -> TaskGroup:
    """Call it within a DAG. Every argument but `group_id` and `asset` may hold templates.

    :param model: a path or URL, a list of them, or the output of a task that returns either.
    :param workdir: a place that every worker reaches. Each run has its own folder in it.
    :param browse_url: where a browser finds `workdir`, for the links to the reports.
    :param operator_arguments: go to every operator: `config`, `image`, `pod`, `aws_conn_id`, `retries`, `queue`...
    """
    shared = {"settings": settings, **operator_arguments}
    with TaskGroup(group_id) as group:

        def folder(name: str, root: str | Path = workdir) -> str:
            return joined(root, _RUN, str(group.group_id), name)

        def shown(name: str) -> dict[str, Any]:
            return {"out": folder(name), "browse_url": browse_url and folder(name, browse_url)}

        quantise = operators.QuantiseOperator(task_id="quantise", source=model, out=folder("quantise"), **shared)

        @task_group(group_id="branch")
        def build(branch: Any) -> None:
            each = shared | {"branch": branch, "map_index_template": "{{ task.branch.folder or task.branch.target }}"}
            (
                operators.CompressOperator(task_id="compress", source=quantise.out, out=folder("compress"), **each)
                >> operators.CompileOperator(
                    task_id="compile", source=folder("compress"), out=folder("compile"), **each
                )
                >> operators.GateOperator(
                    task_id="gate", source=folder("compile"), check=False, **shown("gate"), **each
                )
            )

        built = build.expand(branch=quantise.output)
        verdict = operators.VerdictOperator(
            task_id="verdict", source=folder("gate"), branches=quantise.output, **shown("out"), **shared
        )
        publish = operators.PublishOperator(task_id="publish", source=folder("out"), asset=asset, **shared)
        built >> verdict >> publish
    return group
