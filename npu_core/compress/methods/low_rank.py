"""Low-rank splitting: one layer as two thinner ones, with no activation between them.

    by channels    x ─ CONV_2D 3×3 (C) ─ y          x ─ CONV_2D 3×3 (rank) ─ CONV_2D 1×1 (C) ─ y
    by axes        x ─ CONV_2D 3×3 (C) ─ y          x ─ CONV_2D 3×1 (rank) ─ CONV_2D 1×3 (C) ─ y

Fully connected layers split by channels. The factors are the best under the layer's Fisher matrix, not its plain SVD.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import MAX_BLOCK_COLUMNS, FloatLayer
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.train.kfac import Fishers, KroneckerFisher
from npu_core.graph import Array, Graph, Operator, Quantisation, Tensor
from npu_core.support.threads import parallel_map

RANK_STEP = 8
_HEADROOM = 1.15
_UNCLAMPED_SCALE = 1e6


@dataclass(frozen=True)
class Split:
    """A way to split a layer: by channels or by axes, through this many channels."""

    by_axes: bool
    rank: int

    def suits(self, layer: FloatLayer) -> bool:
        """Whether the two factors have fewer weights than the layer."""
        return weights_share(layer, self) < 1


@dataclass(frozen=True)
class LowRank:
    """The change that splits a layer."""

    layer: FloatLayer
    split: Split


def _sides(layer: FloatLayer, by_axes: bool) -> tuple[int, int, int]:
    """The layer's columns as [down, across, depth]; the second factor takes the taps across."""
    shape = layer.tensor.shape
    return (shape[1], shape[2], shape[3]) if by_axes else (1, 1, layer.weights.shape[1])


def weights_share(layer: FloatLayer, split: Split) -> float:
    down, across, depth = _sides(layer, split.by_axes)
    return split.rank * (down * depth + across * len(layer.matrix)) / layer.weights.size


def possible_splits(layer: FloatLayer) -> list[Split]:
    operator, shape = layer.operators[0], layer.tensor.shape
    plain = len(layer.operators) == 1 and layer.kept is None and layer.weights.shape[1] <= MAX_BLOCK_COLUMNS
    if not plain or operator.kind not in ("CONV_2D", "FULLY_CONNECTED") or layer.is_factor:
        return []
    ways = (False, True) if len(shape) == 4 and min(shape[1:3]) > 1 else (False,)
    splits = (Split(way, rank) for way in ways for rank in range(RANK_STEP, 2 * shape[0], RANK_STEP))
    return [split for split in splits if split.suits(layer)]


class LowRankFactors:
    """The factors of a layer for every rank up to `most`, and what each rank loses."""

    def __init__(self, layer: FloatLayer, fisher: KroneckerFisher, by_axes: bool, most: int) -> None:
        down, across, depth = self._sides = _sides(layer, by_axes)
        self._layer, self._means = layer, fisher.means[0]
        rows, covariance = np.linalg.cholesky(fisher.output_factor[0]).T, fisher.input_factor[0]
        # The first factor is exact if the covariance is a product of one part across and one for the rest.
        parts = covariance.reshape(down, across, depth, down, across, depth).transpose(1, 4, 0, 2, 3, 5)
        parts = parts.reshape(across, across, down * depth, down * depth)
        inner = np.linalg.cholesky(np.einsum("aaij->ij", parts))
        undo = linalg.solve_triangular(inner, np.eye(len(inner), dtype=np.float32), lower=True)
        outer = np.linalg.cholesky(np.einsum("abij,ij->ab", parts, undo.T @ undo)).T
        weighed = rows @ layer.weights
        folded = weighed.reshape(-1, down, across, depth).transpose(0, 2, 1, 3).reshape(len(rows), across, -1)
        directions = np.linalg.svd((outer @ folded).reshape(-1, len(inner)) @ inner, full_matrices=False)[2]
        self._first = directions[:most] @ undo
        first = self._first.reshape(-1, down, depth)
        self._basis = np.einsum("rdi,ab->radbi", first, np.eye(across, dtype=np.float32)).reshape(-1, len(covariance))
        self._seen = self._basis @ covariance
        self._root = np.linalg.cholesky((self._seen @ self._basis.T).astype(np.float64))
        explained = np.square(linalg.solve_triangular(self._root, self._seen @ weighed.T, lower=True)).sum(axis=1)
        total = float(np.vdot(weighed @ covariance, weighed))
        self.distortions = np.maximum(total - np.cumsum(explained)[across - 1 :: across], 0) / 2
        """For rank 1 and up."""

    def matrices(self, rank: int) -> tuple[Array, Array]:
        layer, count = self._layer, rank * self._sides[1]
        second = linalg.cho_solve((self._root[:count, :count], True), self._seen[:count] @ layer.weights.T).T
        bias = layer.matrix[:, -1] + (layer.weights - second @ self._basis[:count]) @ self._means
        second = second.reshape(len(second), rank, -1).transpose(0, 2, 1).reshape(len(second), -1)
        return np.column_stack([self._first[:rank], np.zeros(rank)]), np.column_stack([second, bias])


