"""TensorFlow Lite for Microcontrollers."""

import marshal
from collections.abc import Iterable

from npu_core.estimate.footprint import interpreter_footprint
from npu_core.target import Target
from npu_core.vela.compiled import read_compiled
from npu_gate.firmware.bundle import bundle_files
from npu_gate.firmware.operators import operator_violations
from npu_gate.report.model import Report, Violation
from npu_gate.runtimes.runtime import Shipment
from npu_gate.workspace.artifact import COMPILED, ModelArtifact
from npu_gate.workspace.cache import cached_bytes
from npu_gate.workspace.context import Context


class Tflm:
    """Runs Vela's file as it is, in one arena."""

    def package(self, artifact: ModelArtifact, target: Target) -> Shipment:
        data = artifact.compiled or b""
        compiled = read_compiled(data)
        return Shipment(COMPILED, data, data, compiled, interpreter_footprint(compiled, target))

    def missing_kernels(self, shipment: Shipment, context: Context) -> Iterable[Violation]:
        return operator_violations(shipment.compiled, context.target, context.settings.firmware_operators)

    def bundle(self, shipment: Shipment, verdict: Report, source: bytes | None, context: Context) -> dict[str, bytes]:
        prefix, is_raw = context.settings.symbol_prefix, context.target.firmware.flashes_raw_model
        facts = verdict.model_dump_json(include={"target", "compiler", "memory", "verification", "preprocessing"})

        def compute() -> bytes:
            return marshal.dumps(bundle_files(shipment.data, verdict, source, prefix, flashes_raw_model=is_raw))

        inputs = ("firmware", shipment.data, source or b"", facts)
        files: dict[str, bytes] = marshal.loads(cached_bytes(context, inputs, compute, "gate"))
        return files
