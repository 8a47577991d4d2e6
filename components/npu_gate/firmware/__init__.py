"""What firmware needs of a compiled model: C sources, and a check that it has the kernels."""

from npu_gate.firmware.bundle import BundledModel, bundle_files, joint_bundle_files
from npu_gate.firmware.operators import operator_violations

__all__ = ["BundledModel", "bundle_files", "joint_bundle_files", "operator_violations"]