def split_operator(graph: Graph, operator: Operator, split: Split) -> tuple[Operator, Operator]:
    """Put two operators with blank weights in the place of one."""
    x, weights, y = operator.inputs[0], operator.inputs[1], operator.output
    first_options, second_options = {"fusedActivationFunction": 0}, {}
    between = [*y.shape[:-1], split.rank]
    shapes = [(split.rank, *weights.shape[1:]), (y.shape[-1], *[1] * (len(weights.shape) - 2), split.rank)]
    if split.by_axes:
        first_options |= {"strideW": 1, "dilationWFactor": 1}
        second_options = {"strideH": 1, "dilationHFactor": 1}
        between[2] = x.shape[2]
        shapes = [(split.rank, weights.shape[1], 1, x.shape[3]), (y.shape[3], 1, weights.shape[2], split.rank)]
    elif operator.kind == "CONV_2D":
        second_options = dict.fromkeys(("strideH", "strideW", "dilationHFactor", "dilationWFactor"), 1)
    middle = y.derive("factor", shape=between, quantisation=Quantisation.of(y.q.scale, 128 * (y.dtype == np.uint8)))

    def operands(source: Tensor, shape: Sequence[int]) -> list[Tensor]:
        scales = np.full(shape[0] if weights.q.per_channel else 1, weights.q.scales.mean())
        values = np.full(shape, weights.q.zero_point, weights.dtype)
        blank = weights.derive("factor", data=values, quantisation=Quantisation.of(scales, weights.q.zero_point))
        zeros = np.zeros(shape[0], np.int64 if x.dtype == np.int16 else np.int32)
        return [source, blank, y.derive("bias", data=zeros, quantisation=Quantisation.of(scales * source.q.scale))]

    first = operator.like(operands(x, shapes[0]), [middle], **first_options)
    second = operator.like(operands(middle, shapes[1]), [y], **second_options)
    graph.replace([operator], [first, second])
    return first, second


def split_layers(
    network: FloatModel, fishers: Fishers, changes: Sequence[LowRank], samples: Iterable[Sequence[Floats]]
) -> None:
    """Make the changes in place. The new tensors get their ranges from `samples`, micro-batches of the sources."""
    pairs = []
    for layer, split in ((change.layer, change.split) for change in changes):
        factors = LowRankFactors(layer, fishers[layer], split.by_axes, split.rank).matrices(split.rank)
        pair = [FloatLayer.of([operator]) for operator in split_operator(network.graph, layer.operators[0], split)]
        for new, matrix in zip(pair, factors, strict=True):
            new.update(matrix)
            new.is_factor = True
            new.given_bytes = layer.given_bytes * matrix.size / sum(factor.size for factor in factors)
        middle = pair[0].operators[0].output
        middle.quantisation = Quantisation.of(_UNCLAMPED_SCALE, middle.q.zero_point)
        place = network.layers.index(layer)
        network.layers[place : place + 1] = pair
        pairs.append((pair[0], pair[1], middle))
    network.rebuild()
    middles = [middle for _, _, middle in pairs]

    def largest(sources: Sequence[Floats]) -> list[Floats]:
        return [np.abs(x).reshape(-1, x.shape[-1]).max(axis=0) for x in network.forward(sources, wanted=middles)]

    peaks = parallel_map(largest, samples)
    for (first, second, middle), each in zip(pairs, zip(*peaks, strict=True), strict=True):
        # The tensor has one scale, so every channel is stretched to fill it.
        peak = np.max(each, axis=0)
        peak = np.maximum(peak, peak.max() * 1e-3 + 1e-20)
        first.update(first.matrix / peak[:, None])
        second.update(second.matrix * np.append(np.tile(peak, second.taps), 1))
        middle.quantisation = Quantisation.of(_HEADROOM / 2 ** (8 * middle.dtype.itemsize - 1), middle.q.zero_point)
    network.rebuild()
