"""Metrics of yes-or-no scores: the area under the ROC curve, and F1. Each sample counts as its weight says."""

import math

import numpy as np

from npu_core.graph import Array


class Ranking:
    """Scores beside whether each sample is positive, sorted once so that resampling is quick."""

    def __init__(self, scores: Array, positive: Array) -> None:
        self._levels = np.unique(scores, return_inverse=True)[1].reshape(-1)
        self._positive = positive.astype(bool)

    def _counts(self, weights: Array) -> tuple[Array, Array]:
        """The positives and the negatives at each score, from the lowest."""
        positives = np.bincount(self._levels, weights * self._positive)
        return positives, np.bincount(self._levels, weights) - positives

    def auc(self, weights: Array) -> float:
        """The chance, in per cent, that a positive outscores a negative. A tie counts half."""
        positives, negatives = self._counts(weights)
        pairs = positives.sum() * negatives.sum()
        return float(100 * positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else math.nan

    def best_f1(self, weights: Array) -> float:
        """At whichever threshold gives the most."""
        positives, negatives = (counts[::-1].cumsum() for counts in self._counts(weights))
        return float(np.max(200 * positives / np.maximum(positives + negatives + positives[-1], 1e-30)))


def f1_by_column(said: Array, positive: Array, weights: Array) -> Array:
    """Per cent, for arrays of samples by labels. NaN for a label that no sample has."""
    present = weights @ positive
    found: Array = 200 * (weights @ (said & positive)) / np.where(present > 0, weights @ said + present, np.nan)
    return found


def mean_of_known(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan
