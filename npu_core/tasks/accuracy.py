"""A model's accuracy, beside that of the model as it was given."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npu_core.graph import Array
from npu_core.support.errors import InputError
from npu_core.support.metrics import AGREEMENT, Metric
from npu_core.tasks.custom import Custom
from npu_core.tasks.fidelity import Fidelity
from npu_core.tasks.outputs import rejoined
from npu_core.tasks.score import Score, Scorecard
from npu_core.tasks.signal import SignalComparer
from npu_core.tasks.task import Batch, Task, Truth


@dataclass(frozen=True)
class Figure:
    """A metric's value for a model, and for the original."""

    metric: Metric
    value: float
    original: float

    @property
    def drop(self) -> float:
        return self.metric.worsening(self.original, self.value)


@dataclass(frozen=True)
class PartAccuracy:
    """The figures of one class, or of one of a regressor's outputs."""

    index: int
    cases: int
    figures: tuple[Figure, ...]


@dataclass(frozen=True)
class Accuracy:
    """The figure that budgets apply to, with its errors. Without labels it is only closeness to the original."""

    measure: Metric
    value: float
    original: float
    samples: int
    interval: tuple[float, float] | None
    """95% confidence, for `value`."""
    drop_error: float
    """The standard error of `drop`, from the paired differences on the same samples."""
    agreement: float | None
    snr_db: float
    fidelity: Fidelity
    cases: int
    """How many things were judged: samples, objects or pixels."""
    figures: tuple[Figure, ...] = ()
    """Every metric of the task against the labels, the usual one first."""
    parts: tuple[PartAccuracy, ...] = ()
    """The part that lost most comes first."""
    chance: float = 0.0
    """The first of `figures` for a model that has learnt nothing."""
    doubt: str | None = None
    """Why the original and the data seem not to belong together."""
    blames_labels: bool = False

    @property
    def metric(self) -> str:
        return self.measure.name

    @property
    def unit(self) -> str:
        return self.measure.unit

    @property
    def higher_is_better(self) -> bool:
        return self.measure.higher_is_better

    @property
    def against_labels(self) -> bool:
        return self.measure.against_labels

    @property
    def drop(self) -> float:
        """How much worse than the original it is, in the metric's unit."""
        return self.measure.worsening(self.original, self.value)

    @property
    def percent(self) -> float | None:
        """`value`, if it is an accuracy in the usual sense, and not an error or mere closeness."""
        return self.value if self.measure.is_percentage else None

    def format(self, value: float) -> str:
        return self.measure.format(value)


