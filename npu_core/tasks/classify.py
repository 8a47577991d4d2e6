"""Classification: one class for each sample, or for each step of a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array
from npu_core.support.errors import InputError
from npu_core.support.metrics import AUC, F1, TOP1, TOP5
from npu_core.tasks.chance import chance_share, doubt_classes
from npu_core.tasks.decisions import DecisionComparer, Decoder
from npu_core.tasks.fidelity import Comparer
from npu_core.tasks.ranking import Ranking, mean_of_known
from npu_core.tasks.score import PartScore, Score, Scorecard
from npu_core.tasks.task import Batch, Task


@dataclass(frozen=True)
class _Tally:
    """Arrays of samples by positions."""

    labels: Array
    answers: Array
    ranks: Array
    """How many classes are put before the right one."""
    margins: Array
    """With two classes, how far the second is preferred."""


class Classify(Task):
    name = "classify"

    def __init__(self, decoder: Decoder) -> None:
        super().__init__([decoder.output])
        self.decoder, classes = decoder, 0 if decoder.is_index else decoder.classes or 0
        is_binary = classes == 2 and decoder.output.size <= 2
        self.metrics = (TOP1, *([TOP5] if classes > 5 else []), *([AUC] if is_binary else []), F1)

    def tally(self, batch: Batch) -> _Tally:
        (values,), decoder = batch.outputs, self.decoder
        answers, scores = decoder.answers(values), decoder.scores(values)
        labels = self._indices(np.asarray(batch.truth), answers.shape)
        ranks = margins = np.zeros(labels.shape)
        if TOP5 in self.metrics:
            own = np.take_along_axis(scores, labels[..., None], axis=2)
            ranks = np.sum((scores > own) | ((scores == own) & (np.arange(scores.shape[2]) < labels[..., None])), 2)
        if AUC in self.metrics:
            margins = scores[..., 0] if scores.shape[2] == 1 else scores[..., 1] - scores[..., 0]
        return _Tally(labels, answers, ranks, margins)

    def _indices(self, truth: Array, shape: tuple[int, ...]) -> Array:
        """Labels are class indices, or rows of which the largest value marks the class."""
        decoder = self.decoder
        if truth.size != np.prod(shape):
            rows = decoder.scores(truth) if truth[0].size == decoder.output.size else truth.reshape(*shape, -1)
            truth = rows.argmax(axis=2)
        labels, classes = truth.reshape(shape).round().astype(np.int64), decoder.classes
        if labels.min() < 0 or (classes and labels.max() >= classes):
            raise InputError(
                f"The labels run from {labels.min()} to {labels.max()}, but the model has {classes} classes."
            )
        return labels

    def score(self, tallies: Sequence[_Tally]) -> Scorecard:
        labels, answers, ranks, margins = (
            np.concatenate([getattr(tally, name) for tally in tallies])
            for name in ("labels", "answers", "ranks", "margins")
        )
        samples, flat, said = len(labels), labels.reshape(-1), answers.reshape(-1).clip(0)
        size = int(max(flat.max(), said.max(), 1)) + 1

        def f1(weights: Array) -> float:
            each = np.repeat(weights, labels.shape[1])
            present, claimed, right = (
                np.bincount(index, counts, size)
                for index, counts in ((flat, each), (said, each), (flat, each * (flat == said)))
            )
            by_class = 200 * right / np.where(present > 0, present + claimed, np.nan)
            return mean_of_known(by_class[1:] if self.decoder.classes == 2 else by_class)

        scores = [Score.mean(TOP1, 100 * np.mean(labels == answers, axis=1))]
        if TOP5 in self.metrics:
            scores.append(Score.mean(TOP5, 100 * np.mean(ranks < 5, axis=1)))
        if AUC in self.metrics:
            scores.append(Score.bootstrapped(AUC, Ranking(margins.reshape(-1), flat).auc, samples))
        scores.append(Score.bootstrapped(F1, f1, samples))
        counts, hits, ones = np.bincount(flat), np.bincount(flat, flat == said), np.ones(len(flat))
        parts = {int(c): PartScore({TOP1.name: 100 * hits[c] / counts[c]}, int(counts[c])) for c in counts.nonzero()[0]}
        doubt, blames_labels = doubt_classes(flat, said, ones)
        return Scorecard(tuple(scores), samples, 100 * chance_share(flat, said, ones), parts, doubt, blames_labels)

    def comparer(self) -> Comparer:
        return DecisionComparer(self.decoder)
