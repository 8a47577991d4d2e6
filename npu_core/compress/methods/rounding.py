"""Rate-aware rounding: the integers with the least distortion plus a price for each bit that the NPU has to read."""

from __future__ import annotations

import math

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import FloatLayer, Rounded
from npu_core.compress.methods.gptq import VALUES, Codebook, Gptq
from npu_core.compress.parameters import DEFAULTS, CompressionParameters
from npu_core.compress.train.kfac import KroneckerFisher
from npu_core.graph import Array
from npu_core.graph.operators import operands_of
from npu_core.target import Npu
from npu_core.weights.codec.volume import encoded_bytes

#: Halving a step costs one bit and saves three quarters of hessian × step² ÷ 24, so hessian × step² = this × price.
_STEP_LAW = 12 / math.log(2)
#: Three values have a code of their own, with one bit for zero and two for the others.
_TERNARY_LENGTHS, _TERNARY_SIZE = np.minimum(np.abs(VALUES), 1), 1.1
_FAST_LEVELS = np.arange(-7, 8)  # the Ethos-U85's fast decoder is at its quickest below 16 values
_FAST_SLACK = 1.02
_CODE_WASTE_BITS, _HEADER_BYTES = 0.1, 32


def stream_bytes(layer: FloatLayer, integers: Array, npu: Npu) -> int:
    """What the integers take once they are encoded."""
    volume = integers.reshape(len(integers), *(layer.tensor.shape[1:3] if layer.tensor.shape[2:] else (1, 1)), -1)
    bits = 8 * operands_of(layer.operators[0]).source.dtype.itemsize
    return encoded_bytes(volume, npu.name, depthwise=layer.depthwise, ifm_bits=bits)


def round_layer(
    layer: FloatLayer,
    fisher: KroneckerFisher,
    price: float,
    npu: Npu,
    *,
    fast: bool = False,
    parameters: CompressionParameters = DEFAULTS,
) -> None:
    """Round a layer in place, where one bit is worth `price` in distortion.

    `fast` favours values that suit the U85's fast decoder.
    """
    weights = layer.weight_blocks(layer.weights)
    kept = None if layer.kept is None else layer.weight_blocks(layer.kept)
    gptq = Gptq(fisher)

    def attempt(steps: Floats, lengths: Array, levels: Array) -> tuple[float, Rounded]:
        codebook = Codebook(levels, price * lengths)
        found = Rounded(layer.joined(gptq.round(weights, layer.row_blocks(steps), codebook, kept)), steps)
        distortion = fisher.distortion(layer.weight_blocks(found.real) - weights)
        return distortion + price * 8 * stream_bytes(layer, found.integers, npu), found

    ideal, limits, tried = _ideal_steps(layer, gptq, price), layer.step_limits(), []
    for factor in parameters.step_factors:
        steps = np.clip(ideal * np.float32(factor), *limits)
        plain = np.round(layer.weights / steps[:, None])
        tried.append(attempt(steps, parameters.price_share * _code_lengths(plain), np.arange(-127, 128)))
        if np.abs(plain).mean() < _TERNARY_SIZE:
            tried.append(attempt(steps, _TERNARY_LENGTHS, np.arange(-1, 2)))
    cost, best = min(tried, key=lambda pair: pair[0])
    if fast and not layer.depthwise and np.abs(best.integers).max() > _FAST_LEVELS[-1]:
        few_cost, few = attempt(best.steps, parameters.price_share * _code_lengths(best.integers), _FAST_LEVELS)
        best = few if few_cost < cost * _FAST_SLACK else best
    layer.update(fisher.moved(layer, best.real), best)


def _code_lengths(integers: Array) -> Array:
    """Bits for each of `VALUES`, less those for zero, with runs of zeros and a Golomb code for the other values."""
    sizes = np.abs(integers[integers != 0])
    zeros = np.clip(1 - len(sizes) / integers.size, 0.02, 0.98)
    decay = np.clip(1 - (len(sizes) + 1) / (sizes.sum() + 2), 0.2, 0.99)
    first = np.log2(zeros / (1 - zeros) * 2 / (1 - decay))
    return np.asarray(np.where(VALUES == 0, 0, max(first, 0) - (np.abs(VALUES) - 1) * np.log2(decay)))


def _row_hessian(layer: FloatLayer, gptq: Gptq) -> Array:
    hessian = gptq.rows.pivots_in_place * np.exp(np.log(gptq.columns.pivots).mean(axis=1, keepdims=True))
    return np.asarray(hessian[:, 0] if layer.depthwise else hessian.mean(axis=0), np.float64)


def _ideal_steps(layer: FloatLayer, gptq: Gptq, price: float) -> Floats:
    hessian = _row_hessian(layer, gptq)
    hessian = hessian if layer.per_channel else np.full_like(hessian, hessian.mean())
    return np.sqrt(_STEP_LAW * price / hessian).astype(np.float32)


def regridding_loss(layer: FloatLayer, fisher: KroneckerFisher) -> float:
    """What it distorts to round a layer at all, even with 8 bits, once its weights have left their integers.

    That is much where one step serves channels of very different sizes, as in the depthwise layers of uint8 models.
    """
    rows, columns = (np.einsum("bii->bi", factor) for factor in (fisher.output_factor, fisher.input_factor))
    return float((rows * layer.row_blocks(layer.step_limits()[0]) ** 2).sum(axis=1) @ columns.sum(axis=1)) / 24


def forecast(layer: FloatLayer, fisher: KroneckerFisher, prices: Array) -> tuple[Array, Array, Array]:
    """Bytes and distortion at each price, by the theory of normal weights; and the saliency of each weight."""
    gptq, squares = Gptq(fisher), np.square(layer.weights, dtype=np.float64)
    variances = squares.mean(axis=1, keepdims=True) * squares.mean(axis=0) / (squares.mean() + 1e-60)
    hessian = layer.joined(gptq.rows.pivots_in_place[:, :, None] * gptq.columns.pivots_in_place[:, None])
    saliency = variances * hessian * (1 if layer.kept is None else layer.kept) + 1e-30
    counts, edges = np.histogram(np.log(saliency), 64)
    spreads = np.exp((edges[:-1] + edges[1:]) / 2) / (_STEP_LAW * prices[:, None])  # variances, in steps
    bits = np.minimum(np.log2(1 + 2 * np.pi * np.e * spreads) / 2, 7.5) @ counts
    losses = _STEP_LAW * prices / 24 * ((12 * spreads / (1 + 12 * spreads)) @ counts)
    return (
        (bits + _CODE_WASTE_BITS * saliency.size) / 8 + _HEADER_BYTES,
        np.maximum(losses, regridding_loss(layer, fisher)),
        saliency,
    )
