"""GPTQ: rounds a layer's weights so that their errors cancel in the model's output.

Weights are rounded one at a time, and each error is passed on to the weights that are still free: along the row by the
inputs' covariance, as in GPTQ, and to later rows by the outputs'. Sweeps over single weights then refine the result.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npu_core.arithmetic.jit import compiled
from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.train.kfac import KroneckerFisher
from npu_core.graph import Array

REACH = 255
"""The largest magnitude of a weight less its zero point."""
VALUES = np.arange(-REACH, REACH + 1)
_SWEEPS = 3
_MOST_PIVOTED = 800


@dataclass(frozen=True)
class Codebook:
    """The integers that a weight may take, and the price of each of `VALUES` in units of distortion."""

    levels: Array
    prices: Array

    @classmethod
    def free(cls, levels: Array) -> Codebook:
        return cls(levels, np.zeros(len(VALUES)))

    def table(self) -> Floats:
        """For each of `VALUES`: the level at or below it, the level above it, and its price."""
        above = np.searchsorted(self.levels, VALUES, side="right")
        neighbours = self.levels[np.clip([above - 1, above], 0, len(self.levels) - 1)]
        return np.vstack([neighbours, np.where(np.isin(VALUES, self.levels), self.prices, np.inf)]).astype(np.float32)


@dataclass(frozen=True)
class Elimination:
    """A factor as U · diag(pivots) · Uᵀ, with U unit upper triangular, after sorting it by `order`."""

    order: Array
    factor: Floats
    feedback: Floats
    pivots: Floats

    @classmethod
    def of(cls, factor: Floats) -> Elimination:
        if 1 < factor.shape[1] <= _MOST_PIVOTED:
            order = _softest_last(factor)
        else:
            order = np.argsort(-np.einsum("bii->bi", factor), axis=1, kind="stable")
        ordered = np.stack([block[np.ix_(index, index)] for block, index in zip(factor, order, strict=True)])
        upper = np.linalg.cholesky(ordered[:, ::-1, ::-1])[:, ::-1, ::-1]
        roots = np.einsum("bii->bi", upper)
        return cls(order, ordered, np.ascontiguousarray(upper / roots[:, None]), roots**2)

    @property
    def pivots_in_place(self) -> Floats:
        """What an error costs once later weights have made up for it, in the original order."""
        return np.take_along_axis(self.pivots, np.argsort(self.order, axis=1), axis=1)


def _softest_last(factor: Floats) -> Array:
    """A pivoting order that ends with the weight that matters least, as none after it can make up for its error."""
    blocks, size = np.arange(len(factor)), factor.shape[1]
    left, lower = np.einsum("bii->bi", factor).copy(), np.zeros_like(factor)
    order = np.empty(factor.shape[:2], np.int64)
    for k in range(size):
        order[:, size - 1 - k] = j = left.argmin(axis=1)
        line = factor[blocks, j] - (lower[blocks, :k, j][:, None] @ lower[:, :k])[:, 0]
        lower[:, k] = line / np.sqrt(np.maximum(left[blocks, j], factor[blocks, j, j] * 1e-4))[:, None]
        left -= lower[:, k] ** 2
        left[blocks, j] = np.inf
    return order


class Gptq:
    """The rounder for one Fisher matrix. Arrays are in blocks, as `FloatLayer.blocks` gives them, without the bias."""

    def __init__(self, fisher: KroneckerFisher) -> None:
        self.rows, self.columns = Elimination.of(fisher.output_factor), Elimination.of(fisher.input_factor)
        self._index = (
            np.arange(len(fisher.output_factor))[:, None, None],
            self.rows.order[:, :, None],
            self.columns.order[:, None, :],
        )

    def round(self, weights: Floats, steps: Floats, codebook: Codebook, kept: Array | None = None) -> Array:
        """The integers with the least distortion plus price. Weights that are not `kept` become zero."""
        rows, columns, table = self.rows, self.columns, codebook.table()
        wanted = np.ascontiguousarray(weights[self._index], np.float32)
        steps = np.take_along_axis(steps, rows.order, axis=1).astype(np.float32)
        free = np.ones(weights.shape, bool) if kept is None else np.ascontiguousarray(kept[self._index])
        found = _in_turn(wanted, steps, free, table, rows.feedback, rows.pivots, columns.feedback, columns.pivots)
        pulled = (found * steps[..., None] - wanted) @ columns.factor
        _refine(found, pulled, steps, free, table, rows.factor, columns.factor)
        integers = np.empty(weights.shape, np.int16)
        integers[self._index] = found
        return integers


@compiled
def _cheapest(value: float, hessian: float, table: Floats) -> float:
    place = int(min(max(value + REACH, 0.0), 2.0 * REACH))
    best, least = table[0, place], np.inf
    for level in (table[0, place], table[1, place], np.float32(0)):
        cost = 0.5 * hessian * (level - value) ** 2 + table[2, int(level) + REACH]
        if cost < least:
            best, least = level, cost
    return best  # type: ignore[no-any-return]


@compiled
def _add(total: Floats, factor: float, values: Floats) -> None:
    share = np.float32(factor)
    for k in range(len(total)):
        total[k] += share * values[k]


@compiled
def _in_turn(
    wanted: Floats,
    steps: Floats,
    free: Array,
    table: Floats,
    down: Floats,
    row_pivots: Floats,
    along: Floats,
    column_pivots: Floats,
) -> Floats:
    found, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for b in range(wanted.shape[0]):
        for i in range(wanted.shape[1]):
            aim, step = wanted[b, i].copy(), steps[b, i]
            for earlier in range(i):
                _add(aim, -down[b, earlier, i], errors[b, earlier])
            shifted = aim.copy()
            for j in range(len(aim)):
                if free[b, i, j]:
                    hessian = row_pivots[b, i] * column_pivots[b, j] * step * step
                    found[b, i, j] = _cheapest(shifted[j] / step, hessian, table)
                errors[b, i, j] = found[b, i, j] * step - wanted[b, i, j]
                _add(shifted[j + 1 :], aim[j] - found[b, i, j] * step, along[b, j, j + 1 :])
    return found


@compiled
def _refine(
    found: Floats, pulled: Floats, steps: Floats, free: Array, table: Floats, rows: Floats, columns: Floats
) -> None:
    """Coordinate descent on `found`, in place. `pulled` is the error times `columns`, and is kept so."""
    for b in range(found.shape[0]):
        for _ in range(_SWEEPS):
            for i in range(found.shape[1]):
                slope, step = np.zeros(found.shape[2], np.float32), steps[b, i]
                for other in range(found.shape[1]):
                    _add(slope, rows[b, i, other], pulled[b, other])
                for j in range(len(slope)):
                    if free[b, i, j]:
                        bend = np.float64(rows[b, i, i]) * columns[b, j, j] * step
                        level = _cheapest(found[b, i, j] - slope[j] / bend, bend * step, table)
                        change = (level - found[b, i, j]) * step
                        if change:
                            found[b, i, j] = level
                            _add(slope, change * rows[b, i, i], columns[b, j])
                            _add(pulled[b, i], change, columns[b, j])
