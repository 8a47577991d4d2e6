"""Keeps the samples that shape a model's weights apart from those that judge it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_core.compress.train.distil import MOST_POOL_SAMPLES
from npu_core.data import Dataset
from npu_core.graph import Array, Tensor


def separate(calibration: Dataset, evaluation: Dataset, inputs: Sequence[Tensor]) -> tuple[Dataset, Dataset]:
    """The two data sets without a sample in common, by what the model would be fed and whichever files hold it.

    The calibration data gives up the shared samples if they are at most half of it. Otherwise each gets half of them.
    """
    calibration = calibration.subset(MOST_POOL_SAMPLES)
    ours, theirs = calibration.fingerprints(inputs), evaluation.fingerprints(inputs)
    is_shared = np.isin(ours, theirs)
    if not is_shared.any():
        return calibration, evaluation
    shared = ours[is_shared][np.sort(np.unique(ours[is_shared], return_index=True)[1])]
    kept = np.random.default_rng(0).permutation(shared)[: len(shared) // 2 if is_shared.mean() > 0.5 else 0]
    return _only(calibration, ~is_shared | np.isin(ours, kept)), _only(evaluation, ~np.isin(theirs, kept))


def _only(data: Dataset, chosen: Array) -> Dataset:
    return data if chosen.all() else replace(data, indices=data.indices[chosen])
