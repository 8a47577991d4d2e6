"""The proof that the file was compiled for this NPU and this memory mode."""

from npu_gate.checks.evidence import Evidence
from npu_gate.checks.proof import Finding, Proof
from npu_gate.report import model as report


def _prove(evidence: Evidence, draft: report.Report) -> Finding:
    return Finding(
        f"Its command streams are for {draft.target.npu}, in {draft.target.memory_mode}.", evidence.mismatches
    )


PROOFS = (Proof("target", "The file was compiled for this NPU and memory mode.", _prove, can_waive=False),)
