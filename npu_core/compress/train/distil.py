"""The teacher: the original model's answers on calibration samples, and a changed model's distortion from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import DEFAULTS, CompressionParameters
from npu_core.compress.train.augment import Augmentation
from npu_core.compress.train.choose_loss import choose_divergence, class_scores, task_name
from npu_core.compress.train.losses import SoftmaxDivergence
from npu_core.data import Dataset
from npu_core.evaluate import Evaluator
from npu_core.graph import Array
from npu_core.support.threads import parallel_map
from npu_core.tasks import Task

MOST_POOL_SAMPLES, _POOL_VALUES = 2**14, 2**26
_MICRO_BATCH_WORK = 2**30
_MARGIN_SAMPLES, _FEW_MICRO_BATCHES = 320, 4
_PROBABILITY_FLOOR = 4 / 256  # below a few steps of an 8-bit probability, differences are only rounding


@dataclass(frozen=True)
class Batch:
    """A few samples: a float model's sources, and the targets for its outputs."""

    sources: list[Floats]
    targets: list[Floats]


class Teacher:
    """The source of training batches. It holds a bounded pool of samples, and holds some out to measure with.

    `task` says what the outputs are. Without it, the graph alone decides how they are compared.
    """

    def __init__(
        self,
        original: FloatModel,
        calibration: Dataset,
        task: Task | None = None,
        *,
        most_samples: int,
        most_held_out: int,
        parameters: CompressionParameters = DEFAULTS,
    ) -> None:
        self._original, self._inputs = original, original.graph.inputs
        self.micro_batch_size = size = int(np.clip(_MICRO_BATCH_WORK // original.work_per_sample, 2, 8))
        """Samples that pass through a float model together."""
        count = min(most_samples, MOST_POOL_SAMPLES, max(16, _POOL_VALUES // sum(t.size for t in self._inputs)))
        self._data = calibration.subset(count)
        self._samples = self._data.arrays(self._inputs)
        order = np.random.default_rng(0).permutation(len(self._data))
        held = min(len(order) // 5, most_held_out)
        # With too few samples to spare any, the measure is optimistic, and only the evaluation data can tell.
        self._pool, kept = order[held:], order[: held or size]
        self._kept = np.split(kept, range(size, len(kept), size))
        self.follow(original)
        self.divergence = choose_divergence(original, task, self._held_out_targets(), parameters)
        self.classifier: SoftmaxDivergence | None = class_scores(original, self.divergence)
        """The divergence, if the only output is one list of class scores."""
        is_large, detects = self.pool_size >= parameters.large_pool, task_name(task) == "detect"
        self._augmentation = Augmentation(
            parameters.gentle_shift if is_large else parameters.shift,
            parameters.gentle_mixup_alpha if is_large or detects else parameters.mixup_alpha,  # mixup hides objects
            1.0 if is_large else parameters.zoom,
        )

    def follow(self, network: FloatModel) -> None:
        """Take the targets from this model, which must not change afterwards."""
        self._network = network
        self._held_out = parallel_map(lambda places: self._batch(self._sources(self._take(places))), self._kept)

    @property
    def has_labels(self) -> bool:
        labels = self._data.labels if self.classifier else None
        return labels is not None and labels.size == len(labels) and labels.max() < self._original.outputs[0].size

    @property
    def pool_size(self) -> int:
        return len(self._pool)

    def points_per_nat(self) -> float | None:
        """For a classifier, the top-1 accuracy that distortion should cost."""
        if self.classifier is None:
            return None
        numbers = range(min(self.pool_size, _MARGIN_SAMPLES) // self.micro_batch_size)
        more = parallel_map(lambda number: self._batch(self.draw(number)), numbers)
        logits = np.concatenate([batch.targets[0] for batch in (*self._held_out, *more)])
        places = np.concatenate([*self._kept, *map(self._places, numbers)])
        labels = np.asarray(self._data.labels).reshape(-1)[places] if self.has_labels else None
        return self.classifier.points_per_nat(logits, labels)

    def draw(self, number: int) -> list[Floats]:
        """The sources of the micro-batch with this number. After one pass over the pool, they are augmented."""
        if number * self.micro_batch_size >= self.pool_size:
            return self._augmented(number)
        return self._sources(self._take(self._places(number)))

    def few_sources(self) -> list[Floats]:
        """The sources of the first few micro-batches, as one."""
        return [np.concatenate(parts) for parts in zip(*map(self.draw, range(_FEW_MICRO_BATCHES)), strict=True)]

    def batch(self, number: int) -> Batch:
        """A micro-batch to train on. It is always augmented, which puts samples nearer to the model's decisions."""
        return self._batch(self._augmented(number))

    def labelled(self, number: int) -> Batch:
        """A micro-batch as it is in the data, with its labels for targets."""
        return self._labelled(self._places(number))

    def held_out_labelled(self) -> list[Batch]:
        return [self._labelled(places) for places in self._kept]

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        return self.divergence.compare(outputs, targets)

    def distortion(self, student: FloatModel, micro_batches: int | None = None) -> float:
        """The mean loss on the held-out samples, or on their first `micro_batches`."""
        return self._mean_loss(student, self._held_out[:micro_batches])

    def pool_distortion(self, student: FloatModel) -> float:
        """The mean loss on the calibration data as a whole, most of which the student was fitted to."""
        numbers = range(min(self.pool_size, _MARGIN_SAMPLES) // self.micro_batch_size)
        losses = parallel_map(lambda number: self._mean_loss(student, [self._batch(self.draw(number))]), numbers)
        return float(np.mean([*losses, *[self.distortion(student)] * len(self._held_out)]))

    def _mean_loss(self, student: FloatModel, batches: Sequence[Batch]) -> float:
        sums = parallel_map(lambda one: self.compare(student.forward(one.sources), one.targets)[0], batches)
        return sum(sums) / sum(len(batch.targets[0]) for batch in batches)

    def integer_distortion(self, model: bytes) -> float:
        """The mean loss of a finished file's own outputs on the held-out samples, rounding of activations included.

        A classifier's probabilities are compared as they are, so it shows if they no longer sum to one.
        """
        evaluator, graph, places = Evaluator(model), self._original.graph, np.concatenate(self._kept)
        stored = zip(evaluator.model.graph.outputs, evaluator.run(self._take(places)), strict=True)
        found = dict(zip(graph.outputs, (tensor.dequantise(values) for tensor, values in stored), strict=True))
        targets = self._held_out_targets()
        if self.classifier and self._original.logit_scales and len(found) == 1:
            wanted = softmax(targets[0] * self.classifier.beta, axis=-1)
            given = found[graph.outputs[0]].reshape(wanted.shape)
            return float((np.square(given - wanted) / (given + wanted + _PROBABILITY_FLOOR)).sum()) / len(places)
        outputs = [found.get(tensor, target) for tensor, target in zip(self._original.outputs, targets, strict=True)]
        return self.compare(outputs, targets)[0] / len(places)

    def _held_out_targets(self) -> list[Floats]:
        return [np.concatenate(parts) for parts in zip(*(batch.targets for batch in self._held_out), strict=True)]

    def _augmented(self, number: int) -> list[Floats]:
        random = np.random.default_rng(number)
        samples, others = self._take(self._places(number)), self._take(random.choice(self._pool, self.micro_batch_size))
        return self._sources(self._augmentation.apply(samples, others, self._inputs, random))

    def _places(self, number: int) -> Array:
        return self._pool.take(number * self.micro_batch_size + np.arange(self.micro_batch_size), mode="wrap")

    def _take(self, places: Array) -> list[Array]:
        return [values[places] for values in self._samples]

    def _batch(self, sources: list[Floats]) -> Batch:
        return Batch(sources, self._network.forward(sources))

    def _labelled(self, places: Array) -> Batch:
        output, labels = self._original.outputs[0], np.asarray(self._data.labels)[places].reshape(-1, 1)
        targets = (labels == np.arange(output.size)).astype(np.float32).reshape(-1, *output.shape)
        return Batch(self._sources(self._take(places)), [targets])

    def _sources(self, samples: Sequence[Array]) -> list[Floats]:
        sources = self._original.sources
        if set(sources) <= set(self._inputs):
            stored = [samples[self._inputs.index(tensor)] for tensor in sources]
        else:
            stored = Evaluator(self._original.model).run(samples, sources)
        return [tensor.dequantise(values) for tensor, values in zip(sources, stored, strict=True)]
