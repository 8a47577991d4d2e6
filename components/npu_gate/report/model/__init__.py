"""report.json. Fields may be added within a schema version; none changes its meaning."""

from npu_gate.report.model.accuracy import Accuracy
from npu_gate.report.model.boot import Boot
from npu_gate.report.model.compression import CompressedLayer, Compression
from npu_gate.report.model.profile import Advice, Layer, LiveTensor, MemoryUse, Moment
from npu_gate.report.model.provenance import Compiler, Provenance, Source, Stage
from npu_gate.report.model.quantisation import Quantisation
from npu_gate.report.model.record import Record
from npu_gate.report.model.report import Report
from npu_gate.report.model.schedule import Rewrite, Schedule
from npu_gate.report.model.system import Edge, Estimate, Memory, Target
from npu_gate.report.model.verdict import Baseline, Blame, Budget, Change, Figures, Point, Proof, Violation
from npu_gate.report.model.verification import Verification

__all__ = [
    "Accuracy",
    "Advice",
    "Baseline",
    "Blame",
    "Boot",
    "Budget",
    "Change",
    "Compiler",
    "CompressedLayer",
    "Compression",
    "Edge",
    "Estimate",
    "Figures",
    "Layer",
    "LiveTensor",
    "Memory",
    "MemoryUse",
    "Moment",
    "Point",
    "Proof",
    "Provenance",
    "Quantisation",
    "Record",
    "Report",
    "Rewrite",
    "Schedule",
    "Source",
    "Stage",
    "Target",
    "Verification",
    "Violation",
]
