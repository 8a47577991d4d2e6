"""Closeness of outputs as plain numbers: the coefficient of determination, R², of their worst part.

One tensor often holds quantities of different sizes, such as boxes in pixels and scores below one. The error of the
whole then says nothing of the small ones. So each output is cut along each of its axes into parts of like size, and
each part's error is held against that part's own variance.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array
from npu_core.support.metrics import SIGNAL
from npu_core.tasks.fidelity import Closeness, Comparer, Fidelity
from npu_core.tasks.outputs import Output
from npu_core.tasks.score import Score

_FLOOR = 90.0
#: A score that is nearly always zero varies only at its few peaks, which sound 8-bit models move by a tenth or more.
_SPARSE_FLOOR = 70.0
_FEW_SLICES = 16  # up to this many along an axis, each is a part
_MOST_SLICES = 4096
_LEAST_VALUES = 8  # a slice with fewer has no variance to speak of
_GAP = 3.0  # slices whose deviations are further apart than this, with none between them, are different quantities
_QUIET_RANGE, _QUIET_DEVIATION = 0.1, 0.02  # a probability that moves less decides nothing
_PROBABLE_DEVIATION = 0.05  # so that an error of a hundredth in a probability is never a ruin
_SPARSE_SHARE = 0.1  # of a probability's range, which its deviation is below if it is sparse
_CONSTANT_SHARE = 2e-6  # of a slice's mean: what rounding in float32 could account for
#: Many like slices, such as a spectrum's bins, form a pattern. Where the samples hardly change it, errors are held
#: against this share of the pattern's own variance.
_PATTERN_SHARE = 0.02
_MOST_DECIBELS = 200.0


@dataclass(frozen=True)
class _Part:
    name: str
    error_shares: Array
    """For each sample, the squared error as a share of the part's variance."""
    floor: float = _FLOOR

    @property
    def fidelity(self) -> Fidelity:
        return Fidelity(100 * (1 - float(self.error_shares.mean())), self.floor, f"the variance of {self.name}")


class _Slices:
    """Running statistics of the slices of an output along one axis, given as arrays of sample, slice and the rest."""

    def __init__(self, count: int) -> None:
        self.values = 0
        self.mean, self.squares, self.zeros = np.zeros(count), np.zeros(count), np.zeros(count)
        self.low, self.high = np.full(count, np.inf), np.full(count, -np.inf)
        self.errors: list[Array] = []

    def add(self, original: Array, squared_errors: Array, others: tuple[int, ...]) -> None:
        """`others` are the axes, besides the samples', that a slice extends along."""
        over = (0, *others)
        mean, count = original.mean(over, np.float64, keepdims=True), original.size // len(self.mean)
        squares = np.square(original - mean.astype(np.float32)).sum(over, np.float64).reshape(-1)
        shift, total = mean.reshape(-1) - self.mean, self.values + count
        self.squares += squares + shift**2 * self.values * count / total  # Chan's update
        self.mean += shift * count / total
        self.values = total
        self.zeros += np.sum(original == 0, over).reshape(-1)
        self.low, self.high = np.minimum(self.low, original.min(over)), np.maximum(self.high, original.max(over))
        self.errors.append(squared_errors.mean(others).reshape(len(original), -1))

    @property
    def variance(self) -> Array:
        return self.squares / self.values

    @property
    def power(self) -> Array:
        power: Array = self.variance + self.mean**2
        return power


