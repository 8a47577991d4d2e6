"""The only door to Arm's compiler."""

from npu_core.vela.build import Allocation, Build, ScheduledOperation
from npu_core.vela.compiler import Compiler, VelaError
from npu_core.vela.options import VelaOptions
from npu_core.vela.rejection import VelaRejection

__all__ = ["Allocation", "Build", "Compiler", "ScheduledOperation", "VelaError", "VelaOptions", "VelaRejection"]
