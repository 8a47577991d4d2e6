"""What a proof is, and how one is entered in the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from npu_core.support.errors import InputError
from npu_gate.checks.evidence import Evidence
from npu_gate.report import model as report


@dataclass(frozen=True)
class Finding:
    """The result of trying to prove a claim. It holds unless there are violations."""

    evidence: str
    """One or two sentences on what was shown."""
    violations: tuple[report.Violation, ...] = ()
    budgets: tuple[report.Budget, ...] = ()
    records: Mapping[str, object] = field(default_factory=dict)
    """The fields of the report that this proof fills in."""


@dataclass(frozen=True)
class Proof:
    name: str
    """What `--waive` calls it."""
    claim: str
    prove: Callable[[Evidence, report.Report], Finding | None]
    """Is given the report as the earlier proofs left it. None means that nobody asked for this proof and the board
    does not need it. It raises `InputError`, saying what to supply, where it cannot tell."""
    can_waive: bool = True

    def enter(self, evidence: Evidence, draft: report.Report) -> report.Report:
        """`draft` with this proof's finding. A waived proof is still tried, so that the report can show it."""
        is_waived = self.can_waive and self.name in evidence.context.settings.waived
        try:
            finding = self.prove(evidence, draft)
        except InputError as error:
            if not is_waived:
                raise
            finding = Finding(str(error), (report.Violation(budget=self.name, message=str(error)),))
        terms = evidence.artifact.history.terms
        if finding is None and terms and self.name in terms.failed and not draft.violations:
            message = (
                f"The proof {self.name!r} did not hold when this model was last judged, and these settings do not ask "
                f"for it. Give the ones that it was judged with, or --waive {self.name}."
            )
            finding = Finding(message, (report.Violation(budget=self.name, message=message),))
        if finding is None:
            return draft
        violations, budgets = finding.violations, finding.budgets
        entry = report.Proof(
            name=self.name,
            claim=self.claim,
            status="proved" if not violations else "waived" if is_waived else "failed",
            evidence=" ".join(violation.message for violation in violations) or finding.evidence,
        )
        if is_waived:
            violations, budgets = (), tuple(budget for budget in budgets if budget.met)
        lists = {
            "proofs": (*draft.proofs, entry),
            "violations": (*draft.violations, *violations),
            "budgets": (*draft.budgets, *budgets),
        }
        return draft.model_copy(update={**finding.records, **lists})
