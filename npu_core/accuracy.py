"""How well a model answers, alone and beside the model as it was given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from npu_core.graph import Array
from npu_core.support.errors import InputError

Metric = Literal["top1", "agreement", "signal", "custom"]
UserMetric = Callable[[list[Array], Array | None], object]
"""Takes the real-valued outputs and the labels; gives a percentage, or one for each sample."""

Z_95 = 1.959964
_MOST_DECIBELS = 200.0


@dataclass(frozen=True)
class Accuracy:
    """Per cent. "top1" is against labels. Without labels, "agreement" is how often a classifier picks the original's
    class, and "signal" is 100 × (1 − noise power ÷ signal power) of any other model's outputs."""

    metric: Metric
    value: float
    original: float
    samples: int
    interval: tuple[float, float] | None
    """95% confidence, for `value`."""
    drop_error: float
    """The standard error of `drop`, from the samples' paired differences."""
    agreement: float | None
    snr_db: float

    @property
    def drop(self) -> float:
        """Points below the original, free of the rounding that would turn exactly 1 into 1.0000000001."""
        return round(self.original - self.value, 9)


def measure_accuracy(
    outputs: Sequence[Array],
    original: Sequence[Array],
    labels: Array | None = None,
    user_metric: UserMetric | None = None,
) -> Accuracy:
    """Outputs are real values with a leading sample axis."""
    count = len(outputs[0])
    signal, noise = _powers(outputs, original)
    snr_db = _MOST_DECIBELS if not noise.any() else 10 * math.log10(max(signal.sum() / noise.sum(), 1e-20))
    classifier = is_classifier([output.shape[1:] for output in outputs])
    agreed = 100.0 * (_classes(outputs[0]) == _classes(original[0])) if classifier else None
    metric: Metric
    if user_metric is not None:
        metric, ours, theirs = "custom", _custom(user_metric, outputs, labels), _custom(user_metric, original, labels)
    elif labels is not None:
        metric, ours, theirs = "top1", _top1(outputs, labels), _top1(original, labels)
    elif agreed is not None and outputs[0][0].size > 1:
        metric, ours, theirs = "agreement", agreed, np.full(count, 100.0)
    else:
        metric, ours, theirs = "signal", 100 * (1 - noise / max(signal.mean(), 1e-30)), np.full(count, 100.0)
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        raise InputError(
            "The accuracy is not a number: the model's outputs or the metric's result hold NaN or infinity."
        )
    value = round(float(ours.mean()), 9)
    interval = None
    if metric in ("top1", "agreement") and np.isin(ours, (0, 100)).all():
        interval = wilson_interval(value, count)
    elif len(ours) > 1:
        interval = (value - Z_95 * _standard_error(ours), value + Z_95 * _standard_error(ours))
    agreement = None if agreed is None else float(agreed.mean())
    return Accuracy(
        metric,
        value,
        round(float(theirs.mean()), 9),
        count,
        interval,
        _standard_error(theirs - ours),
        agreement,
        snr_db,
    )


def is_classifier(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether outputs of these shapes are one list of scores."""
    return len(shapes) == 1 and math.prod(shapes[0]) == max(shapes[0], default=1)


def wilson_interval(percent: float, count: int) -> tuple[float, float]:
    share, pull = percent / 100, Z_95**2 / count
    half = Z_95 * math.sqrt(share * (1 - share) / count + pull / (4 * count))
    return 100 * max(share + pull / 2 - half, 0) / (1 + pull), min(100 * (share + pull / 2 + half) / (1 + pull), 100)


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else 0.0


def _powers(outputs: Sequence[Array], original: Sequence[Array]) -> tuple[Array, Array]:
    """For each sample. Every output counts alike, whatever its units and size."""
    count = len(outputs[0])
    signal, noise = np.zeros(count), np.zeros(count)
    for ours, theirs in zip(outputs, original, strict=True):
        wanted = theirs.reshape(count, -1).astype(np.float32)
        power = np.square(wanted).sum(axis=1, dtype=np.float64)
        weight = 1 / max(float(power.mean()), 1e-30)
        signal += weight * power
        noise += weight * np.square(ours.reshape(count, -1) - wanted).sum(axis=1, dtype=np.float64)
    return signal, noise


def _classes(scores: Array) -> Array:
    flat = scores.reshape(len(scores), -1)
    classes: Array = flat.argmax(axis=1) if flat.shape[1] > 1 else (flat[:, 0] > 0.5).astype(np.int64)
    return classes


def _top1(outputs: Sequence[Array], labels: Array) -> Array:
    """One label to a sample, or one to each position of a map of scores."""
    scores, count = outputs[0], len(outputs[0])
    positions = labels[0].size
    classes = scores[0].size if positions == 1 and is_classifier([scores.shape[1:]]) else scores.shape[-1]
    if (
        len(outputs) > 1
        or len(labels) != count
        or positions * classes != scores[0].size
        or labels.dtype.kind not in "iub"
    ):
        shapes = ", ".join(str(list(output.shape[1:])) for output in outputs)
        raise InputError(
            f"Labels of shape {list(labels.shape)} are not classes for outputs of shape {shapes}. "
            "Give your own metric with --metric, or data without labels to compare with the original."
        )
    if labels.min() < 0 or labels.max() >= max(classes, 2):
        raise InputError(f"The labels run from {labels.min()} to {labels.max()}, but the model has {classes} classes.")
    right = _classes(scores.reshape(count * positions, classes)) == labels.reshape(-1)
    return np.asarray(100.0 * right.reshape(count, -1).mean(axis=1))


def _custom(metric: UserMetric, outputs: Sequence[Array], labels: Array | None) -> Array:
    try:
        result = np.asarray(metric(list(outputs), labels))
        scores = np.atleast_1d(100.0 * result if result.dtype == bool else result.astype(np.float64))
    except Exception as error:
        raise InputError(f"The accuracy metric failed: {error!r}") from error
    if scores.shape not in ((1,), (len(outputs[0]),)):
        raise InputError(
            f"The metric must give one percentage, or one for each sample, not the shape {list(scores.shape)}."
        )
    return scores
