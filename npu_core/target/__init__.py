"""NPUs, memory systems and boards, as data."""

from npu_core.target.npu import NPUS, Npu
from npu_core.target.resolve import resolve_target
from npu_core.target.system import MemoryTiming, System, load_system
from npu_core.target.target import Capacities, Firmware, Target

__all__ = ["NPUS", "Capacities", "Firmware", "MemoryTiming", "Npu", "System", "Target", "load_system", "resolve_target"]
