"""The only door to Arm's compiler."""

from npu_core.vela.build import Allocation, Build, Step
from npu_core.vela.compiler import Compiler, VelaError
from npu_core.vela.options import VelaOptions

__all__ = ["Allocation", "Build", "Compiler", "Step", "VelaError", "VelaOptions"]
