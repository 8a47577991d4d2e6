"""Unstructured and 2:4 sparsity: chooses the weights to zero, and moves the others to make up for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.train.kfac import KroneckerFisher
from npu_core.graph import Array

Pattern = Callable[[Floats], Array]
"""From the saliency of each of a layer's weights to those that are kept."""

_STEPS, _CHOOSING_STEPS = 24, 16


@dataclass(frozen=True)
class Sparsify24:
    """The change that gives a layer the 2:4 pattern."""

    layer: FloatLayer


def share_of_zeros(share: float) -> Pattern:
    """The pattern with this share of zeros. At least one weight is always kept."""

    def pattern(saliency: Floats) -> Array:
        zeros = min(math.ceil(share * saliency.size - 1e-9), saliency.size - 1)
        kept = np.ones(saliency.size, bool)
        kept[np.argpartition(saliency.reshape(-1), zeros)[:zeros]] = False
        return kept.reshape(saliency.shape)

    return pattern


def two_of_four(depth: int) -> Pattern:
    """Two of every four input channels, which the Ethos-U85 multiplies in half the time."""

    def pattern(saliency: Floats) -> Array:
        lines = np.pad(saliency.reshape(-1, depth), [(0, 0), (0, -depth % 4)], constant_values=-1)
        ranks = np.argsort(np.argsort(-lines.reshape(-1, 4), axis=1, kind="stable"), axis=1)
        return np.asarray((ranks < 2).reshape(lines.shape)[:, :depth].reshape(saliency.shape))

    return pattern


def sparsify(layer: FloatLayer, fisher: KroneckerFisher, pattern: Pattern) -> tuple[Floats, Array]:
    """The weights nearest to the layer's that follow the pattern, and which of them are kept.

    This is ADMM: it alternates an exact least-squares step with a projection onto the pattern, and ties the two ever
    more tightly. It works on weights scaled to a unit Fisher diagonal, where size is saliency.
    """
    row_roots, column_roots = (np.sqrt(np.einsum("bii->bi", f)) for f in (fisher.output_factor, fisher.input_factor))
    scale = row_roots[:, :, None] * column_roots[:, None]
    row_values, left = np.linalg.eigh(fisher.output_factor / row_roots[:, :, None] / row_roots[:, None])
    column_values, right = np.linalg.eigh(fisher.input_factor / column_roots[:, :, None] / column_roots[:, None])
    bends = row_values[:, :, None] * column_values[:, None]
    wanted = layer.blocks(layer.matrix)[..., :-1] * scale
    anchor = bends * (left.mT @ wanted @ right)
    sparse, owed, tie = wanted, np.zeros_like(wanted), 0.02
    for step in range(_STEPS):
        dense = left @ ((anchor + tie * (left.mT @ (sparse - owed / tie) @ right)) / (bends + tie)) @ right.mT
        free = dense + owed / tie
        if step < _CHOOSING_STEPS:
            kept = pattern(np.abs(layer.joined(free)) * (layer.weights != 0))
            mask = layer.weight_blocks(kept)
        sparse = free * mask
        owed += tie * (dense - sparse)
        tie = min(tie * 1.3, 1.0)
    return layer.joined(sparse / scale), kept


def suits_2_4(layer: FloatLayer) -> bool:
    """Whether a layer can take the 2:4 pattern, which is of stored zeros and so needs weights without a zero point."""
    return not layer.depthwise and layer.tensor.dtype == np.int8 and layer.tensor.shape[-1] >= 8


def sparsify_2_4(layer: FloatLayer, fisher: KroneckerFisher) -> tuple[Floats, Array]:
    return sparsify(layer, fisher, two_of_four(layer.tensor.shape[-1]))
