"""What firmware needs of a compiled model: C sources, and the list of TFLM's kernels."""

from npu_gate.firmware.bundle import BundledModel, bundle_files, joint_bundle_files

__all__ = ["BundledModel", "bundle_files", "joint_bundle_files"]
