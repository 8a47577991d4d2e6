"""The proof that the runtime can run the operators that are left on the CPU."""

from npu_gate.checks.evidence import Evidence
from npu_gate.checks.proof import Finding, Proof
from npu_gate.firmware import operator_violations
from npu_gate.report import model as report


def _prove(evidence: Evidence, draft: report.Report) -> Finding:
    violations = operator_violations(evidence.compiled, evidence.context.settings.firmware_operators)
    return Finding("The firmware has a kernel for each operator, in its types.", tuple(violations))


PROOFS = (Proof("runtime", "The runtime has every kernel that the model needs.", _prove),)
