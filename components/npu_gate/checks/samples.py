"""The proof that the evaluation samples are enough to show the accuracy budgets."""

from npu_gate.checks.evidence import Evidence
from npu_gate.checks.measurement import Measurement
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    settings = evidence.context.settings
    least, most_error, most_drop = settings.min_accuracy, settings.max_error, settings.max_accuracy_drop
    if evidence.mismatches or (least, most_error, most_drop) == (None, None, None):
        return None
    from npu_core.tasks.sample_size import too_few_samples

    measured = Measurement.of(evidence, draft)
    if (accuracy := measured.evaluation) is None:
        return None
    if not (measured.is_changed or measured.is_compiled):  # the same function loses nothing, on any samples
        most_drop = None
    if message := too_few_samples(accuracy, least, most_error, most_drop):
        return Finding(message, (report.Violation(budget="samples", message=message),))
    return Finding(f"There are {accuracy.samples:,}.")


PROOFS = (Proof("samples", "The evaluation samples are enough to show the accuracy budgets.", _prove),)
