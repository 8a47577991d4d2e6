"""Global averaging as sums of rows, so that tiling can pass through it and the whole input need never be held.

                               x ─ QUANTIZE (int16) ─ DEPTHWISE (1×W) ┬ DEPTHWISE (H×1, +1/N, RELU) ┬ SUB ─ QUANTIZE ─ y
    x ─ AVERAGE_POOL_2D ─ y                                           └ DEPTHWISE (H×1, −1/N, RELU) ┘

The average rounds halves away from zero and 16-bit layers round them up, hence a branch for each sign. The result is a
staircase in the channel's total, and each branch is fitted to every one of its steps.

It costs cycles and saves nothing without tiling, so it is not among `RULES`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npu_core.arithmetic.scaling import quantise_multiplier, rescale
from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.options import ACTIVATIONS, make_options
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, require
from npu_core.schedule.rules.global_pooling import require_global
from npu_core.support.integers import ceil_div

_WIDEST_ROW = 255
"""A longer one could overflow 16 bits."""
_MULTIPLIER_BITS = 15
_HIGHEST_STEP = 255


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y, is_mean = operator.inputs[0], operator.output, operator.kind == "MEAN"
    require_global(operator)
    _, height, width, channels = x.shape
    require(x.dtype == y.dtype == np.int8 and height > 1, "it is not an int8 image of several rows")
    require(width <= _WIDEST_ROW, "the sum of a row may not fit in 16 bits")
    require(is_mean or (x.q == y.q and not operator.options.fusedActivationFunction), "it also rescales or clamps")
    count, out = height * width, Replacement(operator)
    # A pooling averages the stored values, and a mean their distances from the zero point.
    origin, average = (x.q.zero_point, _mean(x, y, count)) if is_mean else (0, _pooled(count))
    # In half steps, since Vela for U85 crashes when it fuses a plain widening into a convolution.
    wide = replace(out.tensor(x, None, Quantisation.of(x.q.scale / 2)), dtype=np.dtype(np.int16))
    along = Convolution.unscaled(np.full((channels, 1, width, 1), 2), wide)
    along = replace(
        along, bias=along.bias + 4 * width * x.q.zero_point, quantisation=Quantisation.of(0.5), depthwise=True
    )
    rows = along.emit(out, out.add("QUANTIZE", [x], wide), Quantisation.of(x.q.scale))
    halves = []
    for sign in (1, -1):
        steps = _first_totals(average, sign, count)
        weight, bias, factor = _fit(steps, x.q.scale / y.q.scale, x.q.scale / y.q.scale / count)
        down = Convolution(
            np.full((channels, height, 1, 1), sign * weight, np.int16),
            np.full(channels, bias - sign * weight * count * origin, np.int64),
            Quantisation.of(factor),
            depthwise=True,
            activation=ACTIVATIONS["RELU"],
        )
        halves.append(down.emit(out, rows, Quantisation.of(y.q.scale)))
    signed = out.add("SUB", halves, out.tensor(halves[0]), make_options("Sub", potScaleInt16=False))
    result = out.tensor(y, signed.shape, Quantisation.of(y.q.scale, y.q.zero_point if is_mean else 0))
    return out.edit(out.add("QUANTIZE", [signed], result), f"{height} rows summed one by one")


def _pooled(count: int) -> Callable[[Array], Array]:
    return lambda total: np.sign(total) * ((np.abs(total) + count // 2) // count)


def _mean(x: Tensor, y: Tensor, count: int) -> Callable[[Array], Array]:
    """The reference kernel folds the division into its multiplier."""
    multiplier, shift = map(int, quantise_multiplier(x.q.scale / y.q.scale))
    spare = min(count.bit_length() - 1, 32, 62 - shift)
    return lambda total: rescale(total, (multiplier << spare) // count, shift + spare)


def _first_totals(average: Callable[[Array], Array], sign: int, count: int) -> Array:
    """On one side of zero, the least size of total that gives 1, 2, 3 and so on."""
    levels, beyond = np.arange(1, _HIGHEST_STEP + 1), _HIGHEST_STEP * count + 1
    low, high = np.zeros_like(levels), np.full_like(levels, beyond)
    while (high - low > 1).any():
        middle = (low + high + 1) // 2
        reached = sign * average(sign * middle) >= levels
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high[high < beyond]


def _fit(steps: Array, unit: float, slope: float) -> tuple[int, int, float]:
    """A weight, a bias and a weight scale whose product steps up at exactly these totals."""
    require(steps.size, "its result is constant")
    edges = np.arange(len(steps), dtype=np.int64) * 2 + 1
    for weight in range(1, 128):
        fraction, exponent = np.frexp(slope / weight)
        multiplier, shift = round(fraction * 2**_MULTIPLIER_BITS), _MULTIPLIER_BITS - int(exponent)
        needed = ceil_div(edges << shift - 1, multiplier)
        least, most = int((needed - weight * steps).max()), int((needed - 1 - weight * (steps - 1)).min())
        if least <= most and multiplier < 2**_MULTIPLIER_BITS - 1 and shift < 48:
            return weight, min(max(0, least), most), multiplier / 2.0**shift / unit
    raise Refusal("no 15-bit multiplier rounds as it does")


ROW_SUMS = LocalRule("row_sums", "A global average is summed row by row", {"AVERAGE_POOL_2D", "MEAN"}, _rewrite)
