"""The version of npu-gate."""

__version__ = "0.2.0"
