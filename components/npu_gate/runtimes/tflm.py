"""TensorFlow Lite for Microcontrollers."""

import marshal

from npu_gate.checks.evidence import Evidence
from npu_gate.firmware import bundle_files
from npu_gate.report.model import Report
from npu_gate.workspace.cache import cached_bytes


class Tflm:
    def bundle(self, evidence: Evidence, verdict: Report) -> dict[str, bytes]:
        source, prefix = evidence.build.model if evidence.build else None, evidence.context.settings.symbol_prefix
        facts = verdict.model_dump_json(include={"target", "compiler", "memory", "verification", "preprocessing"})
        is_raw = evidence.context.target.firmware.flashes_raw_model

        def compute() -> bytes:
            return marshal.dumps(bundle_files(evidence.data, verdict, source, prefix, flashes_raw_model=is_raw))

        inputs = ("firmware", evidence.data, source or b"", facts)
        files: dict[str, bytes] = marshal.loads(cached_bytes(evidence.context, inputs, compute, "gate"))
        return files
