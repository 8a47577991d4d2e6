"""The settings of a run, from options, a config file or Python."""

from npu_gate.settings.schema import GROUPS, OPTIONS, Settings, canonical_keys

__all__ = ["GROUPS", "OPTIONS", "Settings", "canonical_keys"]
