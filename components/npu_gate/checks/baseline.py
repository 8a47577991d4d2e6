"""The proof that a build can take the place of the latest published one."""

from collections.abc import Callable
from functools import cache, partial

from npu_core.support.errors import ToolError
from npu_gate.budgets import RESOURCES, BudgetKind
from npu_gate.checks.evidence import Evidence, gather_evidence
from npu_gate.checks.limits import violation_of
from npu_gate.checks.proof import Finding, Proof
from npu_gate.describe.system import describe_figures
from npu_gate.report.model import Accuracy, Baseline, Budget, Change, Edge, Report, Violation
from npu_gate.settings import Settings
from npu_gate.settings.groups.release import allowed_growth
from npu_gate.stores.identity import conditions_of, refuse_namesake
from npu_gate.stores.open import open_registry
from npu_gate.stores.registry import Registry
from npu_gate.workspace.artifact import ModelArtifact, parse_record
from npu_gate.workspace.output import REPORT

# Other weights encode to other sizes, and take other times to fetch, though the network is the same.
_RETRAINING_SHARE, _RETRAINING_BYTES = 0.01, 256
_TWINS = {"cycles": "latency", "latency": "cycles"}
_ROUNDING = 1e-9
"""Keeps floating point from failing a figure that is exactly on its limit."""
_CONDITIONS = {
    "compiler": "The version of Vela",
    "npu_gate": "The version of npu-gate",
    "system": "The system",
    "memory_timing": "The memories' timing",
    "estimate": "The source of the cycle estimate",
    "metric": "The accuracy metric",
    "evaluation_data": "The evaluation data",
}
_OF_ACCURACY = ("metric", "evaluation_data")


def _prove(evidence: Evidence, draft: Report) -> Finding | None:
    settings = evidence.context.settings
    if settings.baseline is None:
        return None
    registry, target = open_registry(settings.baseline), draft.target.name
    # A first publisher that was killed leaves a version and no latest. That is still something to compare with.
    manifest = registry.current(target) or max(registry.versions(target), key=lambda m: m.published_at, default=None)
    if manifest is None:
        return _first_release(registry, settings, target)
    refuse_namesake(manifest, draft, registry.location)
    now = conditions_of(draft)
    changed = {
        name: f"{title} differs: {manifest.conditions[name]} in the baseline, {now[name]} now."
        for name, title in _CONDITIONS.items()
        if name in now and manifest.conditions.get(name, now[name]) != now[name]
    }
    published = parse_record(Report, registry.read(manifest, REPORT), registry.place(manifest))
    budgets: list[Budget] = []
    violations = _interface_violations(published, draft)
    if not violations:
        artifact = cache(lambda: ModelArtifact.from_files(partial(registry.read, manifest), registry.place(manifest)))
        published = _measured_alike(published, artifact, evidence, set(changed))
        budgets, violations = compare(published, draft, settings, changed)
    before, after = published.figures.model_dump(), draft.figures.model_dump()
    record = Baseline(
        location=registry.location,
        version=manifest.version,
        changes=tuple(Change(figure=name, before=before[name], after=after[name]) for name in after),
        differences=tuple(changed.values()),
    )
    said = f"It has the interface of version {manifest.version[:12]}, and is no worse than is allowed."
    return Finding(said, tuple(violations), tuple(budgets), {"baseline": record})


def _first_release(registry: Registry, settings: Settings, target: str) -> Finding:
    # The registry that this run publishes to need not exist yet. Any other that is missing was mistyped.
    if settings.baseline != settings.publish and not registry.has_home():
        raise ToolError(f"Cannot reach the baseline {registry.location}: its bucket or parent folder is missing.")
    message = f"Nothing is published for {target} at {registry.location}. If that is right, --allow-first-release."
    violations = () if settings.allow_first_release else (Violation(budget="baseline", message=message),)
    record = Baseline(location=registry.location, version=None)
    return Finding("This is the first release.", violations, records={"baseline": record})


def _interface_violations(published: Report, draft: Report) -> list[Violation]:
    """Scales and zero points may change: firmware reads those from the model or its header."""

    def spelt(edges: tuple[Edge, ...]) -> str:
        return ", ".join(f"{edge.dtype}{list(edge.shape)}" for edge in edges)

    sides = {
        "runtime is": (published.runtime, draft.runtime),
        "inputs are": (spelt(published.inputs), spelt(draft.inputs)),
        "outputs are": (spelt(published.outputs), spelt(draft.outputs)),
    }
    if published.preprocessing and draft.preprocessing:
        sides["preprocessing is"] = (f"({published.preprocessing})", f"({draft.preprocessing})")
    return [
        _stop(f"The baseline's {what} {before}, but this model's {what} {after}, so firmware must change for it.")
        for what, (before, after) in sides.items()
        if before != after
    ]


