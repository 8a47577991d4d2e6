"""The proof that the shipped model is accurate enough."""

from npu_core.accuracy import Z_95
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.limits import violation_of
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    context, work = evidence.context, evidence.artifact
    if context.evaluation is None or evidence.mismatches:
        return None
    from npu_gate.workspace.accuracy import AccuracyEvaluator

    settings, evaluator, budgets = context.settings, AccuracyEvaluator(context, context.evaluation, work), []
    if work.model is None or draft.verification.status == "differs":
        accuracy = evaluator.record(evidence.data, compiled=True)
    else:
        accuracy = evaluator.record(work.model)
    figures = draft.figures.model_copy(update={"accuracy": accuracy.value})
    if (least := settings.min_accuracy) is not None:
        close = bool(accuracy and accuracy.interval and accuracy.interval[0] < least < accuracy.interval[1])
        budgets.append(
            report.Budget(budget="accuracy", limit=least, actual=figures.accuracy, is_minimum=True, within_error=close)
        )
    if (most := settings.max_accuracy_drop) is not None:
        drop, error = (accuracy.drop, accuracy.drop_error) if accuracy else (None, None)
        close = drop is not None and abs(most - drop) < Z_95 * (error or 0)
        budgets.append(report.Budget(budget="accuracy_drop", limit=most, actual=drop, within_error=close))
    violations = tuple(violation_of(b, "It could not be measured on this file.") for b in budgets if not b.met)
    records = {"accuracy": accuracy, "figures": figures}
    return Finding(f"Measured on {accuracy.samples:,} samples.", violations, tuple(budgets), records)


PROOFS = (Proof("accuracy", "The shipped model is as accurate as was asked.", _prove),)
