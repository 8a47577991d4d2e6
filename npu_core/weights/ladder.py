"""The distortions to try, fixed before any candidate is judged, and the test that each candidate must pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_core.accuracy import Accuracy

#: Noise on a classifier's margins costs 100 ÷ 2T points a nat, where T is how overconfident it is.
_POINTS_PER_NAT = 20.0
_FORECAST_DOUBT = 0.4
#: Disagreement with the original grows as the size of that noise, not as its square.
_DISAGREEMENT_PER_ROOT_NAT = 23.0
_CLOSE_RUNGS = (0.25, 0.5, 0.7, 0.9, 1.15, 1.5)
_WIDE_RUNGS = (0.03, 0.12, 0.35, 0.7, 1.4, 3.0, 7.0)
_STANDARD_ERRORS = 0.85  # one-sided, 80%


@dataclass(frozen=True)
class Ladder:
    allowed_drop_points: float
    start: Accuracy
    """Of the model before compression, which quantising may already have cost something."""
    classifies: bool
    """Whether distortion is the divergence of one softmax."""

    @property
    def _forecasts(self) -> bool:
        return self.classifies and self.start.metric == "top1"

    @property
    def distortions(self) -> tuple[float, ...]:
        spare = min(self.allowed_drop_points - max(self.start.drop, 0), 100)
        if spare <= 0:
            return ()
        if self._forecasts:
            return tuple(spare / _POINTS_PER_NAT * rung for rung in _CLOSE_RUNGS)
        middle = (spare / _DISAGREEMENT_PER_ROOT_NAT) ** 2 if self.start.metric == "agreement" else spare / 100
        return tuple(middle * rung for rung in _WIDE_RUNGS)

    def likely_worst(self, accuracy: Accuracy, distortion: float) -> float:
        """A drop that other samples are unlikely to pass on average; never less than the measured one.

        A few hundred samples measure a drop only to about a point. Distortion on calibration data is a second,
        independent witness, so the two are combined by their precisions.
        """
        drop, variance = accuracy.drop, accuracy.drop_error**2
        if self._forecasts and variance:
            forecast = _POINTS_PER_NAT * distortion
            doubt = (_FORECAST_DOUBT * forecast) ** 2 + self.start.drop_error**2
            trust = variance / (variance + doubt)
            drop, variance = drop + trust * (self.start.drop + forecast - drop), trust * doubt
        return max(accuracy.drop, drop + _STANDARD_ERRORS * math.sqrt(variance))