class Comparison:
    """Gathers a model's outputs and the original's, batch by batch, keeping only what the metrics need."""

    def __init__(self, task: Task) -> None:
        self.task, self.samples = task, 0
        self._signal, self._answers = SignalComparer(task.outputs), task.comparer()
        self._ours: list[Any] = []
        self._theirs: list[Any] = []

    def add(
        self, outputs: Sequence[Array], original: Sequence[Array], truth: Truth = None, inputs: Sequence[Array] = ()
    ) -> None:
        """Arrays hold real values, and have a leading sample axis."""
        outputs = rejoined(outputs, original)
        for whose, arrays in (("The model as it was given", original), ("The model", outputs)):
            if not all(np.isfinite(values).all() for values in arrays):
                raise InputError(f"{whose} gives outputs that are not a number, or are infinite, on these samples.")
        self.samples += len(original[0])
        for comparer in filter(None, (self._signal, self._answers)):
            comparer.add(outputs, original)
        if truth is not None or isinstance(self.task, Custom):
            is_same = all(np.array_equal(a, b) for a, b in zip(outputs, original, strict=True))
            self._theirs.append(theirs := self.task.tally(Batch(original, truth, inputs)))
            self._ours.append(theirs if is_same else self.task.tally(Batch(outputs, truth, inputs)))

    def accuracy(self) -> Accuracy:
        """Against the labels if there are any, and otherwise closeness to the original."""
        closeness = self._answers.closeness() if self._answers else None
        doubt = closeness.doubt if closeness else None
        if closeness is None or closeness.fidelity is None:  # the original gives too few answers to compare
            closeness = self._signal.closeness()
        assert closeness.fidelity is not None
        near = closeness.score
        unlabelled = Accuracy(
            measure=near.metric,
            value=round(near.value, 9),
            original=100.0,
            samples=self.samples,
            interval=None if self._theirs else near.interval,
            drop_error=0.0 if self._theirs else near.error or 0.0,
            agreement=near.value if near.metric == AGREEMENT else None,
            snr_db=self._signal.snr_db,
            fidelity=closeness.fidelity,
            cases=closeness.cases,
            doubt=doubt,
        )
        return self._labelled(unlabelled) if self._theirs else unlabelled

    def _labelled(self, unlabelled: Accuracy) -> Accuracy:
        theirs = self.task.score(self._theirs)
        is_same = all(a is b for a, b in zip(self._ours, self._theirs, strict=True))
        ours = theirs if is_same else self.task.score(self._ours)
        place = self.task.metrics.index(self.task.chosen or self.task.metrics[0])
        score, original = ours.scores[place], theirs.scores[place]
        _check(score, original, theirs)
        self.task.check_original(original)
        figures = (Figure(a.metric, a.value, b.value) for a, b in zip(ours.scores, theirs.scores, strict=True))
        return replace(
            unlabelled,
            measure=score.metric,
            value=round(score.value, 9),
            original=round(original.value, 9),
            interval=score.interval,
            drop_error=score.paired_error(original),
            cases=ours.cases,
            figures=tuple(filter(_is_known, figures)),
            parts=tuple(sorted(self._parts(ours, theirs), key=lambda part: -part.figures[0].drop)),
            chance=theirs.chance,
            doubt=theirs.doubt,
            blames_labels=theirs.blames_labels,
        )

    def _parts(self, ours: Scorecard, theirs: Scorecard) -> Iterator[PartAccuracy]:
        metrics = {metric.name: metric for metric in self.task.metrics}
        for index, part in ours.parts.items():
            before = theirs.parts[index].values
            figures = (Figure(metrics[name], float(value), float(before[name])) for name, value in part.values.items())
            if known := tuple(filter(_is_known, figures)):
                yield PartAccuracy(index, part.cases, known)


def _is_known(figure: Figure) -> bool:
    return math.isfinite(figure.value) and math.isfinite(figure.original)


def _check(score: Score, original: Score, card: Scorecard) -> None:
    metric = score.metric
    if not (math.isfinite(score.value) and math.isfinite(original.value)):
        cause = "The function gave NaN or infinity." if metric.name == "custom" else "The labels must differ."
        raise InputError(f"The accuracy, {metric.title}, is not a number on these {card.cases:,} samples. {cause}")


def measure_accuracy(
    task: Task, outputs: Sequence[Array], original: Sequence[Array], truth: Truth = None, inputs: Sequence[Array] = ()
) -> Accuracy:
    """Of outputs that fit in memory. `Comparison` takes them in batches."""
    comparison = Comparison(task)
    comparison.add(outputs, original, truth, inputs)
    return comparison.accuracy()


def measure_fidelity(task: Task, outputs: Sequence[Array], original: Sequence[Array]) -> Fidelity:
    outputs = rejoined(outputs, original)
    if not all(np.isfinite(values).all() for values in outputs):
        return Fidelity(0.0, 100 - 1e-6, "its outputs, some of which are not numbers")
    for comparer in filter(None, (task.comparer(), SignalComparer(task.outputs))):
        comparer.add(outputs, original)
        if fidelity := comparer.closeness().fidelity:
            break
    assert fidelity is not None
    return fidelity


def noise_ratios(task: Task, outputs: Sequence[Array], original: Sequence[Array]) -> Array:
    """Each part's squared error as a share of its variance: a smooth measure. `original` alone decides the parts."""
    comparer = SignalComparer(task.outputs)
    comparer.add(rejoined(outputs, original), original)
    return np.array([part.error_shares.mean() for part in comparer.parts()])
