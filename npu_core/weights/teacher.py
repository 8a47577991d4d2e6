"""What the original model answers on calibration samples, and how far a changed model is from that.

Distortion is the Kullback-Leibler divergence, in nats, for an end that a softmax reads, and noise power over signal
power for any other. Labels are never used.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from npu_core.data import Dataset
from npu_core.evaluate import Evaluator
from npu_core.graph import Array, Tensor
from npu_core.weights.blending import blend
from npu_core.weights.threads import in_parallel
from npu_core.weights.twin.kernels import Floats
from npu_core.weights.twin.network import Twin

#: Softer probabilities let confident samples count too. Calibration data is often memorised, so most are confident.
TEMPERATURE = 2.0
_POOL_VALUES, _POOL_SAMPLES = 2**26, 2**14
_SHARD_WORK = 2**30


@dataclass(frozen=True)
class Lesson:
    """A few samples: the twin's sources, and the original's values at its ends."""

    sources: list[Floats]
    answers: list[Floats]


class Teacher:
    """Holds a bounded pool of samples, however large the data set, and keeps some of them back to measure with."""

    def __init__(self, original: Twin, calibration: Dataset, *, most_samples: int, most_held_out: int) -> None:
        self._twin, self._inputs = original, original.graph.inputs
        self.shard = int(np.clip(_SHARD_WORK // original.work_per_sample, 2, 8))
        """Samples that pass through a twin together."""
        self._is_whole = set(original.sources) <= set(self._inputs)
        room = min(most_samples, _POOL_SAMPLES, max(16, _POOL_VALUES // sum(t.size for t in self._inputs)))
        samples = calibration.arrays(self._inputs, room)
        order = np.random.default_rng(0).permutation(len(samples[0]))
        held = min(len(order) // 5, most_held_out)
        self._pool = [values[order[held:]] for values in samples]
        # With too few samples to spare any, the measure is optimistic, and only the evaluation data can tell.
        kept = [values[order[: held or self.shard]] for values in samples]
        starts = range(0, len(kept[0]), self.shard)
        self._held_out = list(in_parallel(lambda i: self._lesson([v[i : i + self.shard] for v in kept]), starts))
        self._scales = [original.logit_scales.get(end) for end in original.ends]
        answers = zip(*(lesson.answers for lesson in self._held_out), strict=True)
        self._powers = [_power(np.concatenate(parts), end) for parts, end in zip(answers, original.ends, strict=True)]

    @property
    def classifies(self) -> bool:
        return len(self._scales) == 1 and self._scales[0] is not None

    @property
    def pool_size(self) -> int:
        return len(self._pool[0])

    def draw(self, number: int) -> list[Floats]:
        """The sources of the shard with this number. After one pass over the pool, samples are shifted and mixed."""
        places = number * self.shard + np.arange(self.shard)
        samples = [values[places % self.pool_size] for values in self._pool]
        if places[0] >= self.pool_size:
            random = np.random.default_rng(number)
            others = random.integers(self.pool_size, size=self.shard)
            samples = blend(samples, [values[others] for values in self._pool], self._inputs, random)
        return self._sources(samples)

    def lesson(self, number: int) -> Lesson:
        sources = self.draw(number)
        return Lesson(sources, self._twin.forward(sources))

    def _lesson(self, samples: Sequence[Array]) -> Lesson:
        sources = self._sources(samples)
        return Lesson(sources, self._twin.forward(sources))

    def _sources(self, samples: Sequence[Array]) -> list[Floats]:
        if self._is_whole:
            stored = [samples[self._inputs.index(tensor)] for tensor in self._twin.sources]
        else:
            stored = Evaluator(self._twin.model).run(samples, self._twin.sources)
        return [tensor.dequantise(values) for tensor, values in zip(self._twin.sources, stored, strict=True)]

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
                chances = np.exp(log_softmax(end * (scale / TEMPERATURE), axis=-1))
                noise = np.sqrt(chances) * signs
                weight = scale * (end.shape[-1] / (end[0].size * len(ends) * TEMPERATURE)) ** 0.5
                found.append(weight * (noise - chances * noise.sum(-1, keepdims=True)))
        return found

    def distortion(self, student: Twin) -> float:
        """The mean over the samples that were kept back."""
        sums = in_parallel(lambda one: self.compare(student.forward(one.sources), one.answers)[0], self._held_out)
        return sum(sums) / sum(len(lesson.answers[0]) for lesson in self._held_out)


def _power(values: Floats, end: Tensor) -> float:
    """How much an end varies from sample to sample, and at least its own rounding noise."""
    floor = end.q.scale**2 / 12 if end.quantisation else 1e-12
    return max(float(values.var(axis=0).mean() if len(values) > 1 else values.var()), floor)
