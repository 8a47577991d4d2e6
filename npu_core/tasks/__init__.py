"""What a model's outputs mean, and how good they are: against labels, and beside the original's."""

from npu_core.support.metrics import Metric
from npu_core.tasks.accuracy import Accuracy, Comparison, measure_accuracy, measure_fidelity, noise_ratios
from npu_core.tasks.choose import TaskOptions, choose_task
from npu_core.tasks.fidelity import Fidelity
from npu_core.tasks.task import Task

__all__ = [
    "Accuracy",
    "Comparison",
    "Fidelity",
    "Metric",
    "Task",
    "TaskOptions",
    "choose_task",
    "measure_accuracy",
    "measure_fidelity",
    "noise_ratios",
]
