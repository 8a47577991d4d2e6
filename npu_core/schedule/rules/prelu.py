"""PRELU with its slopes as depthwise weights.

Vela multiplies elementwise, fetching the slopes from flash again for every block. Weights are fetched once, and the MAC
array multiplies faster. Vela's estimate charges a fetch for every value, so it overstates the gain several times.

                       ┌─ DEPTHWISE (slopes) ─┐
    x ─ PRELU ─ y    x ┤                      ├ MAXIMUM ─ y
                       └─ DEPTHWISE (rescale) ┘

With few channels, one convolution gives the sizes of both halves and a second adds or subtracts them:

    x ─ CONV_2D (C → 2C) ─ CONV_2D (2C → C) ─ y

With many, a channel whose slope is above 1, and so is the minimum of the two lines, is computed upside down, and one
more DEPTHWISE turns it back. Where neither is exact, the halves are added:

      ┌─ MINIMUM (0) ─ DEPTHWISE (slopes) ─┐
    x ┤                                    ├ ADD ─ y
      └─ DEPTHWISE (rescale, RELU) ────────┘
"""

from dataclasses import replace

import numpy as np

from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.operators import is_feature_map
from npu_core.graph.options import ACTIVATIONS, make_options
from npu_core.hardware.rates import SCALE_BYTES
from npu_core.schedule.layout_cost import constant_cycles
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, require
from npu_core.schedule.rewriter.tables import Line, as_image, every_value, fit_depthwise, is_per_channel, tabulate

_MOST_JOINED = 32
"""Up to this many channels, a dense convolution takes no longer than a depthwise one."""
_WORK_SAVED = 64
"""By depthwise convolutions against MULs: cycles for each value, times the NPU's MACs."""


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, slopes = operator.inputs
    require(x.dtype == np.int8 and all(map(is_feature_map, (x, slopes, operator.output))), "it is not int8")
    require(is_per_channel(slopes) and x.shape == operator.output.shape, "its slopes vary across the image")
    require(np.ptp(slopes.values.astype(int)) > 0, "Vela makes a table of one slope")
    table = tabulate([operator], x, slopes.size)
    # Weights bring a bias and a scale for each channel, which on a small image take longer to fetch than they save.
    saved = x.size * _WORK_SAVED / context.target.npu.macs
    require(saved > constant_cycles(context.target, slopes.size * SCALE_BYTES), "its image is too small to gain")
    forms = [_larger_line, _sum_of_halves]
    left, right = _lines(operator)
    if slopes.size <= (2 * _MOST_JOINED if (left.slope > right.slope).any() else _MOST_JOINED):
        forms.insert(0, _joined_halves)
    for form in forms:
        out = Replacement(operator)
        result = form(out, as_image(out, x), table)
        if result is not None and np.array_equal(tabulate(out.operators, x, slopes.size), table):
            return out.edit(result, f"{slopes.size} slopes as weights")
    raise Refusal("no form rounds as it does")


def _lines(operator: Operator) -> tuple[Line, Line]:
    (x, slopes), y = operator.inputs, operator.output
    steps, ones = slopes.values.ravel().astype(int) - slopes.q.zero_point, np.ones(slopes.size)
    unit = x.q.scale / y.q.scale
    return Line(steps * slopes.q.scale * unit, 0 * ones, steps), Line(unit * ones, 0 * ones, ones)


def _larger_line(out: Replacement, x: Tensor, table: Array) -> Tensor | None:
    y, (left, right) = out.replaced.output, _lines(out.replaced)
    steep = left.slope > right.slope
    sign, shift = np.where(steep, -1, 1), np.where(steep, -1 - 2 * y.q.zero_point, 0)
    wanted = np.where(steep, -1 - table, table)
    negative = (every_value(x) < x.q.zero_point)[:, None]
    branches = []
    for line, half in ((left, negative), (right, ~negative)):
        turned = Line(line.slope * sign, shift, line.weight)
        found = fit_depthwise(np.where(half, wanted, -128), wanted, turned, x, y)
        if found is None:
            return None
        branches.append(x if line is right and x.q == y.q and not steep.any() else found.emit(out, x, y.q))
    result = out.add("MAXIMUM", branches, out.tensor(branches[0]))
    if not steep.any():
        return result
    upright = Convolution.unscaled(sign.reshape(-1, 1, 1, 1), x)
    return replace(upright, bias=shift.astype(np.int32), depthwise=True).emit(out, result, y.q)


def _joined_halves(out: Replacement, x: Tensor, table: Array) -> Tensor | None:
    y, (left, right) = out.replaced.output, _lines(out.replaced)
    sizes = out.tensor(x, q=Quantisation.of(y.q.scale, -128))
    negative, halves = (every_value(x) < x.q.zero_point)[:, None], []
    for line, half in ((right, ~negative), (replace(left, slope=-np.abs(left.slope)), negative)):
        wanted = np.where(half, np.abs(table - y.q.zero_point), 0) - 128
        saturated = half & np.isin(table, (-128, 127))
        found = fit_depthwise(wanted, np.where(saturated, 127, wanted), line, x, sizes)
        if found is None:
            return None
        halves.append(found.dense())
    both = Convolution(
        np.concatenate([half.weights for half in halves]),
        np.concatenate([half.bias for half in halves]),
        Quantisation.of(np.concatenate([half.quantisation.scales for half in halves])),
    )
    signs = np.hstack([np.eye(len(left.slope)), -np.diag(np.sign(left.slope))])
    return Convolution.unscaled(signs[:, None, None, :], x).emit(out, both.emit(out, x, sizes.q), y.q)


def _sum_of_halves(out: Replacement, x: Tensor, table: Array) -> Tensor | None:
    y, (left, right) = out.replaced.output, _lines(out.replaced)
    steps = (every_value(x) - x.q.zero_point)[:, None]
    rising = np.where(steps >= 0, table, y.q.zero_point)
    above = fit_depthwise(rising, rising, right, x, y, ACTIVATIONS["RELU"])
    below = fit_depthwise(np.where(steps <= 0, table, -128), np.where(steps <= 0, table, 127), left, x, y)
    if above is None or below is None:
        return None
    clipped = out.add("MINIMUM", [x, out.constant([x.q.zero_point], x.dtype, x.q)], out.tensor(x))
    halves = [below.emit(out, clipped, y.q), above.emit(out, x, y.q)]
    return out.add("ADD", halves, out.tensor(halves[0]), make_options("Add"))


RULE = LocalRule(
    "prelu", "PRELU's slopes are read once as weights, not from flash for every block", {"PRELU"}, _rewrite
)
