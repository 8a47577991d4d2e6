"""Whether there are enough samples to show that a budget is met.

Budgets apply to the measured figure, so these rules do not ask for a margin. They refuse samples with which a pass
would be an accident.
"""

import math

from npu_core.support.metrics import PERCENT
from npu_core.tasks.accuracy import Accuracy
from npu_core.tasks.score import Z_95

_LEAST_SAMPLES = 20
_FINEST_POINTS = 0.1  # a budget that is tighter asks for no more samples than this one
_SLACK_POINTS = 5.0  # how far past a limit the interval may reach
_SLACK_SHARE = 0.25  # the same for a metric with a unit of its own, as a share of the limit
_COUNTED = ("top1", "top5", "auc", "f1", "agreement", "map50_95", "map50", "detections")
"""The metrics that move in steps, as cases turn from right to wrong."""


def too_few_samples(
    accuracy: Accuracy, least: float | None, most_error: float | None, most_drop: float | None
) -> str | None:
    """Why the samples cannot show one of these budgets, with how many could."""
    needs = [
        *([] if least is None else [(_for_level(accuracy, least), f"--min-accuracy {least:g}")]),
        *([] if most_error is None else [(_for_level(accuracy, most_error), f"--max-error {most_error:g}")]),
        *([] if most_drop is None else [(_for_drop(accuracy, most_drop), f"--max-accuracy-drop {most_drop:g}")]),
    ]
    needed, budget = max(needs, default=(0.0, ""))
    if needed <= accuracy.samples + 1e-6:
        return None
    count = f"{accuracy.samples:,} {'sample is' if accuracy.samples == 1 else 'samples are'}"
    return f"{count} too few to show {budget}. Give about {math.ceil(needed - 1e-6):,} or more with --evaluation."


def _samples_for(accuracy: Accuracy, cases: float) -> float:
    """A detector's sample holds several cases."""
    return cases * accuracy.samples / max(accuracy.cases, 1) if accuracy.metric in _COUNTED else 0


def _for_level(accuracy: Accuracy, limit: float) -> float:
    """Enough that a perfect result would show the limit, and that the interval reaches only a little past it."""
    needed, is_percent = float(_LEAST_SAMPLES), accuracy.unit == PERCENT
    if is_percent and accuracy.higher_is_better:
        needed = max(needed, _samples_for(accuracy, math.log(0.05) / math.log(min(limit, 100 - _FINEST_POINTS) / 100)))
    headroom = accuracy.measure.worsening(accuracy.value, limit)
    if accuracy.interval and headroom >= 0:
        reach = abs(accuracy.interval[0 if accuracy.higher_is_better else 1] - accuracy.value)
        slack = _SLACK_POINTS if is_percent else _SLACK_SHARE * abs(limit)
        needed = max(needed, accuracy.samples * (reach / max(headroom + slack, 1e-30)) ** 2)
    return needed


def _for_drop(accuracy: Accuracy, limit: float) -> float:
    """Enough that one case weighs no more than the budget, and that the drop's error does not dwarf it."""
    limit = max(limit, _FINEST_POINTS) if accuracy.unit == PERCENT else limit
    needed = max(float(_LEAST_SAMPLES), _samples_for(accuracy, 100 / max(limit, _FINEST_POINTS)))
    if accuracy.drop <= limit < accuracy.drop + Z_95 * accuracy.drop_error and limit:
        needed = max(needed, accuracy.samples * (accuracy.drop_error / (2 * limit)) ** 2)
    return needed
