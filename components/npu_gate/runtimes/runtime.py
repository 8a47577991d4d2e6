"""What the gate needs of an inference runtime."""

from typing import Protocol

from npu_gate.checks.evidence import Evidence
from npu_gate.report.model import Report


class Runtime(Protocol):
    def bundle(self, evidence: Evidence, verdict: Report) -> dict[str, bytes]:
        """The files that firmware is built from, by their names in the output folder."""
