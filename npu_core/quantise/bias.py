"""Cancel the shift that rounding a layer's weights gives each of its output channels."""

from collections.abc import Mapping

import numpy as np

from npu_core.graph import Array, Graph, Operator, Tensor

_KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def correct_biases(graph: Graph, original: Graph, means: Mapping[Tensor, Array]) -> None:
    """The shift is the rounding errors times the mean of the inputs that they meet in the `original` float graph."""
    layers, float_layers = ([op for op in each.operators if op.kind in _KINDS] for each in (graph, original))
    readers = graph.consumers()
    for layer, source in zip(layers, float_layers, strict=True):
        if not (_has_quantised_constants(layer) and source.inputs[0] in means and len(readers[layer.inputs[2]]) == 1):
            continue
        (_, weights, bias), mean = layer.inputs, means[source.inputs[0]]
        error = weights.dequantise().astype(float) - source.inputs[1].values
        if layer.kind == "DEPTHWISE_CONV_2D":
            shift = error.sum(axis=(0, 1, 2)) * np.repeat(mean, bias.size // mean.size)
        elif layer.kind == "FULLY_CONNECTED":  # which flattens its input
            shift = error @ np.resize(mean, weights.shape[1])
        else:
            groups = mean.size // weights.shape[3]
            taps = error.sum(axis=(1, 2)).reshape(groups, -1, weights.shape[3])
            shift = np.einsum("goi,gi->go", taps, mean.reshape(groups, -1)).ravel()
        corrected = np.round(bias.values - shift / bias.q.scales)
        bias.data = np.where(abs(corrected) < np.iinfo(bias.dtype).max // 2, corrected, bias.values).astype(bias.dtype)


def _has_quantised_constants(layer: Operator) -> bool:
    constants = layer.optional_input(1), layer.optional_input(2)
    return all(tensor is not None and tensor.is_constant and tensor.quantisation for tensor in constants)
