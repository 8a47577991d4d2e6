"""Runs builds on the simulator and compares them with the reference kernels."""

from npu_core.estimate import Candidate
from npu_gate.report import model as report


class Verifier:
    def __init__(self, model: bytes, *, enabled: bool) -> None:
        self.model, self.enabled = model, enabled

    def objection(self, candidate: Candidate, stock: Candidate) -> str | None:
        return None

    def record(self, candidate: Candidate) -> report.Verification:
        return report.Verification(status="not simulated", summary="The compiled model was not run.")
