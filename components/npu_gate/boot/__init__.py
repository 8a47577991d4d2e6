"""Builds a firmware bundle against a real runtime, and runs it on an emulated Cortex-M55."""
