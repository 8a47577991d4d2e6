"""Supervised fine-tuning of a classifier before it is compressed, to win accuracy that can then be spent.

A model that was trained with heavy augmentation often gains a point from one pass over plain samples.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import DEFAULTS, CompressionParameters
from npu_core.compress.train.distil import Batch, Teacher
from npu_core.compress.train.fine_tune import fine_tune
from npu_core.compress.train.kfac import Fishers, for_copy
from npu_core.support.threads import parallel_map

logger = logging.getLogger(__name__)

_LEAST_SAMPLES = 2000  # fewer would be learnt by heart
_LEAST_AGREEMENT = 0.6  # below this, the labels are probably not the model's classes
_MOST_AGREEMENT = 0.98  # above this, they have nothing left to teach


class _CrossEntropy:
    def __init__(self, teacher: Teacher, beta: float, temperature: float) -> None:
        self.micro_batch_size, self.batch = teacher.micro_batch_size, teacher.labelled
        self._beta, self._temperature = beta, temperature

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        logs = log_softmax(outputs[0] * (self._beta / self._temperature), axis=-1)
        return -self._temperature * float(np.vdot(logs, targets[0])), [self._beta * (np.exp(logs) - targets[0])]

    def metrics(self, network: FloatModel, batches: Sequence[Batch]) -> tuple[float, float]:
        """The mean loss, and the share of right answers."""

        def measure_batch(batch: Batch) -> tuple[float, float]:
            outputs = network.forward(batch.sources)
            right = np.sum(outputs[0].argmax(-1) == batch.targets[0].argmax(-1))
            return self.compare(outputs, batch.targets)[0], right

        loss, right = np.sum(parallel_map(measure_batch, batches), axis=0) / sum(len(x.targets[0]) for x in batches)
        return float(loss), float(right)


def train_on_labels(
    network: FloatModel, fishers: Fishers, teacher: Teacher, samples: int, parameters: CompressionParameters = DEFAULTS
) -> FloatModel | None:
    """A trained copy, if there are labels enough and it does better on those that were held out."""
    samples = min(samples, teacher.pool_size)
    if teacher.classifier is None or not teacher.has_labels or samples < _LEAST_SAMPLES:
        return None
    loss = _CrossEntropy(teacher, teacher.classifier.beta, parameters.label_temperature)
    checks = teacher.held_out_labelled()
    before, right = loss.metrics(network, checks)
    if not _LEAST_AGREEMENT <= right <= _MOST_AGREEMENT:
        return None
    logger.info("Training on %s labelled samples", f"{samples:,}")
    better = network.copy()
    fishers = for_copy(fishers, network, better)
    fine_tune(better, fishers, loss, itertools.count(), samples, parameters.label_step_scale, parameters=parameters)
    after, _ = loss.metrics(better, checks)
    logger.debug("The loss on labels went from %.4f to %.4f", before, after)
    return better if after < before else None
