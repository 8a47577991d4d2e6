"""K-FAC: a Kronecker-factored estimate of each layer's Fisher matrix, which foretells what a change distorts.

For a change E to a block of a layer's weights, distortion ≈ trace(Eᵀ · output factor · E · input factor) / 2. The
factors are fitted to sampled gradients, so they weigh each position and each sample by its effect on the output.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.linalg import lapack

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.network import FloatModel, Tape
from npu_core.compress.parameters import DEFAULTS, CompressionParameters, Damping
from npu_core.compress.train.distil import Teacher
from npu_core.graph import Array
from npu_core.support.threads import in_parallel, parallel_map

_MOST_SUMMED = 8


@dataclass(frozen=True)
class KroneckerFisher:
    """The two factors for one layer. Each array has a leading axis of blocks.

    The bias is taken to follow the weights at its best value.
    """

    output_factor: Floats
    input_factor: Floats
    """The covariance of the block's inputs about `means`."""
    means: Floats

    @classmethod
    def flat(cls, layer: FloatLayer) -> KroneckerFisher:
        """The identity, for use without data: all weights count alike."""
        count, rows, columns = layer.blocks(layer.matrix).shape
        down, along = (np.tile(np.eye(size, dtype=np.float32), (count, 1, 1)) for size in (rows, columns - 1))
        return cls(down, along, np.zeros((count, columns - 1), np.float32))

    def rescaled(self, inputs: float, outputs: float) -> KroneckerFisher:
        """The factors after `FloatLayer.rescale`."""
        return KroneckerFisher(self.output_factor / outputs**2, self.input_factor * inputs**2, self.means * inputs)

    def distortion(self, change: Array) -> float:
        return float(np.sum((self.output_factor @ change) * (change @ self.input_factor))) / 2

    def moved(self, layer: FloatLayer, weights: Array) -> Floats:
        """The layer's matrix with these weights, and the bias that keeps the mean output."""
        bias = layer.matrix[:, -1] - self.mean_output(layer, weights - layer.weights)
        return np.column_stack([weights, bias]).astype(np.float32)

    def mean_output(self, layer: FloatLayer, weights: Array) -> Floats:
        return np.asarray((layer.joined(self.means[:, None]) * weights).sum(axis=1), np.float32)

    def centred(self, gradients: Floats) -> Floats:
        """The gradient for the weights alone, if the bias follows them."""
        return gradients[..., :-1] - gradients[..., -1:] * self.means[:, None]


Fishers = Mapping[FloatLayer, KroneckerFisher]


def for_copy(fishers: Fishers, network: FloatModel, copy: FloatModel) -> Fishers:
    """The same factors, by the layers of a copy of their network."""
    return {new: fishers[old] for old, new in zip(network.layers, copy.layers, strict=True)}


def damped(factor: Array, damping: Damping) -> Floats:
    """Raise the diagonal by a share of itself and a share of its mean."""
    diagonal = np.einsum("bii->bi", factor)
    out = factor.astype(np.float32)
    np.einsum("bii->bi", out)[:] += damping.own * diagonal + damping.mean * diagonal.mean() + 1e-18
    return out


def whitener(factor: Floats) -> Floats:
    """W such that Wᵀ · W is the inverse of the factor."""
    if len(factor) > 8:
        return np.linalg.inv(np.linalg.cholesky(factor.astype(np.float64))).astype(np.float32)
    return np.stack([lapack.strtri(np.linalg.cholesky(block), lower=1)[0] for block in factor])


def inverse(factor: Floats) -> Floats:
    root = whitener(factor)
    return root.mT @ root


