"""The inference runtimes that a model can ship to, behind one interface."""

from npu_gate.runtimes.runtime import Runtime
from npu_gate.runtimes.tflm import Tflm
from npu_gate.settings import Settings

__all__ = ["Runtime", "runtime_of"]


def runtime_of(settings: Settings) -> Runtime:
    return Tflm()
