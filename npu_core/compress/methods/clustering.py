"""Rounds a layer to a few distinct values."""

from __future__ import annotations

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.methods.gptq import Gptq
from npu_core.graph import Array

_LLOYD_STEPS = 40


def cluster_levels(values: Floats, steps: Floats, gptq: Gptq, count: int, *, with_zero: bool) -> Array:
    """At most `count` integers near `values`, which are in blocks, by k-means weighted by what an error costs."""
    costs = (gptq.rows.pivots_in_place * steps**2)[:, :, None] * gptq.columns.pivots_in_place[:, None]
    integers = np.clip(np.round(values / steps[..., None]), -127, 127).astype(np.int64)
    places = np.arange(-127, 128)
    mass = np.bincount(integers.reshape(-1) + 127, costs.reshape(-1).astype(np.float64), len(places))
    used = places[(mass > 0) | (with_zero & (places == 0))]
    if len(used) <= count:
        return np.asarray(used)
    # The best levels of a fine quantiser are spread as the cube root of the density.
    spread = np.cumsum(np.cbrt(mass))
    centres = np.interp((np.arange(count) + 0.5) / count * spread[-1], spread, places + 0.5)
    pinned = np.abs(centres).argmin()
    for _ in range(_LLOYD_STEPS):
        if with_zero:
            centres[pinned] = 0
        nearest = np.abs(places[:, None] - centres).argmin(axis=1)
        total, moment = (np.bincount(nearest, weights, count) for weights in (mass, mass * places))
        centres = np.divide(moment, total, out=centres, where=total > 0)
    if with_zero:
        centres[pinned] = 0
    return np.unique(np.round(centres).astype(np.int64))
