"""The proof that the data suits the model. Where the original is at chance, a small drop from it shows nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from npu_core.support.errors import InputError
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.measurement import Measurement
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report
from npu_gate.workspace.context import Context

if TYPE_CHECKING:
    from npu_core.tasks import Accuracy


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    context = evidence.context
    if evidence.mismatches or not (context.evaluation or context.calibration):
        return None
    _refuse_idle_settings(context)
    measured, said = Measurement.of(evidence, draft), None
    for role, accuracy in _measurements(measured):
        if accuracy.doubt and _counts(role, accuracy, measured):
            message = f"The {role} data does not suit the model. {accuracy.doubt}"
            return Finding(message, (report.Violation(budget="data", message=message),))
        if accuracy.figures and not accuracy.doubt and accuracy.metric != "custom":
            usual = accuracy.figures[0]
            said = f"The model as given has {usual.metric.format(usual.original)} {usual.metric.title}."
    return Finding(said) if said else None


def _measurements(measured: Measurement) -> Iterator[tuple[str, "Accuracy"]]:
    """Calibration samples at the wrong scale give every tensor the wrong range, and the model still agrees with the
    original on them. Evaluation data with labels would show that."""
    if evaluation := measured.evaluation:
        yield "evaluation", evaluation
    if not (evaluation and evaluation.figures) and measured.context.calibration and measured.is_changed:
        yield from [("calibration", measured.held_back)] if measured.held_back else []


def _counts(role: str, accuracy: "Accuracy", measured: Measurement) -> bool:
    """Calibration data need not show every class, nor number them as the model does."""
    from npu_core.tasks.fidelity import ENOUGH_SAMPLES

    if accuracy.against_labels:
        return role == "evaluation" or (accuracy.samples >= ENOUGH_SAMPLES and not accuracy.blames_labels)
    has_budget = role == "evaluation" and measured.context.settings.max_accuracy_drop is not None
    finds_nothing = accuracy.metric == "signal"  # a detector whose outputs could only be compared as numbers
    return (has_budget or finds_nothing) and measured.is_changed


def _refuse_idle_settings(context: Context) -> None:
    sources = [data.source for data in (context.calibration, context.evaluation) if data]
    if context.settings.window and not any(source.has_rows for source in sources):
        raise InputError("--window joins the rows of a CSV file, and none of the data is one.")
    if context.settings.label_columns and all(source.has_images for source in sources):
        raise InputError("--label-columns names columns or arrays, and a folder of images has none.")


PROOFS = (Proof("data", "The model as it was given does better than chance on the data.", _prove),)
