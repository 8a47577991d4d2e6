"""The regression gate: holds a build against the latest published one."""

from dataclasses import dataclass

from npu_core.support.cache import content_key
from npu_core.support.errors import ToolError
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.limits import violation_of
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report.model import Baseline, Budget, Change, Report, Violation
from npu_gate.settings import Settings
from npu_gate.settings.groups.release import GROWTH_FIGURES, allowed_growth
from npu_gate.stores.records import Manifest

_TWINS = {"cycles": "latency", "latency": "cycles"}
_ROUNDING = 1e-9
"""So that a figure which is exactly on its limit is not failed by floating point."""


@dataclass(frozen=True)
class _Condition:
    title: str
    bears_on_accuracy: bool = False


_CONDITIONS = {
    "compiler": _Condition("The version of Vela"),
    "npu_gate": _Condition("The version of npu-gate"),
    "system": _Condition("The system"),
    "memory_timing": _Condition("The memories' timing"),
    "estimate": _Condition("The source of the cycle estimate"),
    "metric": _Condition("The accuracy metric", bears_on_accuracy=True),
    "evaluation_data": _Condition("The evaluation data", bears_on_accuracy=True),
}


def conditions_of(report: Report) -> dict[str, str]:
    """What a report's figures depend on, besides the model."""
    target, estimate, accuracy = report.target, report.estimate, report.accuracy
    conditions = {
        "compiler": report.compiler.version,
        "npu_gate": report.provenance.versions.get("npu-gate", "unknown"),
        "system": f"{target.npu}, {target.system_config}, {target.memory_mode}, {target.clock_hz / 1e6:g} MHz",
        "memory_timing": content_key(*(f"{m.name} {sorted(m.timing.items())}" for m in target.memories))[:12],
        "estimate": estimate.method + (", calibrated" if estimate.calibration else ""),
    }
    if accuracy:
        conditions["metric"] = accuracy.metric
        conditions["evaluation_data"] = f"{accuracy.samples} samples, {accuracy.data_sha256[:12]}"
    return conditions


def compare_with_baseline(
    settings: Settings, report: Report
) -> tuple[Baseline | None, tuple[Budget, ...], tuple[Violation, ...]]:
    """The budgets and violations to add to `report`. Without `settings.baseline` there are none."""
    if settings.baseline is None:
        return None, (), ()
    from npu_gate.stores.registry import open_registry

    registry, target = open_registry(settings.baseline), report.target.name
    # A first publisher that was killed leaves a version and no latest. That is still something to compare with.
    before = registry.current(target) or max(registry.versions(target), key=lambda m: m.published_at, default=None)
    if before is None:
        # The registry that this run publishes to need not exist yet. Any other that is missing was mistyped.
        if settings.baseline != settings.publish and not registry.has_home():
            raise ToolError(f"Cannot reach the baseline {registry.location}: its bucket or parent folder is missing.")
        message = f"Nothing is published for {target} at {registry.location}. If that is right, --allow-first-release."
        missing = () if settings.allow_first_release else (Violation(budget="baseline", message=message),)
        return Baseline(location=registry.location, version=None), (), missing

    now = conditions_of(report)
    changed = {
        condition: f"{condition.title} differs: {before.conditions[name]} in the baseline, {now[name]} now."
        for name, condition in _CONDITIONS.items()
        if name in now and before.conditions.get(name, now[name]) != now[name]
    }
    budgets = _budgets(settings, before, report, same_metric=_CONDITIONS["metric"] not in changed)
    violations = []
    for budget in budgets:
        if not budget.met:
            violation = violation_of(budget, "The baseline has this figure, so measure it as the baseline did.")
            causes = [text for c, text in changed.items() if c.bears_on_accuracy == (budget.budget == "accuracy")]
            violations.append(violation.model_copy(update={"message": " ".join([violation.message, *causes])}))
    figures = report.figures.model_dump()
    changes = tuple(Change(figure=name, before=before.figures.get(name), after=figures[name]) for name in figures)
    baseline = Baseline(
        location=registry.location, version=before.version, changes=changes, differences=tuple(changed.values())
    )
    return baseline, tuple(budgets), tuple(violations)


def _budgets(settings: Settings, before: Manifest, report: Report, *, same_metric: bool) -> list[Budget]:
    budgets = []
    for name, figure in GROWTH_FIGURES.items():
        if (value := before.figures.get(figure)) is not None:
            limit = value + _growth(name, settings, before) + _ROUNDING
            actual = getattr(report.figures, figure)
            if value or actual != 0:
                limit = limit if name == "latency" else int(limit)
                budgets.append(Budget(budget=figure, limit=limit, actual=actual, origin="baseline"))
    if (accuracy := before.figures.get("accuracy")) is not None:
        least = accuracy - settings.max_baseline_drop - _ROUNDING
        actual = report.figures.accuracy if same_metric else None
        budgets.append(Budget(budget="accuracy", limit=least, actual=actual, is_minimum=True, origin="baseline"))
    return budgets


def _growth(name: str, settings: Settings, before: Manifest) -> float:
    """Cycles and latency are one quantity in two units, so what is allowed for one goes for the other."""
    value = before.figures[GROWTH_FIGURES[name]] or 0
    if name in settings.max_growth:
        return allowed_growth(name, settings.max_growth[name], value)
    twin = _TWINS.get(name, "")
    if twin in settings.max_growth and (twin_value := before.figures.get(GROWTH_FIGURES[twin])):
        return value * allowed_growth(twin, settings.max_growth[twin], twin_value) / twin_value
    return 0


def _prove(evidence: Evidence, draft: Report) -> Finding | None:
    baseline, budgets, violations = compare_with_baseline(evidence.context.settings, draft)
    if baseline is None:
        return None
    said = f"Compared with version {baseline.version[:12]}." if baseline.version else "This is the first release."
    return Finding(said, violations, budgets, {"baseline": baseline})


PROOFS = (Proof("baseline", "The model can take the published one's place.", _prove),)
