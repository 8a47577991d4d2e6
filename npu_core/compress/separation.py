"""Keeps the samples that shape a model's weights apart from those that judge it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_core.compress.train.distil import MOST_POOL_SAMPLES
from npu_core.data import Dataset
from npu_core.graph import Array, Tensor

_BATCH_SAMPLES = 64


def separate(calibration: Dataset, evaluation: Dataset, inputs: Sequence[Tensor]) -> tuple[Dataset, Dataset]:
    """The two data sets without a sample in common, by what the model would be fed and whichever files hold it.

    The calibration data gives up the shared samples if they are at most half of it. Otherwise each gets half of them.
    """
    calibration = calibration.subset(MOST_POOL_SAMPLES)
    ours, theirs = _fingerprints(calibration, inputs), _fingerprints(evaluation, inputs)
    is_shared = np.isin(ours, theirs)
    if not is_shared.any():
        return calibration, evaluation
    shared = ours[is_shared][np.sort(np.unique(ours[is_shared], return_index=True)[1])]
    kept = np.random.default_rng(0).permutation(shared)[: len(shared) // 2 if is_shared.mean() > 0.5 else 0]
    return _only(calibration, ~is_shared | np.isin(ours, kept)), _only(evaluation, ~np.isin(theirs, kept))


def _only(data: Dataset, chosen: Array) -> Dataset:
    return data if chosen.all() else replace(data, indices=data.indices[chosen])


def _fingerprints(data: Dataset, inputs: Sequence[Tensor]) -> Array:
    samples = (sample for batch in data.batches(inputs, _BATCH_SAMPLES) for sample in zip(*batch, strict=True))
    digests = (hashlib.blake2b(b"".join(x.tobytes() for x in sample), digest_size=8).digest() for sample in samples)
    return np.frombuffer(b"".join(digests), np.uint64)
