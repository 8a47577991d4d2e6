"""Trains a classifier on labelled calibration data before it is compressed, to win accuracy that can then be spent.

A model that was trained with heavy augmentation often gains a point from one pass over plain samples.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.network import Twin
from npu_core.compress.train.distil import Lesson, Teacher
from npu_core.compress.train.fine_tune import tune
from npu_core.compress.train.kfac import Curvature
from npu_core.support.threads import in_parallel

logger = logging.getLogger(__name__)

_LEAST_SAMPLES = 2000  # fewer would be learnt by heart
_LEAST_AGREEMENT = 0.6  # below this, the labels are probably not the model's classes
_MOST_AGREEMENT = 0.98  # above this, they have nothing left to teach
_TEMPERATURE = 1.5  # so that nothing is gained by mere confidence in memorised samples
_STRIDE = 0.18  # most of a label's loss cannot be trained away


class _Labels:
    def __init__(self, teacher: Teacher, beta: float) -> None:
        self.shard, self.lesson, self._beta = teacher.shard, teacher.labelled, beta

    def compare(self, ends: Sequence[Floats], answers: Sequence[Floats]) -> tuple[float, list[Floats]]:
        logs = log_softmax(ends[0] * (self._beta / _TEMPERATURE), axis=-1)
        return -_TEMPERATURE * float(np.vdot(logs, answers[0])), [self._beta * (np.exp(logs) - answers[0])]

    def marks(self, twin: Twin, lessons: Sequence[Lesson]) -> tuple[float, float]:
        """The mean loss, and the share of right answers."""

        def mark(lesson: Lesson) -> tuple[float, float]:
            ends = twin.forward(lesson.sources)
            return self.compare(ends, lesson.answers)[0], np.sum(ends[0].argmax(-1) == lesson.answers[0].argmax(-1))

        loss, right = np.sum(list(in_parallel(mark, lessons)), axis=0) / sum(len(x.answers[0]) for x in lessons)
        return float(loss), float(right)


def coached(twin: Twin, curvatures: Sequence[Curvature], teacher: Teacher, samples: int) -> Twin | None:
    """A trained copy, if there are labels enough and it does better on those that were kept back."""
    samples = min(samples, teacher.pool_size)
    if not teacher.has_labels or samples < _LEAST_SAMPLES:
        return None
    labels, checks = _Labels(teacher, twin.logit_scales[twin.ends[0]]), teacher.held_out_labelled()
    before, right = labels.marks(twin, checks)
    if not _LEAST_AGREEMENT <= right <= _MOST_AGREEMENT:
        return None
    logger.info("Training on %s labelled samples", f"{samples:,}")
    better = twin.copy()
    tune(better, curvatures, labels, itertools.count(), samples, stride=_STRIDE)
    after, _ = labels.marks(better, checks)
    logger.debug("The loss on labels went from %.4f to %.4f", before, after)
    return better if after < before else None
