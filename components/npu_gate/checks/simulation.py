"""The proof that the compiled file computes what the model does. The gate simulates the shipped bytes itself."""

from npu_core.support.errors import InputError
from npu_gate.checks.evidence import Evidence
from npu_gate.checks.proof import Finding, Proof
from npu_gate.checks.tosa import compare_with_tosa
from npu_gate.checks.verifier import TURNED_OFF, Verifier, verify_compiled
from npu_gate.report import model as report
from npu_gate.workspace.cache import cached

_NAME = "simulation"
_PASSING = frozenset({"identical", "differs", "checked"})


def _prove(evidence: Evidence, draft: report.Report) -> Finding | None:
    if evidence.mismatches:
        return None
    found = _verification(evidence)
    if found.status not in (*_PASSING, "faulty") and _NAME not in evidence.context.settings.waived:
        raise InputError(
            f"{found.summary} So it is not known whether the build is right. "
            f"To ship it without that proof, give --waive {_NAME}."
        )
    violations = () if found.status in _PASSING else (report.Violation(budget=_NAME, message=found.summary),)
    return Finding(found.summary, violations, records={"verification": found})


def _verification(evidence: Evidence) -> report.Verification:
    work, context, data, figures = evidence.artifact, evidence.context, evidence.data, evidence.figures
    if not context.settings.verify:
        return TURNED_OFF
    if work.model is None:
        tosa = work.given if work.is_tosa else None

        def compute() -> report.Verification:
            checked = verify_compiled(data, figures)
            return compare_with_tosa(tosa, data, checked) if tosa else checked

        return cached(context, report.Verification, ("verify", data, figures, tosa or b""), compute)
    options = evidence.build.options if evidence.build else context.judge.base
    return Verifier.of(work, context).record_of(data, work.model, options, figures)


PROOFS = (Proof(_NAME, "The compiled file computes what the model does.", _prove),)