class _OutputErrors:
    """The errors of one output, by slice along each of its axes."""

    def __init__(self, name: str, output: Output, shape: tuple[int, ...]) -> None:
        self.name, self.output, self.whole = name, output, _Slices(1)
        self.by_axis = {axis: _Slices(size) for axis, size in enumerate(shape) if 1 < size <= _MOST_SLICES}
        self.unequal: list[Array] = []

    def add(self, ours: Array, original: Array) -> None:
        original, axes = original.astype(np.float32, copy=False), tuple(range(1, original.ndim))
        squared = np.square(ours.astype(np.float32, copy=False) - original)
        self.whole.add(original, squared, axes)
        self.unequal.append(np.mean(squared > 0, axes))
        for axis, slices in self.by_axis.items():
            slices.add(original, squared, tuple(other for other in axes if other != axis + 1))

    def parts(self) -> Iterator[_Part]:
        if self.output.kind == "index":
            yield _Part(self.name, np.concatenate(self.unequal))
            return
        usable = {axis: slices for axis, slices in self.by_axis.items() if slices.values >= _LEAST_VALUES}
        for axis, slices in usable.items() or [(0, self.whole)]:
            errors = np.concatenate(slices.errors)
            for members, least_variance, floor in self._groups(slices):
                variance = max(float(slices.variance[members].mean()), least_variance, 1e-30)
                name = self.name if len(members) == len(slices.mean) else f"{self.name}, {_place(members, axis)}"
                yield _Part(name, errors[:, members].mean(axis=1, dtype=np.float64) / variance, floor)

    def _groups(self, slices: _Slices) -> Iterator[tuple[Array, float, float]]:
        """Each group's slices, the least variance that its error is held against, and its floor."""
        deviation, span, is_narrow = np.sqrt(slices.variance), slices.high - slices.low, len(slices.mean) <= _FEW_SLICES
        probable = (slices.low >= 0) & (slices.high <= 1.01) & self.output.has_probabilities
        quiet = probable & (span < _QUIET_RANGE)
        sparse = probable & ~quiet & (deviation < _SPARSE_SHARE * span)
        constant = ~probable & (deviation <= _CONSTANT_SHARE * np.abs(slices.mean))
        # A ReLU's units that hardly ever fire are the tail of the others, not a quantity of their own.
        dormant = ~probable & ~constant & (slices.zeros > 0.9 * slices.values) & (self.output.kind != "joined")
        power = float(self.whole.power[0])
        classes = [
            (quiet, _QUIET_DEVIATION**2, _FLOOR),
            (constant & (span + np.abs(slices.mean) > 0), 0.01 * float(np.mean(slices.power * constant)), _FLOOR),
            (constant & (span + np.abs(slices.mean) == 0), 0.01 * power or 1e-6, _FLOOR),
            (dormant, float(slices.variance.mean()), _FLOOR),
        ]
        for chosen, least_variance, floor in classes:
            if chosen.any():
                yield np.flatnonzero(chosen), least_variance, floor
        kinds = [
            (sparse, 0.0, _SPARSE_FLOOR),
            (probable & ~quiet & ~sparse, _PROBABLE_DEVIATION**2, _FLOOR),
            (~(probable | constant | dormant), 0.0, _FLOOR),
        ]
        for chosen, least_variance, floor in kinds:
            order = np.flatnonzero(chosen)[np.argsort(deviation[chosen], kind="stable")]
            apart = is_narrow | (deviation[order[1:]] > _GAP * deviation[order[:-1]])
            for members in np.split(order, np.flatnonzero(apart) + 1) if len(order) else ():
                pattern = _robust_variance(slices.mean[members]) if len(members) > _FEW_SLICES else 0.0
                yield np.sort(members), max(_PATTERN_SHARE * pattern, least_variance), floor


def _robust_variance(values: Array) -> float:
    """From the median absolute deviation, so that a few values of another size do not count."""
    return float(1.4826 * np.median(np.abs(values - np.median(values)))) ** 2


def _place(members: Array, axis: int) -> str:
    if len(members) == 1:
        return f"index {members[0]} of axis {axis}"
    is_run = members[-1] - members[0] == len(members) - 1
    return f"{'' if is_run else f'{len(members)} of the '}indices {members[0]} to {members[-1]} of axis {axis}"


class SignalComparer(Comparer):
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._outputs, self._errors = outputs, list[_OutputErrors]()

    def add(self, outputs: Sequence[Array], original: Sequence[Array]) -> None:
        self._errors = self._errors or [
            _OutputErrors(f"output {index}", output, values.shape[1:])
            for index, (output, values) in enumerate(zip(self._outputs, original, strict=True))
        ]
        for errors, ours, theirs in zip(self._errors, outputs, original, strict=True):
            errors.add(ours, theirs)

    def parts(self) -> list[_Part]:
        return [part for errors in self._errors for part in errors.parts()]

    def closeness(self) -> Closeness:
        parts = self.parts()
        worst = max(parts, key=lambda part: part.error_shares.mean())
        fidelity = max((part.fidelity for part in parts), key=lambda found: found.loss)
        return Closeness(Score.mean(SIGNAL, 100 * (1 - worst.error_shares)), fidelity, len(worst.error_shares))

    @property
    def snr_db(self) -> float:
        """Of whole outputs, each counting alike."""
        shares = [np.concatenate(e.whole.errors).mean() / max(e.whole.power[0], 1e-30) for e in self._errors]
        return min(-10 * math.log10(max(float(np.mean(shares)), 1e-30)), _MOST_DECIBELS)
