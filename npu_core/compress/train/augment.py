"""Augmentation by shifts, zooms, mirroring and mixup, so that a few hundred samples are not learnt by heart.

The original model labels every variation, so none has to keep its class. Accuracy is never measured on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array, Tensor

_LEAST_ZOOMED_SIDE = 100  # resampling would blur a smaller picture unlike any real one


@dataclass(frozen=True)
class Augmentation:
    shift: float
    """The most that a sample moves, as a share of an axis."""
    mixup_alpha: float
    """The parameter of the beta distribution that gives the shares of two mixed samples."""
    zoom: float = 1.0
    """The most that a large picture grows or shrinks."""

    def apply(
        self, samples: Sequence[Array], others: Sequence[Array], inputs: Sequence[Tensor], random: np.random.Generator
    ) -> list[Array]:
        """For each input, its samples moved and mixed with the `others`."""
        shares = random.beta(self.mixup_alpha, self.mixup_alpha, len(samples[0])).astype(np.float32)
        shares = np.minimum(shares, 1 - shares)
        found = []
        for first, second, tensor in zip(samples, others, inputs, strict=True):
            if tensor.dtype.kind != "f" and tensor.quantisation is None:  # indices and flags have nothing in between
                found.append(first)
                continue
            share = shares.reshape(-1, *[1] * len(tensor.shape))
            mixed = (1 - share) * self._moved(first, random) + share * self._moved(second, random)
            found.append((mixed if tensor.dtype.kind == "f" else np.round(mixed)).astype(tensor.dtype))
        return found

    def _moved(self, samples: Array, random: np.random.Generator) -> Array:
        shape = samples.shape[1:]
        is_picture = len(shape) == 4 and max(shape[1:3]) <= 2 * min(shape[1:3])
        zooms = is_picture and self.zoom > 1 and min(shape[1:3]) >= _LEAST_ZOOMED_SIDE
        # The other axes of a signal are features, whose position is their meaning.
        axes = (1, 2) if is_picture else (1,) if len(shape) > 2 else ()
        moved = []
        for sample in samples:
            step = self.zoom ** random.uniform(-1, 1) if zooms else 1
            for axis in axes:
                reach = int(shape[axis] * self.shift)
                sample = _resampled(sample, axis, step, int(random.integers(-reach, reach + 1)))
            moved.append(sample[:, :, ::-1] if is_picture and random.integers(2) else sample)
        return np.stack(moved)


def _resampled(sample: Array, axis: int, step: float, offset: int) -> Array:
    """Values `step` apart along the axis, about its middle plus `offset`. The edges are mirrors."""
    last = sample.shape[axis] - 1
    places = last - np.abs(last - np.abs((np.arange(last + 1) - last / 2) * step + last / 2 + offset))
    below = places.astype(np.int64)
    if step == 1:
        return np.asarray(sample.take(below, axis))
    share = (places - below).astype(np.float32).reshape(-1, *[1] * (sample.ndim - 1 - axis))
    return np.asarray((1 - share) * sample.take(below, axis) + share * sample.take(np.minimum(below + 1, last), axis))