def estimate_fisher(
    network: FloatModel,
    teacher: Teacher,
    numbers: Iterator[int],
    samples: int,
    parameters: CompressionParameters = DEFAULTS,
    layers: Sequence[FloatLayer] | None = None,
) -> Fishers:
    """The factors of `layers`, by default all, from the micro-batches with the next `numbers`.

    Each factor is fitted with the other whitened, so two short passes find a start for the long one.
    """
    found: Fishers = {}
    layers = network.layers if layers is None else layers
    for share in (0.08, 0.17, 0.75):
        batches = [next(numbers) for _ in range(max(1, round(share * samples / teacher.micro_batch_size)))]
        found = _refit(network, teacher, batches, layers, [found.get(layer) for layer in layers], parameters)
    return found


def _samples_each(layer: FloatLayer) -> int:
    """How many samples' gradients are summed into one. They are independent, so a sum is coarser but unbiased."""
    rows, columns = layer.blocks(layer.matrix).shape[1:]
    return _MOST_SUMMED if rows * columns**2 > 4e6 else 4 if rows >= 16 else 1


def _refit(
    network: FloatModel,
    teacher: Teacher,
    micro_batches: list[int],
    layers: Sequence[FloatLayer],
    starts: Sequence[KroneckerFisher | None],
    parameters: CompressionParameters,
) -> Fishers:
    whiteners = parallel_map(lambda c: (whitener(c.output_factor), whitener(c.input_factor)) if c else None, starts)
    each = {layer: _samples_each(layer) for layer in layers}

    together = max(1, _MOST_SUMMED // teacher.micro_batch_size)

    def gradients(number: int) -> list[Floats]:
        tape: Tape = []
        outputs = network.forward(teacher.draw(number), tape)
        probes = teacher.divergence.probes(outputs, np.random.default_rng([1, number]))
        return network.backward(tape, probes, each.__getitem__, layers)

    def moments(first: int) -> list[tuple[Floats, Floats]]:
        found, by_layer = [], zip(*map(gradients, micro_batches[first : first + together]), strict=True)
        for layer, parts, start, roots in zip(layers, by_layer, starts, whiteners, strict=True):
            gradient = reduce(np.add, parts) if each[layer] == _MOST_SUMMED else np.concatenate(parts)
            tall = wide = layer.blocks(np.ascontiguousarray(gradient))
            if start and roots:
                tall, wide = roots[0] @ tall, np.concatenate([start.centred(wide) @ roots[1].mT, wide[..., -1:]], -1)
            tall, wide = (np.moveaxis(x, 0, 1).reshape(x.shape[1], -1, x.shape[3]) for x in (tall, wide.mT))
            found.append((wide.mT @ wide, tall.mT @ tall))
        return found

    results = in_parallel(moments, range(0, len(micro_batches), together))
    totals = next(results)
    for result in results:
        for total, part in zip(totals, result, strict=True):
            total[0][:] += part[0]
            total[1][:] += part[1]
    count = len(micro_batches) * teacher.micro_batch_size
    distinct = min(count, parameters.views_of_a_sample * teacher.pool_size)
    return {
        layer: _factors(*total, roots[0] if roots else None, count, distinct, layer, parameters)
        for layer, total, roots in zip(layers, totals, whiteners, strict=True)
    }


def _factors(
    rows: Floats,
    columns: Floats,
    row_whitener: Floats | None,
    samples: int,
    distinct: int,
    layer: FloatLayer,
    parameters: CompressionParameters,
) -> KroneckerFisher:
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

    def steadied(factor: Array, other: Array, damping: Damping, evening: float) -> Floats:
        # Each gradient gives a factor one vector for each row of the other, but no more than its positions do.
        vectors = distinct * min(layer.positions, other.shape[1] / _samples_each(layer))
        doubt = parameters.shrinkage * factor.shape[1] / vectors
        mean = damping.mean * (1 + doubt) + evening * doubt
        return damped(factor, Damping(damping.own + doubt, mean)) / np.float32(1 + doubt + evening * doubt)

    return KroneckerFisher(
        steadied(scaled, covariance, parameters.output_damping, parameters.evening),
        steadied(covariance, scaled, parameters.input_damping, 0),
        means[:, 0].astype(np.float32),
    )
