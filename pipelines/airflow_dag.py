"""Takes a model through npu-gate. Copy this file into your DAGs folder, and trigger it with a model.

With `NPU_GATE_IMAGE` set where DAGs are parsed, each stage runs in a pod.
"""

import os

from airflow.sdk import DAG, Param

from npu_gate.airflow import gate_group


def optional(description, *other_types):
    return Param(None, type=["null", "string", *other_types], description=description)


SETTINGS = {
    "target": Param("ethos-u55-128", type=["string", "array"], description="An NPU or a board, or several."),
    "optional_target": optional("Is judged too, but cannot fail the run.", "array"),
    "max_sram": optional("Bytes, or with a unit: 256KiB.", "integer"),
    "calibration": optional("Real samples, which a float model needs."),
    "evaluation": optional("Other samples, which judge accuracy."),
    "publish": optional("Where to publish on a pass: a folder, s3://bucket/prefix or mlflow://name."),
}

with DAG(
    "npu_gate_example",
    schedule=None,
    doc_md=__doc__,
    tags=["npu-gate"],
    render_template_as_native_obj=True,  # lists stay lists, and a parameter that is not given stays None
    params={
        "model": Param(type=["string", "array"], description="The path or URL of a trained model, or several."),
        "workdir": Param("~/npu-gate", type="string", minLength=1, description="A place that all workers reach."),
        **SETTINGS,
        "config": optional("Any other settings: the path of a YAML file, or a mapping.", "object"),
    },
) as dag:
    gate_group(
        model="{{ params.model }}",
        workdir="{{ params.workdir }}",
        settings={name: f"{{{{ params.{name} }}}}" for name in SETTINGS},
        config="{{ params.config }}",
        browse_url=os.environ.get("NPU_GATE_BROWSE_URL"),
        image=os.environ.get("NPU_GATE_IMAGE"),
    )
