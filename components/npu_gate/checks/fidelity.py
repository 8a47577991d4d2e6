"""The proof that our own quantising and compression did not ruin the model, whether or not there is a budget."""

from typing import TYPE_CHECKING

from npu_core.support.errors import InputError
from npu_core.support.metrics import PERCENT
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.measurement import Measurement
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report
from npu_gate.report.model.accuracy import Fidelity
from npu_gate.settings import Settings

if TYPE_CHECKING:
    from npu_core.tasks import Accuracy

_ENOUGH_SAMPLES, _LEAST_SAMPLES = 32, 4
#: Shares of the original's edge over chance. Labels clear a model that surely loses less than the first, and condemn
#: one that surely loses more than the second.
_SOUND_LOSS, _RUINOUS_LOSS = 0.05, 0.15
_STANDARD_ERRORS = 1.28  # one-sided, 90%


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    measured, settings = Measurement.of(evidence, draft), evidence.context.settings
    if evidence.mismatches or not measured.is_changed:
        return None
    evaluation = accuracy = measured.evaluation
    if measured.is_judged_on_calibration and (held_back := measured.held_back):
        accuracy = held_back  # a repair may have learnt the others
    elif accuracy is None or accuracy.samples < _ENOUGH_SAMPLES:
        accuracy = max(filter(None, (evaluation, measured.held_back)), key=lambda found: found.samples, default=None)
    if accuracy is None or accuracy.samples < _LEAST_SAMPLES:
        raise InputError(_no_samples(evidence))
    found = accuracy.fidelity
    record = Fidelity(
        value=found.value,
        floor=found.floor,
        part=found.part,
        samples=accuracy.samples,
        measured_on="evaluation data" if accuracy is evaluation else "held-back calibration samples",
    )
    said, records = record.sentence(), {"fidelity": record}
    if evaluation and budget_decides(evaluation, settings):
        return Finding(f"{said} The accuracy budget decides how much may be lost.", records=records)
    least, most = _loss_by_labels(accuracy)
    if least > _RUINOUS_LOSS:
        before, after = map(accuracy.format, (accuracy.original, accuracy.value))
        said = f"Its {accuracy.measure.title} fell from {before} to {after}."
    elif not found.is_ruined:
        return Finding(said, records=records)
    elif most <= _SOUND_LOSS:
        return Finding(f"{said} The labels show that this costs little accuracy.", records=records)
    else:
        said += f" A sound one keeps {found.floor:g}%."
    message = f"{_culprit(evidence)} ruined the model. {said} {_remedy(evidence)}"
    return Finding(message, (report.Violation(budget="fidelity", message=message),), records=records)


def budget_decides(accuracy: "Accuracy", settings: Settings) -> bool:
    """Whether an accuracy budget takes the place of this proof. It does not where its metric could miss the damage.

    A mean error misses a small output, and agreement a rare class. A user's metric that does not fall at all may be
    blind, or may be an error whose direction was not declared.
    """
    if not {"accuracy", "samples", "data"}.isdisjoint(settings.waived):
        return False
    if not accuracy.against_labels:
        return (settings.max_accuracy_drop or 0) >= 100 - accuracy.fidelity.floor
    if accuracy.metric == "custom" and accuracy.fidelity.is_ruined and accuracy.drop <= 0:
        return False
    has_budget = (settings.min_accuracy, settings.max_error, settings.max_accuracy_drop) != (None, None, None)
    return has_budget and (accuracy.unit == PERCENT or len(accuracy.parts) <= 1)


def _loss_by_labels(accuracy: "Accuracy") -> tuple[float, float]:
    """Bounds on the share of the original's edge over chance that was lost. From 0 to 1 where labels cannot tell."""
    is_usual = bool(accuracy.figures) and accuracy.figures[0].metric == accuracy.measure
    edge = accuracy.original - accuracy.chance
    if not (is_usual and accuracy.measure.is_percentage and edge > 0) or accuracy.doubt:
        return 0, 1
    if accuracy.samples < _ENOUGH_SAMPLES or accuracy.metric == "custom":
        return 0, 1
    margin = _STANDARD_ERRORS * accuracy.drop_error
    # A mean over a regressor's outputs could hide the loss of one.
    worst = max((part.figures[0].drop for part in accuracy.parts), default=0) if accuracy.metric == "r2" else 0
    return (accuracy.drop - margin) / edge, (max(accuracy.drop, worst) + max(margin, 100 / accuracy.cases)) / edge


def _culprit(evidence: Evidence) -> str:
    work = evidence.artifact
    is_compressed = bool(work.history.compression and work.history.compression.methods)
    if not is_compressed:
        return "Quantising"
    return "Quantising and compressing" if work.came_as_float else "Compressing"


def _remedy(evidence: Evidence) -> str:
    remedy = getattr(evidence.artifact.history.quantisation, "remedy", None)
    accept = "If the loss is acceptable, state how much with --evaluation and --max-accuracy-drop."
    return f"{remedy} {accept}" if remedy else accept


def _no_samples(evidence: Evidence) -> str:
    from npu_core.data.dataset import LEAST_TO_HOLD_BACK

    context = evidence.context
    have = "too few samples" if context.calibration or context.evaluation else "no samples"
    return (
        f"{_culprit(evidence)} changed this model's outputs, and the gate has {have} to check it on. Give real samples "
        f"with --evaluation, or the {LEAST_TO_HOLD_BACK} or more of --calibration; or --waive fidelity."
    )


PROOFS = (Proof("fidelity", "Quantising and compression did not ruin the model.", _prove),)
