"""Keep clustered weights clustered through quantisation.

Batch normalisation multiplies each output channel by a gain, and the converter gives each channel a scale of its own,
so one centroid becomes many integers. Here the kernel is rounded once, on one grid, and the gains go into the scales.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from npu_core.graph import Array, Graph, Operator, Quantisation
from npu_core.graph.operators import operands_of
from npu_core.quantise.weights import as_rows, from_rows

#: The order of axes that turns a Keras kernel into an operator's weights.
_KERAS_ORDERS = {
    "CONV_2D": (3, 0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "TRANSPOSE_CONV": (2, 0, 1, 3),
    "FULLY_CONNECTED": (3, 0, 1, 2),
}
MAX_CLUSTERS = 128


def clustered_kernels(weights: Iterable[Array]) -> tuple[Array, ...]:
    """The kernels that take few distinct values, which trained weights do only if they were clustered."""

    def is_clustered(kernel: Array) -> bool:
        values = kernel[kernel != 0]
        return 1 < len(np.unique(values)) <= min(MAX_CLUSTERS, values.size // 2)

    return tuple(w for w in weights if 2 <= w.ndim <= 4 and w.dtype.kind == "f" and is_clustered(w))


def restore_clusters(graph: Graph, kernels: Sequence[Array]) -> list[str]:
    """Requantise each layer whose weights are one of `kernels` but for a gain on each channel; returns notes."""
    readers, counts, mirrored = graph.consumers(), [], 0
    for operator in graph.operators:
        if operator.kind not in _KERAS_ORDERS:
            continue
        weights = operands_of(operator).weights
        if not (weights.is_constant and weights.dtype == np.int8 and len(readers[weights]) == 1):
            continue
        for kernel in _arrangements(operator, kernels):
            if _requantise(operator, kernel):
                counts.append(len(np.unique(weights.values)))
                mirrored += counts[-1] > len(np.unique(kernel)) + 1
                break
    notes = [f"Clusters were kept in {len(counts)} layers: at most {max(counts)} values in each."] if counts else []
    if mirrored:
        notes.append(f"In {mirrored} of them, negative batch normalisation gains mirror the clusters, adding values.")
    if len(counts) < len(kernels):
        notes.append(f"{len(kernels) - len(counts)} clustered kernels could not be traced and may lose their clusters.")
    return notes


def _arrangements(operator: Operator, kernels: Sequence[Array]) -> Iterator[Array]:
    shape, order = operands_of(operator).weights.shape, _KERAS_ORDERS[operator.kind]
    for kernel in kernels:
        if kernel.size == np.prod(shape):
            yield kernel.reshape((1,) * (4 - kernel.ndim) + kernel.shape).transpose(order).reshape(shape)
        if kernel.shape == shape:  # from a .tflite file
            yield kernel


def _requantise(operator: Operator, kernel: Array) -> bool:
    operands = operands_of(operator)
    weights, bias, channels = operands.weights, operands.bias, operands.channels
    stored, trained = (as_rows(operator, values).astype(float) for values in (weights.values, kernel))
    gains = (stored * trained).sum(axis=1) / np.maximum((trained**2).sum(axis=1), 1e-30)
    if abs(stored - gains[:, None] * trained).max() > 1.0:  # rounding explains half a step, and the fit a little more
        return False
    step = abs(trained).max() / 127
    old_scales = np.broadcast_to(weights.q.scales, channels).astype(float)
    ratios = abs(gains) * step  # new scale over old
    if bias is not None:
        # A channel whose weights vanish beside its bias keeps its scale, or the bias would overflow.
        ratios[abs(bias.values) >= ratios * 2**30] = 0
    live = ratios > 0
    ratios[~live] = 1
    rounded = np.where(live[:, None], np.sign(gains)[:, None] * np.round(trained / step), stored)
    weights.data = from_rows(operator, rounded).astype(np.int8)
    weights.quantisation = Quantisation.of(old_scales * ratios, 0, operands.slots.channel_axis)
    if bias is not None:
        scales = Quantisation.of(np.broadcast_to(bias.q.scales, channels) * ratios)
        data = np.round(bias.values / ratios).astype(bias.dtype)
        own = bias.derive("clustered", data=data, quantisation=scales)  # the old one may be shared
        operator.inputs[operands.slots.bias] = own
    return True
