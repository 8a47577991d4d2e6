"""A metric's value on some samples, with its sampling error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from npu_core.graph import Array
from npu_core.support.metrics import PERCENT, Metric

Z_95 = 1.959964
_RESAMPLES = 100


@dataclass(frozen=True, eq=False)
class Score:
    metric: Metric
    value: float
    per_sample: Array | None = None
    """For a metric that is a mean, whose error then has a formula."""
    resample: Callable[[], Array] | None = None
    """Gives the values on resamples of the data, which are the same ones for every model."""

    @classmethod
    def mean(cls, metric: Metric, per_sample: Array) -> "Score":
        return cls(metric, float(per_sample.mean()), per_sample)

    @classmethod
    def bootstrapped(cls, metric: Metric, weighted: Callable[[Array], float], samples: int) -> "Score":
        """`weighted` gives the metric when each sample counts as many times as its weight says."""

        def resample() -> Array:
            random = np.random.default_rng(0)
            draws = (np.bincount(random.integers(0, samples, samples), minlength=samples) for _ in range(_RESAMPLES))
            return np.array([weighted(weights.astype(np.float64)) for weights in draws])

        return cls(metric, weighted(np.ones(samples)), resample=resample if samples > 1 else None)

    @cached_property
    def _replicates(self) -> Array:
        return self.resample() if self.resample else np.zeros(0)

    @property
    def error(self) -> float | None:
        """The standard error, where it can be known."""
        return _deviation(self._replicates) if self.per_sample is None else _standard_error(self.per_sample)

    @property
    def interval(self) -> tuple[float, float] | None:
        """95% confidence: Wilson's interval for a share, and otherwise from the standard error."""
        values = self.per_sample
        if values is not None and self.metric.unit == PERCENT and np.isin(values, (0, 100)).all():
            return wilson_interval(self.value, len(values))
        if (error := self.error) is None:
            return None
        most = max(100.0, self.value) if self.metric.unit == PERCENT else math.inf
        return self.value - Z_95 * error, min(self.value + Z_95 * error, most)

    def paired_error(self, other: "Score") -> float:
        """The standard error of the difference from `other`, which was measured on the same samples."""
        if self.per_sample is not None and other.per_sample is not None:
            return _standard_error(self.per_sample - other.per_sample) or 0.0
        if self._replicates.shape != other._replicates.shape:
            return 0.0
        return _deviation(self._replicates - other._replicates) or 0.0


@dataclass(frozen=True)
class PartScore:
    """How a model does on one class, or on one of a regressor's outputs."""

    values: Mapping[str, float]
    """By the metric's name. Parts are ranked by the first."""
    cases: int


@dataclass(frozen=True)
class Scorecard:
    """All that a task says of one model's outputs against the labels."""

    scores: tuple[Score, ...]
    """The task's usual metric comes first."""
    cases: int
    """How many things were judged: samples, or for a detector labelled objects."""
    chance: float = 0.0
    """The first score of a model that has learnt nothing."""
    parts: Mapping[int, PartScore] = field(default_factory=dict)
    doubt: str | None = None
    """Why the model and the data seem not to belong together, with the likely cause."""
    blames_labels: bool = False
    """The doubt is about the labels alone, and not about how the samples reach the model."""


def wilson_interval(percent: float, count: int) -> tuple[float, float]:
    share, pull = percent / 100, Z_95**2 / count
    half = Z_95 * math.sqrt(share * (1 - share) / count + pull / (4 * count))
    return 100 * max(share + pull / 2 - half, 0) / (1 + pull), min(100 * (share + pull / 2 + half) / (1 + pull), 100)


def _deviation(values: Array) -> float | None:
    known = values[np.isfinite(values)]  # a resample may lack a class, and so have no value
    return float(known.std(ddof=1)) if len(known) > 1 else None


def _standard_error(values: Array) -> float | None:
    deviation = _deviation(values)
    return None if deviation is None else deviation / math.sqrt(len(values))
