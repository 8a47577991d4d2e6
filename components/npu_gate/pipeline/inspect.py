"""How a model would fare on a target, without writing anything."""

from dataclasses import dataclass
from pathlib import Path

from npu_gate.pipeline.build import open_context, run_stages
from npu_gate.report.model import Report
from npu_gate.settings import GROUPS, Settings

_CHANGES_WEIGHTS = ("sparsity", "clusters", "layers", "train_epochs")
_QUICK = {"search": "vela", "verify": False}


@dataclass(frozen=True)
class Inspection:
    """The reports that `inspect` shows."""

    report: Report
    """Of the model as it is."""
    compressed: Report | None
    """Of the model with the settings' sparsity and clusters, if they give any."""


def inspect_model(model: str | Path, settings: Settings) -> Inspection:
    """How a model would fare. Unless the settings say otherwise, it tries only Vela's options and does not simulate."""
    values = {name: value for name, value in _QUICK.items() if name not in settings.model_fields_set} | settings.given()
    values = {name: value for name, value in values.items() if name not in GROUPS["release"].model_fields}
    with open_context(Settings.from_mapping({k: v for k, v in values.items() if k not in _CHANGES_WEIGHTS})) as context:
        report = run_stages(model, context, ("compile", "gate")).verdict
    if settings.sparsity is None and settings.clusters is None:
        return Inspection(report, None)
    with open_context(Settings.from_mapping(values)) as context:
        return Inspection(report, run_stages(model, context).verdict)
