"""A layer's weights as a matrix with a row for each output channel, and their 8-bit form."""

from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.operators import operands_of

LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**30
#: Kernels take a smaller multiplier for zero, and the channel's bias would be lost with it.
_LEAST_MULTIPLIER = 2.0**-26


def as_rows(operator: Operator, weights: Array) -> Array:
    by_channel = np.moveaxis(weights, operands_of(operator).slots.channel_axis, 0)
    return by_channel.reshape(len(by_channel), -1)


def from_rows(operator: Operator, rows: Array) -> Array:
    operands = operands_of(operator)
    return np.ascontiguousarray(rows.T if operands.slots.channel_axis else rows).reshape(operands.weights.shape)


def real_bias(operator: Operator) -> Array:
    """The bias of a float layer, or zeros if it has none."""
    operands = operands_of(operator)
    return np.zeros(operands.channels) if operands.bias is None else operands.bias.values.reshape(-1).astype(float)


def weight_scales(rows: Array, bias: Array, source: Quantisation, output: Quantisation) -> Array:
    """The finest scale for each channel at which its weights, its bias and its multiplier all fit their types."""
    scales = abs(rows).max(axis=1) / LARGEST_WEIGHT
    scales = np.where(scales > 0, scales, scales.max() or output.scale / source.scale / LARGEST_WEIGHT)
    least = np.maximum(abs(bias) / _LARGEST_BIAS, _LEAST_MULTIPLIER * output.scale) / source.scale
    return np.asarray(np.maximum(scales, least), np.float32)


@dataclass(frozen=True)
class Layer:
    """A weighted operator with constant weights, in the float graph and in the integer one."""

    real: Operator
    integer: Operator

    def store_weights(self, integers: Array, scales: Array) -> None:
        """Give the integer operator new weights, from rows. Its bias must be stored afterwards."""
        operands = operands_of(self.real)
        quantisation = Quantisation.of(scales, 0, operands.slots.channel_axis)
        tensor = Tensor.constant(operands.weights.name, from_rows(self.real, integers), np.int8, quantisation)
        self.integer.inputs[operands.slots.weights] = tensor

    def store_bias(self, bias: Array) -> None:
        """Give the integer operator a bias tensor of its own, as its scale follows from this operator's input."""
        ours, theirs = operands_of(self.integer), operands_of(self.real)
        quantisation = Quantisation.of(ours.weights.q.scales * np.float32(ours.source.q.scale))
        values = np.clip(np.round(bias / quantisation.scales), -2 * _LARGEST_BIAS + 1, 2 * _LARGEST_BIAS - 1)
        name = f"{theirs.weights.name}/bias" if theirs.bias is None else theirs.bias.name
        dtype = np.int64 if ours.source.dtype == np.int16 else np.int32
        self.integer.inputs[ours.slots.bias :] = [Tensor.constant(name, values, dtype, quantisation)]

    @property
    def nearest_weights(self) -> Array:
        """The real weights, rounded to the nearest on the stored weights' grid."""
        scales = operands_of(self.integer).weights.q.scales[:, None]
        return from_rows(
            self.real, np.round(as_rows(self.real, operands_of(self.real).weights.values) / scales) * scales
        )

    @property
    def rounding_errors(self) -> Array:
        """The stored weights less the real ones, as rows."""
        stored, real = (operands_of(operator).weights for operator in (self.integer, self.real))
        return as_rows(self.real, stored.dequantise().astype(float) - real.values)

    def correct_bias(self, input_means: Array) -> None:
        """Bias correction: cancel the shift that the rounding errors give each channel on inputs with these means."""
        errors, operands = self.rounding_errors, operands_of(self.real)
        if operands.slots.transposed:
            return
        if self.real.kind == "FULLY_CONNECTED":  # which flattens its input
            shift = errors @ np.resize(input_means, errors.shape[1])
        else:
            depth = 1 if operands.slots.channel_axis else operands.weights.shape[3]
            groups = input_means.reshape(-1, depth)
            taps = errors.reshape(len(groups), len(errors) // len(groups), -1, depth).sum(axis=2)
            shift = np.einsum("goi,gi->go", taps, groups).ravel()
        self.store_bias(real_bias(self.real) - shift)
