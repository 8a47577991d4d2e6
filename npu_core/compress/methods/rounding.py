"""Rate-aware rounding: the integers with the least distortion plus a price for each bit that the NPU has to read."""

from __future__ import annotations

import math

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import Layer, Rounded, source_of
from npu_core.compress.methods.gptq import VALUES, Alphabet, Lattice
from npu_core.compress.train.kfac import Curvature
from npu_core.graph import Array
from npu_core.target import Npu
from npu_core.weights.codec.volume import encoded_bytes

#: Halving a step costs one bit and saves three quarters of stiffness × step² ÷ 24, so stiffness × step² = this × price.
_STEP_LAW = 12 / math.log(2)
_STEP_FACTORS = (0.65, 0.76, 0.88, 1.02)
#: A weight that is rounded down to save bits passes a larger error on, which costs bits further along.
_PRICE_SHARE = 0.6
#: Three values have a code of their own, with one bit for zero and two for the others.
_TERNARY_LENGTHS, _TERNARY_SIZE = np.minimum(np.abs(VALUES), 1), 1.1
_FAST_LEVELS = np.arange(-7, 8)  # the Ethos-U85's fast decoder is at its quickest below 16 values
_FAST_SLACK = 1.02
_CODE_WASTE_BITS, _HEADER_BYTES = 0.1, 32


def stream_bytes(layer: Layer, integers: Array, npu: Npu) -> int:
    """What the integers take once they are encoded."""
    volume = integers.reshape(len(integers), *(layer.tensor.shape[1:3] if layer.tensor.shape[2:] else (1, 1)), -1)
    bits = 8 * source_of(layer.operators[0]).dtype.itemsize
    return encoded_bytes(volume, npu.name, depthwise=layer.depthwise, ifm_bits=bits)


def round_layer(layer: Layer, curvature: Curvature, price: float, npu: Npu, *, fast: bool = False) -> None:
    """`price` is the distortion that one bit is worth. `fast` favours values that suit the U85's fast decoder."""
    weights = layer.weight_blocks(layer.weights)
    kept = None if layer.kept is None else layer.weight_blocks(layer.kept)
    lattice = Lattice(curvature)

    def attempt(steps: Floats, lengths: Array, levels: Array) -> tuple[float, Rounded]:
        alphabet = Alphabet(levels, price * lengths)
        found = Rounded(layer.joined(lattice.round(weights, layer.row_blocks(steps), alphabet, kept)), steps)
        distortion = curvature.distortion(layer.weight_blocks(found.real) - weights)
        return distortion + price * 8 * stream_bytes(layer, found.integers, npu), found

    ideal, limits, tried = _ideal_steps(layer, lattice, price), layer.step_limits(), []
    for factor in _STEP_FACTORS:
        steps = np.clip(ideal * np.float32(factor), *limits)
        plain = np.round(layer.weights / steps[:, None])
        tried.append(attempt(steps, _PRICE_SHARE * _code_lengths(plain), np.arange(-127, 128)))
        if np.abs(plain).mean() < _TERNARY_SIZE:
            tried.append(attempt(steps, _TERNARY_LENGTHS, np.arange(-1, 2)))
    cost, best = min(tried, key=lambda pair: pair[0])
    if fast and not layer.depthwise and np.abs(best.integers).max() > _FAST_LEVELS[-1]:
        few_cost, few = attempt(best.steps, _PRICE_SHARE * _code_lengths(best.integers), _FAST_LEVELS)
        best = few if few_cost < cost * _FAST_SLACK else best
    layer.update(curvature.moved(layer, best.real), best)


def _code_lengths(integers: Array) -> Array:
    """Bits for each of `VALUES`, less those for zero, with runs of zeros and a Golomb code for the other values."""
    sizes = np.abs(integers[integers != 0])
    zeros = np.clip(1 - len(sizes) / integers.size, 0.02, 0.98)
    decay = np.clip(1 - (len(sizes) + 1) / (sizes.sum() + 2), 0.2, 0.99)
    first = np.log2(zeros / (1 - zeros) * 2 / (1 - decay))
    return np.asarray(np.where(VALUES == 0, 0, max(first, 0) - (np.abs(VALUES) - 1) * np.log2(decay)))


def _row_stiffness(layer: Layer, lattice: Lattice) -> Array:
    stiffness = lattice.rows.pivots_in_place * np.exp(np.log(lattice.columns.pivots).mean(axis=1, keepdims=True))
    return np.asarray(stiffness[:, 0] if layer.depthwise else stiffness.mean(axis=0), np.float64)


def _ideal_steps(layer: Layer, lattice: Lattice, price: float) -> Floats:
    stiffness = _row_stiffness(layer, lattice)
    stiffness = stiffness if layer.per_channel else np.full_like(stiffness, stiffness.mean())
    return np.sqrt(_STEP_LAW * price / stiffness).astype(np.float32)


def forecast(layer: Layer, curvature: Curvature, prices: Array) -> tuple[Array, Array, Array]:
    """Bytes and distortion at each price, by the theory of normal weights; and how much each weight has to say."""
    lattice, squares = Lattice(curvature), np.square(layer.weights, dtype=np.float64)
    variances = squares.mean(axis=1, keepdims=True) * squares.mean(axis=0) / (squares.mean() + 1e-60)
    stiffness = layer.joined(lattice.rows.pivots_in_place[:, :, None] * lattice.columns.pivots_in_place[:, None])
    stakes = variances * stiffness * (1 if layer.kept is None else layer.kept) + 1e-30
    counts, edges = np.histogram(np.log(stakes), 64)
    spreads = np.exp((edges[:-1] + edges[1:]) / 2) / (_STEP_LAW * prices[:, None])  # variances, in steps
    bits = np.minimum(np.log2(1 + 2 * np.pi * np.e * spreads) / 2, 7.5) @ counts
    return (
        (bits + _CODE_WASTE_BITS * stakes.size) / 8 + _HEADER_BYTES,
        _STEP_LAW * prices / 24 * ((12 * spreads / (1 + 12 * spreads)) @ counts),
        stakes,
    )