def _measured_alike(
    published: Report, artifact: Callable[[], ModelArtifact], evidence: Evidence, changed: set[str]
) -> Report:
    """The published report, with the figures that today's estimates and today's samples give its model."""
    context = evidence.context
    if changed & {"npu_gate", "estimate"} and not changed & {"system", "memory_timing"}:
        again = gather_evidence(artifact(), context)
        figures = describe_figures(again.figures, published.figures.accuracy, has_cycles=again.npu_cycles is not None)
        published = published.model_copy(update={"figures": figures})
    if changed & {*_OF_ACCURACY} and published.accuracy and published.accuracy.against_labels and context.evaluation:
        from npu_gate.workspace.accuracy import AccuracyEvaluator

        old = artifact()
        is_simulated = old.model is None or published.accuracy.measured_on == "simulator"
        evaluator = AccuracyEvaluator(context, context.evaluation, old)
        accuracy = evaluator.record(
            gather_evidence(old, context).data if is_simulated else old.uncompiled, compiled=is_simulated
        )
        if accuracy.against_labels:
            figures = published.figures.model_copy(update={"accuracy": accuracy.percent})
            published = published.model_copy(update={"accuracy": accuracy, "figures": figures})
    return published


def compare(
    published: Report, draft: Report, settings: Settings, changed: dict[str, str]
) -> tuple[list[Budget], list[Violation]]:
    """The limits that the published figures set. `changed` says what else differs, by the condition's name."""
    budgets, violations = [], []
    for name, kind in RESOURCES.items():
        before, actual = getattr(published.figures, kind.figure), getattr(draft.figures, kind.figure)
        if before is None and name in settings.max_growth:
            violations.append(_stop(f"The baseline has no figure for {name}, which --max-growth needs."))
        elif before is not None and (before or actual != 0):
            limit = before + _growth(kind, settings, published) + _ROUNDING
            limit = limit if kind.unit == "ms" else int(limit)
            budgets.append(Budget(budget=kind.figure, limit=limit, actual=actual, origin="baseline"))
    if published.accuracy and published.accuracy.against_labels:
        budgets.append(_accuracy_budget(published.accuracy, draft.accuracy, settings.max_baseline_drop or 0))
    elif settings.max_baseline_drop is not None:
        violations.append(_stop("The baseline was not measured against labels, which --max-baseline-drop needs."))
    for budget in (budget for budget in budgets if not budget.met):
        violation = violation_of(budget, "The baseline has this figure, so measure it as the baseline did.")
        causes = [
            text for name, text in changed.items() if (name in _OF_ACCURACY) == (budget.budget in ("accuracy", "error"))
        ]
        violations.append(violation.model_copy(update={"message": " ".join([violation.message, *causes])}))
    return budgets, violations


def _accuracy_budget(before: Accuracy, after: Accuracy | None, allowed: float) -> Budget:
    """Only a figure by the same metric, on the same samples, can be held to the published one."""
    is_alike = (
        after and after.against_labels and (after.metric, after.data_sha256) == (before.metric, before.data_sha256)
    )
    slack = allowed + _ROUNDING
    return Budget(
        budget="accuracy" if before.higher_is_better else "error",
        limit=before.value - slack if before.higher_is_better else before.value + slack,
        actual=after.value if after and is_alike else None,
        is_minimum=before.higher_is_better,
        unit=None if before.unit == "%" else before.unit,
        origin="baseline",
    )


def _growth(kind: BudgetKind, settings: Settings, published: Report) -> float:
    """How much a figure may grow. Cycles and latency are one quantity, so what is allowed for one goes for both."""
    before: float = getattr(published.figures, kind.figure)
    if kind.short_name in settings.max_growth:
        return allowed_growth(kind.short_name, settings.max_growth[kind.short_name], before)
    twin = _TWINS.get(kind.short_name, "")
    if twin in settings.max_growth and (twin_before := getattr(published.figures, RESOURCES[twin].figure)):
        return before * allowed_growth(twin, settings.max_growth[twin], twin_before) / float(twin_before)
    if kind.unit == "bytes" and before:
        return max(before * _RETRAINING_SHARE, _RETRAINING_BYTES)
    return before * _RETRAINING_SHARE if kind.is_estimate else 0


def _stop(reason: str) -> Violation:
    return Violation(budget="baseline", message=f"{reason} To start afresh from this build, --waive baseline once.")


PROOFS = (Proof("baseline", "The model can take the published one's place.", _prove),)
