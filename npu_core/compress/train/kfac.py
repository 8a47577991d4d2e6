"""How much each change to a layer's weights distorts the model's output.

For a change E to a block of a layer's matrix, distortion ≈ trace(Eᵀ · rows · E · columns) / 2. The two factors are
fitted to sampled gradients, so they weigh each position and each sample by its effect on the output.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import Layer
from npu_core.compress.float_model.network import Tape, Twin
from npu_core.compress.train.distil import Teacher
from npu_core.graph import Array
from npu_core.support.threads import in_parallel

#: A channel that was silent on every sample seems free to take others' errors, until those wake it.
_ROW_DAMPING = 0.3, 0.1
_COLUMN_DAMPING = 0.015, 1e-3
_SHRINKAGE = 0.25  # a factor fitted to fewer vectors than it has rows would call most directions free


@dataclass(frozen=True)
class Curvature:
    """Each array has a leading axis of blocks. The bias is taken to follow the weights at its best value."""

    rows: Floats
    columns: Floats
    """The covariance of the block's inputs about `means`."""
    means: Floats

    @classmethod
    def flat(cls, layer: Layer) -> Curvature:
        """For use without data: all weights count alike."""
        count, rows, columns = layer.blocks(layer.matrix).shape
        down, along = (np.tile(np.eye(size, dtype=np.float32), (count, 1, 1)) for size in (rows, columns - 1))
        return cls(down, along, np.zeros((count, columns - 1), np.float32))

    def distortion(self, change: Array) -> float:
        return float(np.sum((self.rows @ change) * (change @ self.columns))) / 2

    def moved(self, layer: Layer, weights: Array) -> Floats:
        """The layer's matrix with these weights, and the bias that keeps the mean output."""
        bias = layer.matrix[:, -1] - self.mean_output(layer, weights - layer.weights)
        return np.column_stack([weights, bias]).astype(np.float32)

    def mean_output(self, layer: Layer, weights: Array) -> Floats:
        return np.asarray((layer.joined(self.means[:, None]) * weights).sum(axis=1), np.float32)

    def centred(self, gradients: Floats) -> Floats:
        """The gradient for the weights alone, if the bias follows them."""
        return gradients[..., :-1] - gradients[..., -1:] * self.means[:, None]


def damped(factor: Array, own: float, floor: float) -> Floats:
    """Raise the diagonal by a share of itself and a share of its mean."""
    diagonal = np.einsum("bii->bi", factor)
    out = factor.astype(np.float32)
    np.einsum("bii->bi", out)[:] += own * diagonal + floor * diagonal.mean() + 1e-18
    return out


def whitener(factor: Floats) -> Floats:
    """W such that Wᵀ · W is the inverse of the factor."""
    if len(factor) > 8:
        return np.linalg.inv(np.linalg.cholesky(factor.astype(np.float64))).astype(np.float32)
    return np.stack([lapack.strtri(np.linalg.cholesky(block), lower=1)[0] for block in factor])


def inverse(factor: Floats) -> Floats:
    root = whitener(factor)
    return root.mT @ root


def measure(twin: Twin, teacher: Teacher, numbers: Iterator[int], samples: int) -> list[Curvature]:
    """Each factor is fitted with the other whitened, so two short passes find a start for the long one."""
    found: Sequence[Curvature | None] = [None] * len(twin.layers)
    fitted: list[Curvature] = []
    for share in (0.08, 0.17, 0.75):
        shards = [next(numbers) for _ in range(max(1, round(share * samples / teacher.shard)))]
        found = fitted = _refit(twin, teacher, shards, found)
    return fitted


def _samples_each(layer: Layer) -> int:
    """Gradients of different samples are independent, so their sum serves too: coarser, but cheaper."""
    rows, columns = layer.blocks(layer.matrix).shape[1:]
    return 8 if rows * columns**2 > 4e6 else 4 if rows >= 16 else 1


def _refit(twin: Twin, teacher: Teacher, shards: list[int], starts: Sequence[Curvature | None]) -> list[Curvature]:
    whiteners = list(in_parallel(lambda c: (whitener(c.rows), whitener(c.columns)) if c else None, starts))
    each = {layer: _samples_each(layer) for layer in twin.layers}

    def moments(number: int) -> list[tuple[Floats, Floats]]:
        tape: Tape = []
        probes = teacher.probes(twin.forward(teacher.draw(number), tape), np.random.default_rng([1, number]))
        found = []
        gradients = twin.backward(tape, probes, each.__getitem__)
        for layer, gradient, start, roots in zip(twin.layers, gradients, starts, whiteners, strict=True):
            tall = wide = layer.blocks(np.ascontiguousarray(gradient))
            if start and roots:
                tall, wide = roots[0] @ tall, np.concatenate([start.centred(wide) @ roots[1].mT, wide[..., -1:]], -1)
            tall, wide = (np.moveaxis(x, 0, 1).reshape(x.shape[1], -1, x.shape[3]) for x in (tall, wide.mT))
            found.append((wide.mT @ wide, tall.mT @ tall))
        return found

    results = in_parallel(moments, shards)
    totals = next(results)
    for result in results:
        for total, part in zip(totals, result, strict=True):
            total[0][:] += part[0]
            total[1][:] += part[1]
    count = len(shards) * teacher.shard
    return [
        _factors(*total, roots[0] if roots else None, count, layer)
        for layer, total, roots in zip(twin.layers, totals, whiteners, strict=True)
    ]


def _factors(rows: Floats, columns: Floats, row_whitener: Floats | None, samples: int, layer: Layer) -> Curvature:
    # Both sums hold the overall size; `energy` takes it out of one of them.
    whitened = rows if row_whitener is None else (row_whitener @ rows) @ row_whitener.mT
    energy = np.einsum("bii->b", whitened)[:, None, None] + 1e-30
    moments = columns.astype(np.float64)
    bias = moments[:, -1:, -1:] + 1e-30
    means = moments[:, -1:, :-1] / bias
    covariance = moments[:, :-1, :-1] / bias - means.mT * means
    spread = np.einsum("bii->bi", covariance)
    spread[:] = np.maximum(spread, 0) + 1e-5 * means[:, 0] ** 2  # what the subtraction may have lost
    scaled = rows * (bias / energy / samples)

    def steadied(factor: Array, other: Array, own: float, floor: float) -> Floats:
        # Each gradient gives a factor one vector for each row of the other, but no more than its positions do.
        vectors = samples * min(layer.positions, other.shape[1] / _samples_each(layer))
        doubt = _SHRINKAGE * factor.shape[1] / vectors
        return damped(factor, own + doubt, floor * (1 + doubt)) / np.float32(1 + doubt)

    return Curvature(
        steadied(scaled, covariance, *_ROW_DAMPING),
        steadied(covariance, scaled, *_COLUMN_DAMPING),
        means[:, 0].astype(np.float32),
    )
