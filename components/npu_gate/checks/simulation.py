"""The proof that the compiled file computes what the model does."""

from npu_gate.checks.evidence import Evidence
from npu_gate.checks.proof import Finding, Proof
from npu_gate.checks.verifier import verify_compiled
from npu_gate.report import model as report
from npu_gate.workspace.cache import cached


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    if evidence.mismatches:
        return None
    found = evidence.artifact.history.verification or _verification(evidence)
    failed = found.status == "faulty" or not evidence.context.settings.verify
    violations = (report.Violation(budget="simulation", message=found.summary),) if failed else ()
    return Finding(found.summary, violations, records={"verification": found})


def _verification(evidence: Evidence) -> report.Verification:
    """Of a file that no earlier stage has run."""
    if not evidence.context.settings.verify:
        return report.Verification(status="not simulated", summary="The compiled model was not run.")
    data, figures = evidence.data, evidence.figures
    return cached(
        evidence.context, report.Verification, ("verify", data, figures), lambda: verify_compiled(data, figures)
    )


PROOFS = (Proof("simulation", "The compiled file computes what the model does.", _prove),)
