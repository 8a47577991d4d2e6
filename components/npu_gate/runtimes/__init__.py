"""The inference runtimes that a model can ship to, behind one interface."""

from npu_core.target import Target
from npu_gate.runtimes.litert import LiteRt
from npu_gate.runtimes.runtime import Runtime, Shipment
from npu_gate.runtimes.tflm import Tflm

__all__ = ["Runtime", "Shipment", "runtime_of"]


def runtime_of(target: Target) -> Runtime:
    """The runtime of the target's firmware, which `--runtime` has already been applied to."""
    if target.firmware.runtime == "executorch":
        from npu_gate.runtimes.executorch import ExecuTorch

        return ExecuTorch()
    return LiteRt() if target.firmware.runtime == "litert" else Tflm()
