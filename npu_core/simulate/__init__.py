"""Runs a compiled model from its bytes alone: the command streams on a model of the NPU, the rest on the CPU."""

from npu_core.simulate.errors import Fault, Unsupported
from npu_core.simulate.simulator import Simulator

__all__ = ["Fault", "Simulator", "Unsupported"]
