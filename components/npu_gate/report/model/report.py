"""The report as a whole."""

from typing import Literal

from pydantic import Field

from npu_gate.report.model.accuracy import Accuracy, Fidelity, Preprocessing
from npu_gate.report.model.boot import Boot
from npu_gate.report.model.compression import Compression
from npu_gate.report.model.profile import Advice, Layer, MemoryUse
from npu_gate.report.model.provenance import Compiler, Provenance, Stage
from npu_gate.report.model.quantisation import Quantisation
from npu_gate.report.model.record import Record
from npu_gate.report.model.schedule import Schedule
from npu_gate.report.model.system import Edge, Estimate, Target
from npu_gate.report.model.verdict import Baseline, Budget, Figures, Proof, Violation
from npu_gate.report.model.verification import Verification


class Report(Record):
    """The verdict on one build, with all that it rests on."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    passed: bool
    sha256: str = Field(description="Of the compiled file that was judged.")
    file: Literal["model_vela.tflite", "model.pte"] = Field(
        default="model_vela.tflite", description="That file's name."
    )
    runtime: str = Field(default="tflm", description="The runtime that it was judged for.")
    figures: Figures
    violations: tuple[Violation, ...]
    budgets: tuple[Budget, ...]
    proofs: tuple[Proof, ...] = Field(default=(), description="Empty in reports of npu-gate 0.1.")
    target: Target
    compiler: Compiler
    estimate: Estimate
    memory: MemoryUse
    inputs: tuple[Edge, ...]
    outputs: tuple[Edge, ...]
    layers: tuple[Layer, ...]
    stages: tuple[Stage, ...]
    accuracy: Accuracy | None = None
    fidelity: Fidelity | None = None
    preprocessing: Preprocessing | None = None
    quantisation: Quantisation | None = None
    compression: Compression | None = None
    schedule: Schedule | None = None
    verification: Verification
    boot: Boot | None = None
    baseline: Baseline | None = None
    advice: tuple[Advice, ...] = ()
    notes: tuple[str, ...] = ()
    provenance: Provenance
    artifacts: dict[str, str] = Field(default={}, description="The SHA-256 of each file that belongs to the verdict.")

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"
