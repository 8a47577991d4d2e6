"""Memory, cycles and latency of the whole deployed model, and choosing between builds by them."""

from npu_core.estimate.figures import Figures
from npu_core.estimate.goal import Goal, Limits, Objective
from npu_core.estimate.judge import Candidate, Judge, Rewrite

__all__ = ["Candidate", "Figures", "Goal", "Judge", "Limits", "Objective", "Rewrite"]
