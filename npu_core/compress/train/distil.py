"""What the original model answers on calibration samples, and how far a changed model is from that.

Distortion is the Kullback-Leibler divergence, in nats, for an end that a softmax reads, and noise power over signal
power for any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax, softmax

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.network import Twin
from npu_core.compress.train.augment import blend
from npu_core.data import Dataset
from npu_core.evaluate import Evaluator
from npu_core.graph import Array, Tensor
from npu_core.support.threads import in_parallel

#: Softer probabilities let confident samples count too. Calibration data is often memorised, so most are confident.
TEMPERATURE = 2.0
_POOL_VALUES, _POOL_SAMPLES = 2**26, 2**14
_SHARD_WORK = 2**30
_MARGIN_SAMPLES = 320
_LARGE_POOL = 4000  # too many to learn by heart, so a student is best spent on samples like the real ones


@dataclass(frozen=True)
class Lesson:
    """A few samples: the twin's sources, and the original's values at its ends."""

    sources: list[Floats]
    answers: list[Floats]


class Teacher:
    """Holds a bounded pool of samples, however large the data set, and keeps some of them back to measure with."""

    def __init__(self, original: Twin, calibration: Dataset, *, most_samples: int, most_held_out: int) -> None:
        self._original, self._inputs = original, original.graph.inputs
        self.shard = int(np.clip(_SHARD_WORK // original.work_per_sample, 2, 8))
        """Samples that pass through a twin together."""
        self._is_whole = set(original.sources) <= set(self._inputs)
        self._scales = [original.logit_scales.get(end) for end in original.ends]
        room = min(most_samples, _POOL_SAMPLES, max(16, _POOL_VALUES // sum(t.size for t in self._inputs)))
        self._data = calibration.subset(room)
        self._samples = self._data.arrays(self._inputs)
        order = np.random.default_rng(0).permutation(len(self._data))
        held = min(len(order) // 5, most_held_out)
        # With too few samples to spare any, the measure is optimistic, and only the evaluation data can tell.
        self._pool, kept = order[held:], order[: held or self.shard]
        self._kept = np.split(kept, range(self.shard, len(kept), self.shard))
        self.follow(original)
        answers = zip(*(lesson.answers for lesson in self._held_out), strict=True)
        self._powers = [
            _power(np.concatenate(parts), end) if scale is None else _doubt(np.concatenate(parts), scale)
            for parts, end, scale in zip(answers, original.ends, self._scales, strict=True)
        ]

    def follow(self, twin: Twin) -> None:
        """Take the answers from this twin, which must not change afterwards."""
        self._twin = twin
        self._held_out = list(in_parallel(lambda places: self._lesson(self._sources(self._take(places))), self._kept))

    @property
    def classifies(self) -> bool:
        """Whether the only end is one list of scores for a softmax."""
        ends = self._original.ends
        return len(ends) == 1 and self._scales[0] is not None and ends[0].size == ends[0].shape[-1] > 1

    @property
    def has_labels(self) -> bool:
        labels = self._data.labels if self.classifies else None
        return labels is not None and labels.size == len(labels) and labels.max() < self._original.ends[0].size

    @property
    def pool_size(self) -> int:
        return len(self._pool)

    def points_per_nat(self) -> float:
        """For a classifier, the accuracy that distortion costs if the model's probabilities are true.

        Noise of variance v on the margin between the two best classes loses density × v ÷ 8 of the samples, where the
        density is that of margins near zero; and it distorts by v × (1 − Σ probability²) ÷ (4 × TEMPERATURE).
        """
        shards = range(min(self.pool_size, _MARGIN_SAMPLES) // self.shard)
        more = in_parallel(lambda number: self._lesson(self.draw(number)), shards)
        logits = np.concatenate([lesson.answers[0] for lesson in (*self._held_out, *more)])
        logits = np.sort(logits.reshape(len(logits), -1) * (self._scales[0] or 1), axis=1)
        doubts = expit(logits[:, -2] - logits[:, -1])
        density = 2 * np.mean(doubts * (1 - doubts))
        return float(100 * density * TEMPERATURE / (2 * _doubt(logits, 1)))

    def draw(self, number: int) -> list[Floats]:
        """The sources of the shard with this number. After one pass over the pool, samples are shifted and mixed."""
        if number * self.shard >= self.pool_size:
            return self._blended(number)
        return self._sources(self._take(self._places(number)))

    def lesson(self, number: int) -> Lesson:
        """Always of varied samples, which lie nearer to the model's decisions than plain ones."""
        return self._lesson(self._blended(number))

    def _blended(self, number: int) -> list[Floats]:
        random = np.random.default_rng(number)
        samples, others = self._take(self._places(number)), self._take(random.choice(self._pool, self.shard))
        return self._sources(blend(samples, others, self._inputs, random, gently=self.pool_size >= _LARGE_POOL))

    def labelled(self, number: int) -> Lesson:
        """A shard as it is in the data, with its labels for answers."""
        return self._labelled(self._places(number))

    def held_out_labelled(self) -> list[Lesson]:
        return [self._labelled(places) for places in self._kept]

    def _places(self, number: int) -> Array:
        return self._pool.take(number * self.shard + np.arange(self.shard), mode="wrap")

    def _take(self, places: Array) -> list[Array]:
        return [values[places] for values in self._samples]

    def _lesson(self, sources: list[Floats]) -> Lesson:
        return Lesson(sources, self._twin.forward(sources))

    def _labelled(self, places: Array) -> Lesson:
        end, labels = self._original.ends[0], np.asarray(self._data.labels)[places].reshape(-1, 1)
        answers = (labels == np.arange(end.size)).astype(np.float32).reshape(-1, *end.shape)
        return Lesson(self._sources(self._take(places)), [answers])

    def _sources(self, samples: Sequence[Array]) -> list[Floats]:
        if self._is_whole:
            stored = [samples[self._inputs.index(tensor)] for tensor in self._original.sources]
        else:
            stored = Evaluator(self._original.model).run(samples, self._original.sources)
        return [tensor.dequantise(values) for tensor, values in zip(self._original.sources, stored, strict=True)]

    def compare(self, ends: Sequence[Floats], answers: Sequence[Floats]) -> tuple[float, list[Floats]]:
        """Distortion, summed over the samples, and its gradients."""
        total, gradients = 0.0, []
        for found, answer, scale, power in zip(ends, answers, self._scales, self._powers, strict=True):
            if scale is None:
                weight = 1 / (power * found[0].size * len(ends))
                total += weight * float(np.square(found - answer).sum())
                gradients.append(2 * weight * (found - answer))
            else:
                weight = found.shape[-1] / (found[0].size * len(ends))
                ours, theirs = (log_softmax(x * (scale / TEMPERATURE), axis=-1) for x in (found, answer))
                total += weight * TEMPERATURE * float((np.exp(theirs) * (theirs - ours)).sum())
                gradients.append(weight * scale * (np.exp(ours) - np.exp(theirs)))
        return total, gradients

    def probes(self, ends: Sequence[Floats], random: np.random.Generator) -> list[Floats]:
        """Random gradients whose covariance is the second derivative of distortion."""
        found = []
        for end, scale, power in zip(ends, self._scales, self._powers, strict=True):
            signs = random.integers(2, size=end.shape).astype(np.float32) * 2 - 1
            if scale is None:
                found.append(signs * (2 / (power * end[0].size * len(ends))) ** 0.5)
            else:
                # Doubtful samples hold nearly all of the curvature, but look like any others inside the network.
                # Giving every sample their mean weight makes all of them count.
                chances = _softened(end, scale)
                noise = np.sqrt(chances) * signs
                noise -= chances * noise.sum(-1, keepdims=True)
                noise /= np.linalg.norm(noise, axis=-1, keepdims=True) + 1e-12
                weight = scale * (power * end.shape[-1] / (end[0].size * len(ends) * TEMPERATURE)) ** 0.5
                found.append((weight * noise).astype(np.float32))
        return found

    def distortion(self, student: Twin, shards: int | None = None) -> float:
        """The mean over the samples that were kept back, or over their first `shards`."""
        lessons = self._held_out[:shards]
        sums = in_parallel(lambda one: self.compare(student.forward(one.sources), one.answers)[0], lessons)
        return sum(sums) / sum(len(lesson.answers[0]) for lesson in lessons)


def _softened(logits: Floats, beta: float) -> Array:
    return np.asarray(softmax(logits.astype(np.float64) * (beta / TEMPERATURE), axis=-1))


def _doubt(logits: Floats, beta: float) -> float:
    """The mean of 1 − Σ probability², which is the trace of a softmax's curvature."""
    return max(1 - float(np.square(_softened(logits, beta)).sum(axis=-1).mean()), 1e-3)


def _power(values: Floats, end: Tensor) -> float:
    """How much an end varies from sample to sample, and at least its own rounding noise."""
    floor = end.q.scale**2 / 12 if end.quantisation else 1e-12
    return max(float(values.var(axis=0).mean() if len(values) > 1 else values.var()), floor)
