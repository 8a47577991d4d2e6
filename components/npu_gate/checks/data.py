"""The proof that the data suits the model. Where the original is at chance, a small drop from it shows nothing."""

from npu_core.support.errors import InputError
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.measurement import Measurement
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report
from npu_gate.workspace.context import Context

_LEAST_HELD_BACK = 32  # on fewer, a sound model is near chance too often by bad luck


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    context = evidence.context
    if evidence.mismatches or not (context.evaluation or context.calibration):
        return None
    _refuse_idle_settings(context)
    measured = Measurement.of(evidence, draft)
    accuracy, role = measured.evaluation, "evaluation"
    # Calibration samples at the wrong scale give every tensor the wrong range, and the model still agrees with itself.
    if not (accuracy and accuracy.figures) and context.calibration and measured.is_changed:
        accuracy, role = measured.held_back, "calibration"
        if accuracy and (accuracy.samples < _LEAST_HELD_BACK or accuracy.blames_labels):
            return None
    if not (accuracy and accuracy.figures) or accuracy.metric == "custom":
        return None
    if accuracy.doubt:
        message = f"The {role} data does not suit the model. {accuracy.doubt}"
        return Finding(message, (report.Violation(budget="data", message=message),))
    usual = accuracy.figures[0]
    return Finding(f"The model as given has {usual.metric.format(usual.original)} {usual.metric.title}, above chance.")


def _refuse_idle_settings(context: Context) -> None:
    sources = [data.source for data in (context.calibration, context.evaluation) if data]
    if context.settings.window and not any(source.has_rows for source in sources):
        raise InputError("--window joins the rows of a CSV file, and none of the data is one.")
    if context.settings.label_columns and all(source.has_images for source in sources):
        raise InputError("--label-columns names columns or arrays, and a folder of images has none.")


PROOFS = (Proof("data", "The model as it was given does better than chance on the labelled data.", _prove),)
