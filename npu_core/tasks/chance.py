"""Whether a model's answers have anything to do with the labels, and if not, why."""

import numpy as np

from npu_core.graph import Array
from npu_core.tasks.fidelity import PREPROCESSING

_KAPPA_RANGE = (0.02, 0.2)
_RELABELLING_GAIN = 0.1
_SAMPLES_PER_CLASS = 8  # with fewer, some order of the classes fits by luck
_MOST_CLASSES = 256


def chance_share(labels: Array, answers: Array, weights: Array) -> float:
    """How often the answers would be right if they were shuffled among the samples."""
    size = int(max(labels.max(), answers.max())) + 1
    return float(np.bincount(labels, weights, size) @ np.bincount(answers, weights, size) / weights.sum() ** 2)


def doubt_classes(labels: Array, answers: Array, weights: Array) -> tuple[str | None, bool]:
    """The doubt, and whether it is about the labels alone. Each pair occurs `weights` times."""
    if len(np.unique(labels)) == 1:
        return (
            f"Every label is class {labels[0]}, so a model that always says so would be perfect. Add the others.",
            True,
        )
    right, chance = float(np.average(labels == answers, weights=weights)), chance_share(labels, answers, weights)
    said = f"The model as it was given is right on {right:.1%} of the labels"
    if relabelling := _relabelling(labels, answers, weights, right):
        return f"{said}, but {relabelling}", True
    if (right - chance) / (1 - chance) >= np.clip(2 * chance, *_KAPPA_RANGE):  # Cohen's kappa
        return None, False
    shares = np.bincount(answers, weights) / weights.sum()
    habit = f" It answers class {shares.argmax()} on {shares.max():.0%} of them." * bool(shares.max() > 0.7)
    return f"{said}, and chance would give {chance:.1%}.{habit} {PREPROCESSING}", False


def _relabelling(labels: Array, answers: Array, weights: Array, right: float) -> str | None:
    if right > 1 - _RELABELLING_GAIN:
        return None
    classes, answered = np.unique(labels), np.unique(answers)
    shifted = {shift: float(np.average(labels + shift == answers, weights=weights)) for shift in (1, -1)}
    shift = max(shifted, key=shifted.__getitem__)
    if len(classes) > 2 and shifted[shift] > max(2 * right + _RELABELLING_GAIN, 2 / len(classes)):
        cause = "The model may have a background class at 0" if shift == 1 else "The labels may count from 1"
        return f"on {shifted[shift]:.1%} with {shift:+} added to each. {cause}: renumber them, or give --class-names."
    if weights.sum() < _SAMPLES_PER_CLASS * len(classes) or max(len(classes), len(answered)) > _MOST_CLASSES:
        return None
    confusion = np.zeros((len(classes), len(answered)))
    np.add.at(confusion, (classes.searchsorted(labels), answered.searchsorted(answers)), weights / weights.sum())
    if confusion.max(axis=1).sum() <= right + _RELABELLING_GAIN:  # a bound that spares sound data the import
        return None
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(confusion, maximize=True)
    best, habit = (
        confusion[rows, columns].sum(),
        confusion.sum(axis=1) @ confusion.sum(axis=0)[confusion.argmax(axis=1)],
    )
    if best <= right + _RELABELLING_GAIN or best <= habit + 2 * _RELABELLING_GAIN:
        return None
    moved = [f"{a} as {b}" for a, b in zip(classes[rows], answered[columns], strict=True) if a != b]
    return (
        f"on {best:.1%} if it numbers the classes in another order ({', '.join(moved[:6])}"
        f"{', ...' * (len(moved) > 6)}). Give the model's order with --class-names."
    )
