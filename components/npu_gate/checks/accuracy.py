"""The proof that the shipped model is accurate enough."""

from collections.abc import Iterator

from npu_core.support.metrics import PERCENT
from npu_gate.checks import data, fidelity, samples
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.measurement import Measurement
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report
from npu_gate.settings import Settings
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.context import Context

_Z_95 = 1.96


def check_evaluation(artifact: ModelArtifact, context: Context) -> None:
    """Refuses labels, a task or budgets that do not suit the model, so that no slow stage runs first."""
    if context.evaluation and "accuracy" not in context.settings.waived:
        from npu_gate.workspace.accuracy import AccuracyEvaluator

        evaluator = AccuracyEvaluator(context, context.evaluation, artifact)
        evaluator.data.check_inputs(evaluator.inference.graph)
        _ = evaluator.task


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    if evidence.context.evaluation is None or evidence.mismatches:
        return None
    measured, settings = Measurement.of(evidence, draft), evidence.context.settings
    accuracy = measured.evaluator.record(measured.model, compiled=measured.is_compiled)
    if settings.show_images:
        from npu_gate.workspace.examples import detection_examples

        examples = detection_examples(measured.evaluator, measured.work, measured.model, compiled=measured.is_compiled)
        accuracy = accuracy.model_copy(update={"examples": examples})
    budgets = tuple(_budgets(accuracy, settings))
    violations = tuple(_violation(budget, accuracy) for budget in budgets if not budget.met)
    records = {"accuracy": accuracy, "figures": draft.figures.model_copy(update={"accuracy": accuracy.percent})}
    return Finding(accuracy.sentence(), violations, budgets, records)


def _budgets(accuracy: report.Accuracy, settings: Settings) -> Iterator[report.Budget]:
    unit = None if accuracy.unit == PERCENT else accuracy.unit
    for name, limit in (("accuracy", settings.min_accuracy), ("error", settings.max_error)):
        if limit is not None:
            yield report.Budget(
                budget=name,
                limit=limit,
                actual=accuracy.value,
                unit=accuracy.unit if name == "error" else unit,
                is_minimum=name == "accuracy",
                within_error=bool(accuracy.interval and accuracy.interval[0] < limit < accuracy.interval[1]),
            )
    if (most := settings.max_accuracy_drop) is not None:
        drop = accuracy.drop
        is_close = drop is not None and abs(most - drop) < _Z_95 * (accuracy.drop_error or 0)
        yield report.Budget(budget="accuracy_drop", limit=most, actual=drop, unit=unit, within_error=is_close)


def _violation(budget: report.Budget, accuracy: report.Accuracy) -> report.Violation:
    is_drop = budget.budget == "accuracy_drop"
    title = {"accuracy": "Accuracy", "error": "Error", "accuracy_drop": "Accuracy drop"}[budget.budget]
    shown = accuracy.format_drop if is_drop else accuracy.format
    limit = f"the budget of {shown(budget.limit)}"
    if budget.actual is None or budget.headroom is None:
        excess, message = None, f"{title}: unknown, so it cannot be held to {limit}. A compiled file has no original."
    else:
        excess, side = -budget.headroom, "under" if budget.is_minimum else "over"
        message = f"{title}: {shown(budget.actual)} is {accuracy.format_drop(excess)} {side} {limit}."
        message += f" The metric is {accuracy.title}." * (accuracy.metric not in ("top1", "custom"))
    return report.Violation(
        budget=budget.budget, limit=budget.limit, actual=budget.actual, excess=excess, message=message
    )


PROOFS = (
    *data.PROOFS,
    *samples.PROOFS,
    Proof("accuracy", "The shipped model is as accurate as was asked.", _prove),
    *fidelity.PROOFS,
)
