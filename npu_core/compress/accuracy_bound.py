"""The distortions to try, fixed before any candidate is judged, and the test that each candidate must pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_core.accuracy import Accuracy

_POINTS_PER_NAT = (15.0, 100.0)  # an estimate from a few hundred margins is kept within what is plausible
_FORECAST_DOUBT = 0.4
#: What training on labels wins cannot be measured on calibration data, which the original may have memorised.
_COACHING_POINTS, _COACHING_DOUBT_POINTS = 0.7, 0.6
#: Disagreement with the original grows as the size of the noise, not as its square.
_DISAGREEMENT_PER_ROOT_NAT = 30.0
_FINE_RUNGS = (0.35, 0.65, 0.9, 1.15, 1.45, 1.8)
#: Few samples can fail any rung by bad luck, and so end the climb. They get fewer rungs, from a milder start.
_COARSE_RUNGS, _FEW_SAMPLES = (0.06, 0.45, 0.7, 0.95), 2000
_WIDE_RUNGS = (0.03, 0.12, 0.35, 0.7, 1.4, 3.0, 7.0)
_STANDARD_ERRORS = 0.85  # one-sided, 80%


@dataclass(frozen=True)
class Ladder:
    allowed_drop_points: float
    start: Accuracy
    """Of the model before compression, which quantising may already have cost something."""
    points_per_nat: float | None = None
    """What distortion is expected to cost, where that is known."""
    coached: bool = False
    is_short: bool = False
    """For models so large that every rung takes a minute."""

    @property
    def _slope(self) -> float:
        return min(max(self.points_per_nat or 0, _POINTS_PER_NAT[0]), _POINTS_PER_NAT[1])

    @property
    def distortions(self) -> tuple[float, ...]:
        return self._all_distortions()[:: 2 if self.is_short else 1]

    def _all_distortions(self) -> tuple[float, ...]:
        spare = min(self.allowed_drop_points - max(self.start.drop, 0), 100)
        if self.points_per_nat is not None:
            rungs = _COARSE_RUNGS if self.start.samples < _FEW_SAMPLES else _FINE_RUNGS
            return tuple((spare + self.coached * _COACHING_POINTS) / self._slope * rung for rung in rungs)
        middle = (spare / _DISAGREEMENT_PER_ROOT_NAT) ** 2 if self.start.metric == "agreement" else spare / 100
        return tuple(middle * rung for rung in _WIDE_RUNGS)

    def likely_worst(self, accuracy: Accuracy, distortion: float) -> float:
        """The drop to expect on other samples, with a margin; never less than the measured one.

        A few hundred samples measure a drop only to about a point. Distortion on calibration data is a second,
        independent witness, so the two are combined by their precisions.
        """
        drop, variance = accuracy.drop, accuracy.drop_error**2
        if self.points_per_nat is not None and variance:
            loss = self._slope * distortion
            forecast = self.start.drop + loss - self.coached * _COACHING_POINTS
            doubt = (_FORECAST_DOUBT * loss) ** 2 + self.start.drop_error**2 + self.coached * _COACHING_DOUBT_POINTS**2
            trust = variance / (variance + doubt)
            drop, variance = drop + trust * (forecast - drop), trust * doubt
        return max(accuracy.drop, drop + _STANDARD_ERRORS * math.sqrt(variance))
