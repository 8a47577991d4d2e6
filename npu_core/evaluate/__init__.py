"""Runs a model over many samples, with the outputs of the reference kernels at many times their speed."""

from npu_core.evaluate.evaluator import Evaluator

__all__ = ["Evaluator"]
