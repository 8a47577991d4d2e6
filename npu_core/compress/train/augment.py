"""Augmentation by shifts, zooms, mirroring and mixup, so that a few hundred samples are not learnt by heart.

The original model labels every variation, so none has to keep its class. Accuracy is never measured on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.arithmetic.jit import compiled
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
            mixed = np.zeros(first.shape, np.float32)
            self._add_moved(mixed, first, 1 - shares, random)
            self._add_moved(mixed, second, shares, random)
            found.append((mixed if tensor.dtype.kind == "f" else np.rint(mixed, out=mixed)).astype(tensor.dtype))
        return found

    def _add_moved(self, total: Array, samples: Array, shares: Array, random: np.random.Generator) -> None:
        shape = samples.shape[1:]
        is_picture = len(shape) == 4 and max(shape[1:3]) <= 2 * min(shape[1:3])
        zooms = is_picture and self.zoom > 1 and min(shape[1:3]) >= _LEAST_ZOOMED_SIDE
        # The other axes of a signal are features, whose position is their meaning.
        height, width = shape[1:3] if is_picture else (shape[1], 1) if len(shape) > 2 else (1, 1)
        planes = len(samples), shape[0] if shape else 1, height, width, -1
        for out, sample, share in zip(total.reshape(planes), samples.reshape(planes), shares, strict=True):
            step = self.zoom ** random.uniform(-1, 1) if zooms else 1.0
            rows, columns = (self._places(length, step, random) for length in (height, width))
            columns = columns[::-1].copy() if is_picture and random.integers(2) else columns
            _add_resampled(out, np.ascontiguousarray(sample, np.float32), rows, columns, share)

    def _places(self, length: int, step: float, random: np.random.Generator) -> Array:
        """Places `step` apart along an axis, about a point near its middle. The edges are mirrors."""
        last, reach = length - 1, int(length * self.shift)
        places = (np.arange(length) - last / 2) * step + last / 2 + random.integers(-reach, reach + 1)
        return np.asarray(np.abs(last - np.abs(last - np.abs(places))), np.float32)


@compiled
def _add_resampled(out: Array, x: Array, rows: Array, columns: Array, share: float) -> None:
    """Add a share of `x` [planes, height, width, depth] at these places, between which it is linear."""
    planes, height, width, depth = x.shape
    lines, results, line = (
        x.reshape(planes, height, -1),
        out.reshape(planes, height, -1),
        np.empty(width * depth, x.dtype),
    )
    across = np.repeat(columns, depth)
    lefts = across.astype(np.uint32) * np.uint32(depth) + (np.arange(len(across)) % depth).astype(np.uint32)
    rights, parts = np.where(across < width - 1, lefts + np.uint32(depth), lefts), across - np.floor(across)
    for plane in range(planes):
        for row in range(height):
            top = int(rows[row])
            above, below, part = lines[plane, top], lines[plane, min(top + 1, height - 1)], rows[row] - np.float32(top)
            for i in range(len(line)):
                line[i] = share * (above[i] + part * (below[i] - above[i]))
            result = results[plane, row]
            for i in range(len(line)):
                result[i] += line[lefts[i]] + parts[i] * (line[rights[i]] - line[lefts[i]])
