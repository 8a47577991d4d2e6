"""Closeness of outputs as plain numbers: the coefficient of determination, R², of their worst part.

One tensor often holds quantities of different sizes, such as boxes in pixels and scores below one. The error of the
whole then says nothing of the small ones. So each output is cut along each of its axes into parts of like size, and
each part's error is held against that part's own variance.
"""

import math
from collections import defaultdict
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
_QUIET_RANGE = 0.1  # a probability that moves less decides nothing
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


@dataclass(frozen=True)
class _Slices:
    """Statistics of the original's values, with an entry for each slice of an output or for each of its elements."""

    values: int
    """How many each entry is of."""
    mean: Array
    variance: Array
    zero_share: Array
    low: Array
    high: Array

    @classmethod
    def of_elements(cls, batch: Array) -> "_Slices":
        mean = batch.mean(axis=0, dtype=np.float64)
        centred = batch - mean.astype(np.float32)
        variance = np.einsum("i...,i...->...", centred, centred).astype(np.float64) / len(batch)
        return cls(
            len(batch), mean, variance, np.asarray(np.mean(batch == 0, 0, np.float32)), batch.min(0), batch.max(0)
        )

    def joined(self, other: "_Slices") -> "_Slices":
        """With the same entries of other samples."""
        share, shift = other.values / (self.values + other.values), other.mean - self.mean
        return _Slices(
            self.values + other.values,
            self.mean + share * shift,
            self.variance + share * (other.variance - self.variance) + share * (1 - share) * shift**2,
            self.zero_share + share * (other.zero_share - self.zero_share),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def along(self, axis: int | None) -> "_Slices":
        """From elements to the slices along `axis`, or to one slice of them all."""
        mean, variance, zero_share, low, high = (
            np.reshape(each, (1, -1)) if axis is None else np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1)
            for each in (self.mean, self.variance, self.zero_share, self.low, self.high)
        )
        pooled = variance.mean(axis=1) + mean.var(axis=1)
        return _Slices(self.values * mean.shape[1], mean.mean(1), pooled, zero_share.mean(1), low.min(1), high.max(1))

    @property
    def power(self) -> Array:
        power: Array = self.variance + self.mean**2
        return power


class _OutputErrors:
    """The mean squared errors of one output, for each sample and each slice along each axis, or None for the whole."""

    def __init__(self, name: str, output: Output) -> None:
        self.name, self.output = name, output
        self._elements: _Slices | None = None
        self._errors: dict[int | None, list[Array]] = defaultdict(list)

    def add(self, ours: Array, original: Array) -> None:
        original = original.astype(np.float32, copy=False)
        elements, squared = _Slices.of_elements(original), ours.astype(np.float32, copy=False) - original
        squared = np.float32(1) * (squared != 0) if self.output.kind == "index" else np.square(squared, out=squared)
        self._elements = self._elements.joined(elements) if self._elements else elements
        self._errors[None].append(squared.reshape(len(squared), -1).mean(axis=1, keepdims=True))
        for axis, size in enumerate(shape := original.shape[1:]):
            if 1 < size <= _MOST_SLICES and self.output.kind != "index":
                blocks = squared.reshape(len(squared), math.prod(shape[:axis]), size, -1)
                self._errors[axis].append(np.einsum("nbsa->ns", blocks) * (size / math.prod(shape)))

    def _slices(self, axis: int | None) -> _Slices:
        assert self._elements is not None
        return self._elements.along(axis)

    @property
    def noise_share(self) -> float:
        """Of the whole output's power."""
        return float(np.concatenate(self._errors[None]).mean() / max(self._slices(None).power[0], 1e-30))

    def parts(self) -> Iterator[_Part]:
        if self.output.kind == "index":
            yield _Part(self.name, np.concatenate(self._errors[None])[:, 0].astype(np.float64))
            return
        by_axis = {axis: self._slices(axis) for axis in self._errors if axis is not None}
        usable: dict[int | None, _Slices] = {a: each for a, each in by_axis.items() if each.values >= _LEAST_VALUES}
        for axis, slices in (usable or {None: self._slices(None)}).items():
            errors = np.concatenate(self._errors[axis])
            for members, least_variance, floor in self._groups(slices):
                variance = max(float(slices.variance[members].mean()), least_variance, 1e-30)
                is_whole = axis is None or len(members) == len(slices.mean)
                name = self.name if is_whole else f"{self.name}, {_place(members, axis)}"
                yield _Part(name, errors[:, members].mean(axis=1, dtype=np.float64) / variance, floor)

    def _groups(self, slices: _Slices) -> Iterator[tuple[Array, float, float]]:
        """Each group's slices, the least variance that its error is held against, and its floor."""
        deviation, span, is_narrow = np.sqrt(slices.variance), slices.high - slices.low, len(slices.mean) <= _FEW_SLICES
        probable = (slices.low >= 0) & (slices.high <= 1.01) & self.output.has_probabilities
        quiet = probable & (span < _QUIET_RANGE)
        sparse = probable & ~quiet & (deviation < _SPARSE_SHARE * span)
        constant = ~probable & (deviation <= _CONSTANT_SHARE * np.abs(slices.mean))
        # A ReLU's units that hardly ever fire are the tail of the others, not a quantity of their own.
        dormant = ~probable & ~constant & (slices.zero_share > 0.9) & (self.output.kind != "joined")
        power = float(slices.power.mean())
        classes = [
            (quiet, _PROBABLE_DEVIATION**2, _FLOOR),
            (constant & (span + np.abs(slices.mean) > 0), 0.01 * float(np.mean(slices.power * constant)), _FLOOR),
            (constant & (span + np.abs(slices.mean) == 0), 0.01 * power or 1e-6, _FLOOR),
            (dormant, float(slices.variance.mean()), _FLOOR),
        ]
        for chosen, least_variance, floor in classes:
            if chosen.any():
                yield np.flatnonzero(chosen), least_variance, floor
        kinds = [
            (sparse, 0.0, _SPARSE_FLOOR),
            (
                probable & ~quiet & ~sparse,
                _PROBABLE_DEVIATION**2,
                _FLOOR,
            ),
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


def _place(members: Array, axis: int | None) -> str:
    if len(members) == 1:
        return f"index {members[0]} of axis {axis}"
    is_run = members[-1] - members[0] == len(members) - 1
    return f"{'' if is_run else f'{len(members)} of the '}indices {members[0]} to {members[-1]} of axis {axis}"


class SignalComparer(Comparer):
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._errors = [_OutputErrors(f"output {index}", output) for index, output in enumerate(outputs)]

    def add(self, outputs: Sequence[Array], original: Sequence[Array]) -> None:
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
        shares = [errors.noise_share for errors in self._errors]
        return min(-10 * math.log10(max(float(np.mean(shares)), 1e-30)), _MOST_DECIBELS)
