"""The range of real values that each tensor's integers are to cover, and the scale and zero point that follow."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_core.graph import Graph, Operator, Quantisation, Tensor
from npu_core.graph.operators import CLAMPS, activation_bounds
from npu_core.quantise.kernels import SELECTIONS, is_real, real_inputs
from npu_core.quantise.observe import Observations

Range = tuple[float, float]
Ranges = Mapping[Tensor, Range]

_EVERYTHING = (-np.inf, np.inf)
#: The inputs beyond which an activation function's 8-bit output no longer changes.
_SATURATION = {
    "LOGISTIC": (-7.0, 7.0),
    "TANH": (-3.5, 3.5),
    "HARD_SWISH": (-3.0, np.inf),
    "GELU": (-4.0, np.inf),
    "ELU": (-7.0, np.inf),
}
#: In a smaller tensor, such as logits, the peak is the signal.
_LEAST_CLIPPED_VALUES = 500


def choose_ranges(graph: Graph, seen: Observations, coverage: float = 1.0) -> dict[Tensor, Range]:
    """Ranges that hold the whole of a share `coverage` of the samples, less what no reader could tell apart.

    A coverage above 1 reaches past the extremes, by that excess times their distance from the ninth decile of the
    samples' peaks. That allows for samples to come.
    """
    edges, producers, readers = {*graph.inputs, *graph.outputs}, graph.producers(), graph.consumers()
    spans = {}
    for tensor in filter(is_real, graph.tensors()):
        if tensor in seen.lows:
            may_clip = tensor not in edges and tensor.size >= _LEAST_CLIPPED_VALUES
            share = coverage if may_clip else max(coverage, 1.0)
            bounds = activation_bounds(producers[tensor]) if tensor in producers else _EVERYTHING
            spans[tensor] = _within((-_peak(-seen.lows[tensor], share), _peak(seen.highs[tensor], share)), bounds)
        elif tensor.is_constant and tensor.size:
            spans[tensor] = float(tensor.values.min()), float(tensor.values.max())
        else:
            spans[tensor] = 0.0, 0.0
    ranges = dict(spans)
    written = [tensor for operator in graph.operators for tensor in operator.outputs]
    for tensor in (*reversed(written), *(tensor for tensor in spans if tensor.is_constant)):
        if tensor in spans and tensor not in edges and readers[tensor]:
            needs = [_needed(reader, tensor, ranges, spans) for reader in readers[tensor]]
            ranges[tensor] = _within(spans[tensor], hull(needs))
    return ranges


def hull(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _within(span: Range, bounds: Range) -> Range:
    low, high = (min(max(value, bounds[0]), bounds[1]) for value in span)
    return low, high


def _peak(peaks: Any, share: float) -> float:
    if share < 1:
        return float(np.quantile(peaks, share))
    highest = float(peaks.max())
    if share == 1 or np.count_nonzero(peaks == highest) > 1:  # a peak that recurs is a limit, such as a white pixel
        return highest
    return highest + (share - 1) * (highest - float(np.quantile(peaks, 0.9)))


def _needed(reader: Operator, tensor: Tensor, ranges: Ranges, spans: Ranges) -> Range:
    """The values of `tensor` outside which clipping it changes nothing that the reader gives."""
    kind, others = reader.kind, [other for other in real_inputs(reader) if other is not tensor]
    if kind in SELECTIONS:
        return hull([ranges[output] for output in reader.outputs])
    if kind in CLAMPS:
        return ranges[reader.output]
    if kind == "ADD" and others and (tensor.is_constant or others[0].is_constant):
        (low, high), (least, most) = ranges[reader.output], spans[others[0]]
        return low - most, high - least
    return _SATURATION.get(kind, _EVERYTHING)


def quantisation_for(span: Range, dtype: np.dtype[Any], *, symmetric: bool = False) -> Quantisation:
    """The finest grid that covers the range and holds zero exactly. 16-bit kernels take only symmetric ones."""
    low, high = min(span[0], 0.0), max(span[1], 0.0)
    if high - low < 1e-30:  # any scale stores zeros
        high = 1.0
    limits = np.iinfo(dtype)
    if symmetric or dtype == np.int16:
        return Quantisation.of(max(-low, high) / limits.max)
    steps = limits.max - limits.min
    if low == 0 or high == 0:
        return Quantisation.of((high - low) / steps, limits.min if low == 0 else limits.max)
    # Zero falls on a step, so one side gets a little more than it needs. Neither gets less.
    ideal = steps * low / (low - high)
    choices = (min(max(count, 1), steps - 1) for count in (math.floor(ideal), math.ceil(ideal)))
    scale, below = min((max(-low / count, high / (steps - count)), count) for count in choices)
    return Quantisation.of(scale, limits.min + below)


def input_quantisation(span: Range, dtype: np.dtype[Any]) -> Quantisation:
    """As `quantisation_for`, but 8 bits divide the range into exactly 255 steps, so that a step is a pixel's level."""
    q = quantisation_for(span, dtype)
    if dtype != np.int8 or not span[0] < 0 < span[1]:
        return q
    scale = (span[1] - span[0]) / 255
    return Quantisation.of(scale, round(-128 - span[0] / scale))
