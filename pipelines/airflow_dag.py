"""Takes a model through npu-gate. Copy this file into your DAGs folder.

Trigger `npu_gate_example` with a model. `npu_gate_pytorch_example` first trains one in PyTorch, on a worker that has
torch and scikit-learn.

With `NPU_GATE_IMAGE` set where DAGs are parsed, each stage runs in a pod.
"""

import os
from pathlib import Path

from airflow.sdk import DAG, Param, task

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
CONFIG = optional("Any other settings: the path of a YAML file, or a mapping.", "object")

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
        "config": CONFIG,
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


@task(multiple_outputs=True)
def train(params, run_id):
    """Your own training goes here. It ends with `torch.export.save`, and returns where the model and its data are."""
    from npu_gate.demo_pytorch import train_digits

    trained = train_digits(Path(params["workdir"], "trained", run_id).expanduser())
    return {name: str(path) for name, path in vars(trained).items()}


with DAG(
    "npu_gate_pytorch_example",
    schedule=None,
    doc_md=__doc__,
    tags=["npu-gate"],
    render_template_as_native_obj=True,
    params={
        "workdir": Param("~/npu-gate", type="string", minLength=1, description="A folder that all workers share."),
        **{name: SETTINGS[name] for name in ("target", "publish")},
        "config": CONFIG,
    },
) as pytorch_dag:
    trained = train()
    gate_group(
        model=trained["model"],
        workdir="{{ params.workdir }}",
        settings={
            "calibration": trained["calibration"],
            "evaluation": trained["evaluation"],
            "target": "{{ params.target }}",
            "max_sram": "16KiB",
            "max_cpu_operators": 0,
            "min_accuracy": 95,
            "publish": "{{ params.publish }}",
        },
        config="{{ params.config }}",
        browse_url=os.environ.get("NPU_GATE_BROWSE_URL"),
        image=os.environ.get("NPU_GATE_IMAGE"),
    )
