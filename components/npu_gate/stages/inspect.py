"""How a model would fare on a target, without writing anything."""

from dataclasses import dataclass
from pathlib import Path

from npu_gate.report.model import Report
from npu_gate.settings import Settings
from npu_gate.stages.compile import compile_model
from npu_gate.stages.compress import compress
from npu_gate.stages.context import Context, opened
from npu_gate.stages.gate import gate
from npu_gate.stages.quantise import quantise
from npu_gate.stages.work import Work

_CHANGES_WEIGHTS = ("sparsity", "clusters", "layers", "train_epochs")
_QUICK = {"search": "vela", "verify": False}


@dataclass(frozen=True)
class Inspection:
    report: Report
    """Of the model as it is."""
    compressed: Report | None
    """Of the model with the settings' sparsity and clusters, if they give any."""


def inspect_model(model: str | Path, settings: Settings) -> Inspection:
    """Unless the settings say otherwise, it tries only Vela's own options and does not simulate."""
    values = {name: value for name, value in _QUICK.items() if name not in settings.model_fields_set} | settings.given()
    values |= {"baseline": None, "publish": None}
    with opened(Settings.from_mapping({k: v for k, v in values.items() if k not in _CHANGES_WEIGHTS})) as context:
        report = _judged(quantise(model, context), context)
    if settings.sparsity is None and settings.clusters is None:
        return Inspection(report, None)
    with opened(Settings.from_mapping(values)) as context:
        return Inspection(report, _judged(compress(model, context), context))


def _judged(work: Work, context: Context) -> Report:
    return gate(work if work.compiled else compile_model(work, context), context, check=False)
