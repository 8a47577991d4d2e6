"""The upper confidence bound on a candidate's drop in accuracy on samples that nobody has seen."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_core.compress.parameters import DEFAULTS, CompressionParameters
from npu_core.support.metrics import AGREEMENT, TOP1, TOP5
from npu_core.tasks import Accuracy

_STANDARD_ERRORS = 0.85  # one-sided, 80%
#: Few changed answers show too small a variance, and none shows no variance. This many more make the bound Poisson's.
_UNSEEN_CHANGES = 4


def drop_upper_bound(
    accuracy: Accuracy, start: Accuracy, forecast_loss: float | None, parameters: CompressionParameters = DEFAULTS
) -> float:
    """A bound that the drop on other samples stays under with 80% confidence, in the metric's unit.

    A few hundred samples measure a drop only to about a point. `forecast_loss`, what compression should cost by its
    distortion on calibration data, is a second and independent witness, so the two are weighed by their precisions.
    `start` is the accuracy before compression, which quantising may already have lowered.
    """
    drop, variance = accuracy.drop, accuracy.drop_error**2
    if accuracy.measure in (TOP1, TOP5, AGREEMENT):
        variance += _UNSEEN_CHANGES * (100 / accuracy.samples) ** 2
    if forecast_loss is not None and variance:
        doubt = (parameters.forecast_doubt * forecast_loss) ** 2 + start.drop_error**2
        trust = variance / (variance + doubt)
        drop, variance = drop + trust * (start.drop + forecast_loss - drop), trust * doubt
    return drop + _STANDARD_ERRORS * math.sqrt(variance)


@dataclass
class SequentialTest:
    """Fixed-sequence testing of candidates, from the mildest on.

    Once a bound fails, no later candidate is accepted, however well it measures. So trying many candidates is no
    likelier to accept one that loses too much than trying that one alone.
    """

    allowed_drop: float
    start: Accuracy
    parameters: CompressionParameters = DEFAULTS
    has_failed: bool = False

    def judge(self, accuracy: Accuracy, forecast_loss: float | None, *, is_sound: bool = True) -> tuple[bool, float]:
        """Whether the candidate is accepted, and the greater of its bound and its measured drop."""
        bound = drop_upper_bound(accuracy, self.start, forecast_loss, self.parameters)
        self.has_failed |= bound > self.allowed_drop or not is_sound
        # A measured drop above a bound that holds is bad luck. The gate would refuse it, but the test may go on.
        return not self.has_failed and accuracy.drop <= self.allowed_drop, max(bound, accuracy.drop)
