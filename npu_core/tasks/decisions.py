"""Choices among classes, for each sample or for each position in it, and their closeness to the original's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array
from npu_core.support.metrics import AGREEMENT
from npu_core.tasks.fidelity import ENOUGH_SAMPLES, PREPROCESSING, Closeness, Comparer, Fidelity
from npu_core.tasks.outputs import Output
from npu_core.tasks.score import Score

_STEP = 1 / 256  # of an 8-bit probability: classes nearer than this are tied
_LEAST_EDGE = 0.05  # of the edge over a random guess, for samples that nearly all get the same answer


def sigmoid(logits: Array) -> Array:
    probabilities: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return probabilities


@dataclass(frozen=True)
class Decoder:
    """Reads one output as scores for classes, as a single score for the second of two, or as class indices."""

    output: Output
    scores_per_position: int
    channels_first: bool = False

    @property
    def is_index(self) -> bool:
        return self.output.kind == "index"

    @property
    def classes(self) -> int | None:
        return self.output.classes if self.is_index else max(self.scores_per_position, 2)

    def scores(self, values: Array) -> Array:
        """By sample, position and class."""
        if self.channels_first:
            return values.reshape(len(values), self.scores_per_position, -1).transpose(0, 2, 1)
        return values.reshape(len(values), -1, self.scores_per_position)

    def answers(self, values: Array) -> Array:
        """By sample and position."""
        scores = self.scores(values)
        if self.is_index:
            return scores[..., 0].astype(np.int64)
        if self.scores_per_position == 1:
            return (scores[..., 0] > (0.5 if self.output.is_probability else 0)).astype(np.int64)
        answers: Array = scores.argmax(axis=2)
        return answers

    def probabilities(self, values: Array) -> Array:
        scores = self.scores(values)
        if self.is_index:
            return np.asarray(scores == np.arange(self.classes or int(scores.max()) + 1), np.float32)
        if self.scores_per_position == 1:
            second = scores if self.output.is_probability else sigmoid(scores)
            return np.concatenate([1 - second, second], axis=2)
        if self.output.is_probability:
            return scores
        odds = np.exp(scores - scores.max(axis=2, keepdims=True))
        probabilities: Array = odds / odds.sum(axis=2, keepdims=True)
        return probabilities


class DecisionComparer(Comparer):
    """Takes the original's probabilities as true, and finds how much of its expected accuracy the other answers keep.

    A changed answer costs the difference between the two classes' probabilities, so a near tie costs nothing. The loss
    is held against the original's edge over always giving its commonest answer, so a rare class cannot vanish unseen.
    """

    floor = 95.0

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._agreed = decoder, list[Array]()
        self._given: set[int] = set()
        self._regret, self._best, self._by_class = 0.0, 0.0, np.zeros(0)

    def add(self, outputs: Sequence[Array], original: Sequence[Array]) -> None:
        answers, probabilities = self._decoder.answers(outputs[0]), self._decoder.probabilities(original[0])
        best, classes = probabilities.max(axis=2), probabilities.shape[2]
        chosen = np.take_along_axis(probabilities, answers.clip(0, classes - 1)[..., None], axis=2)[..., 0]
        self._agreed.append(100 * np.mean(answers == (given := self._decoder.answers(original[0])), axis=1))
        self._given |= {int(given.min()), int(given.max())}
        self._regret += float(np.maximum(best - chosen * (answers < classes) - _STEP, 0).sum(dtype=np.float64))
        self._best += float(best.sum(dtype=np.float64))
        self._by_class = np.pad(self._by_class, (0, max(classes - len(self._by_class), 0)))
        self._by_class[:classes] += probabilities.sum(axis=(0, 1), dtype=np.float64)

    def closeness(self) -> Closeness:
        agreed = np.concatenate(self._agreed)
        edge = max(self._best - self._by_class.max(), _LEAST_EDGE * (self._best - self._by_class.mean()), 1e-30)
        kept = max(100 * (1 - self._regret / float(edge)), 0.0)
        fidelity = Fidelity(kept, self.floor, "the original's answers, each weighed by its confidence")
        doubt = (
            f"The model as it was given answers class {min(self._given)} for every sample, so any model that always "
            f"says so would agree with it. Add samples of the other classes. {PREPROCESSING}"
        )
        is_constant = len(self._given) == 1 and len(agreed) >= ENOUGH_SAMPLES
        return Closeness(Score.mean(AGREEMENT, agreed), fidelity, len(agreed), doubt if is_constant else None)
