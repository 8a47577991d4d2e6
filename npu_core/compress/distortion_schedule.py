"""The distortions to try, which are fixed before any candidate is judged."""

from __future__ import annotations

from dataclasses import dataclass, replace

from npu_core.compress.parameters import CompressionParameters
from npu_core.support.metrics import AGREEMENT, DETECTIONS, MAP50, MAP50_95, MASKS, PERCENT, TOP1
from npu_core.tasks import Accuracy


@dataclass(frozen=True)
class Outlook:
    """What the calibration data says about the cost of distortion."""

    points_per_nat: float | None = None
    """Of a classifier's top-1 accuracy."""
    is_detection: bool = False
    """Whether distortion is the detection loss."""
    is_label_trained: bool = False


@dataclass(frozen=True)
class DistortionSchedule:
    allowed_drop: float
    start: Accuracy
    """Of the model before compression, which quantising may already have cost something."""
    outlook: Outlook
    parameters: CompressionParameters
    piloted_points_per_nat: float | None = None
    """What distortion cost a pilot, on the calibration data's labels."""

    @property
    def pilot_level(self) -> float | None:
        """The distortion of a pilot, if one is called for: a model so damaged that few samples measure its drop well.

        It gives a detector the forecast that a classifier has from its probabilities.
        """
        is_noisy = self.start.samples < self.parameters.few_samples
        is_wanted = is_noisy and self.outlook.is_detection and self.start.measure in (MAP50_95, MAP50)
        return self.parameters.pilot_nats if is_wanted else None

    def with_pilot(self, distortion: float, before: Accuracy, after: Accuracy) -> DistortionSchedule:
        """The schedule once a pilot has been measured, unless its drop is lost in the noise or nears all there is."""
        drop, parameters = after.drop - before.drop, self.parameters
        least, most = parameters.pilot_errors * after.drop_error, parameters.pilot_most_share * before.value
        if after.measure != self.start.measure or not (0 < least <= drop <= most and distortion > 0):
            return self
        # Small distortions cost a little more for each nat, so the rate is taken where the allowance is just spent.
        spare = self.allowed_drop - max(self.start.drop, 0)
        drop *= max(self.start.value / before.value, 1)  # a detector that scores more has more to lose
        reach = distortion * min(spare / drop, 1) ** (1 / parameters.pilot_exponent)
        return replace(self, piloted_points_per_nat=min(spare, drop) / reach)

    @property
    def _points_per_nat(self) -> float | None:
        if self.piloted_points_per_nat:
            return self.piloted_points_per_nat
        slope, (least, most) = self.outlook.points_per_nat, self.parameters.plausible_points_per_nat
        return None if slope is None or self.start.measure != TOP1 else min(max(slope, least), most)

    def forecast_loss(self, distortion: float) -> float | None:
        """The points that a distortion should cost, where calibration data can foretell that.

        It cannot after training on labels: the original may have memorised that data, which hides what was won.
        """
        slope = self._points_per_nat
        return None if slope is None or self.outlook.is_label_trained else slope * distortion

    @property
    def levels(self) -> tuple[float, ...]:
        """Rising distortions, around the one that should just spend the allowed drop."""
        parameters, start, metric = self.parameters, self.start, self.start.measure
        spare, size = self.allowed_drop - max(start.drop, 0), abs(start.original)
        spare = min(spare, 100) if metric.unit == PERCENT else spare
        shares = parameters.wide_levels
        if self.piloted_points_per_nat:
            middle, shares = spare / self.piloted_points_per_nat, parameters.piloted_levels
        elif slope := self._points_per_nat:
            shares = parameters.coarse_levels if start.samples < parameters.few_samples else parameters.fine_levels
            middle = (spare + self.outlook.is_label_trained * parameters.label_training_reach) / slope
        elif self.outlook.is_detection and metric in (MAP50_95, MAP50):
            middle, shares = spare / max(size, spare) * parameters.detection_nats, parameters.detection_levels
        elif metric in (AGREEMENT, DETECTIONS, MASKS):
            middle = (spare / parameters.disagreement_per_root_nat) ** 2
        elif metric.unit == PERCENT:
            middle = spare / 100
        else:
            middle = spare / max(size, spare) * parameters.usual_error_share
        return tuple(middle * share for share in shares)
