"""What the gate needs of an inference runtime."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from npu_core.estimate.footprint import Footprint
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel
from npu_gate.report.model import Report, Violation
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.context import Context


@dataclass(frozen=True)
class Shipment:
    """The file that goes to the board, and what can be read from it."""

    file: str
    """Its name in the output folder."""
    data: bytes = field(repr=False)
    tflite: bytes = field(repr=False)
    """A compiled .tflite that does the same, to simulate: the file itself, or a view that is made from its bytes."""
    compiled: CompiledModel
    """The parts of `tflite`. Its CPU operators are the model's own, without a runtime's copies."""
    footprint: Footprint
    obstacles: tuple[Violation, ...] = ()
    """Why the runtime's own file could not be made, in which case this is Vela's."""


class Runtime(Protocol):
    """A runtime's container, memory, kernels and bundle."""

    def package(self, artifact: ModelArtifact, target: Target) -> Shipment:
        """Puts a compiled model in the runtime's container."""

    def missing_kernels(self, shipment: Shipment, context: Context) -> Iterable[Violation]:
        """What the firmware is not known to run correctly."""

    def bundle(self, shipment: Shipment, verdict: Report, source: bytes | None, context: Context) -> dict[str, bytes]:
        """The files that firmware is built from, by their names in the output folder. Vela compiled `source`."""
