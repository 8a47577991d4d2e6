"""Metrics: their names, units and directions. This module imports no arrays, so settings and reports can use it."""

from dataclasses import dataclass

PERCENT = "%"


@dataclass(frozen=True)
class Metric:
    name: str
    """What `--metric` and the report's JSON call it."""
    title: str
    unit: str = PERCENT
    """Empty where it is the unit of the user's targets."""
    higher_is_better: bool = True
    against_labels: bool = True
    """False for closeness to the original's outputs, which is not accuracy."""

    @property
    def is_percentage(self) -> bool:
        """Whether it is an accuracy in the usual sense: against labels, in per cent, and the higher the better."""
        return self.against_labels and self.higher_is_better and self.unit == PERCENT

    def worsening(self, before: float, after: float) -> float:
        """How much worse `after` is, free of the rounding that would turn exactly 1 into 1.0000000001."""
        return round(before - after if self.higher_is_better else after - before, 9)

    def format(self, value: float) -> str:
        return f"{value:.2f}%" if self.unit == PERCENT else f"{value:.4g} {self.unit}".strip()

    def format_drop(self, drop: float) -> str:
        return f"{drop:.2f} points" if self.unit == PERCENT else self.format(drop)


TOP1 = Metric("top1", "top-1 accuracy")
TOP5 = Metric("top5", "top-5 accuracy")
AUC = Metric("auc", "AUC")
F1 = Metric("f1", "F1")
MAP50_95 = Metric("map50_95", "mAP50-95")
MAP50 = Metric("map50", "mAP50")
MEAN_IOU = Metric("miou", "mean IoU")
R2 = Metric("r2", "R²")
MAE = Metric("mae", "MAE", "", higher_is_better=False)
RMSE = Metric("rmse", "RMSE", "", higher_is_better=False)

AGREEMENT = Metric("agreement", "agreement with the original's answers", against_labels=False)
SIGNAL = Metric("signal", "closeness to the original's outputs", against_labels=False)
DETECTIONS = Metric("detections", "mAP50-95 against the original's detections", against_labels=False)
MASKS = Metric("masks", "mean IoU against the original's masks", against_labels=False)

LABELLED = {metric.name: metric for metric in (TOP1, TOP5, AUC, F1, MAP50_95, MAP50, MEAN_IOU, R2, MAE, RMSE)}
UNLABELLED = {metric.name: metric for metric in (AGREEMENT, SIGNAL, DETECTIONS, MASKS)}
