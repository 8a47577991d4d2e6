"""The output unit: add the bias, scale, add the zero point, clip, and apply the activation function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npu_core.arithmetic import Requantiser, rescale
from npu_core.arithmetic.scaling import MULTIPLIER_BITS, nudges
from npu_core.graph import Array
from npu_core.hardware.operations import Compute, Scale
from npu_core.simulate.activation import activate
from npu_core.simulate.addressing import integer_type
from npu_core.weights.codec import Scales


def apply_scale(values: Array, scale: Scale, channels: Scales | None = None) -> Array:
    """The values after a multiplication and a rounding shift.

    `channels` gives each channel a bias, multiplier and shift in place of those of `scale`.
    """
    multiplier: ArrayLike = scale.multiplier
    shift: ArrayLike = scale.shift
    if channels is not None:
        values, multiplier, shift = values + channels.bias, channels.multiplier, channels.shift
    elif (multiplier, shift) == (1, 0):
        return values
    first_shift = MULTIPLIER_BITS - scale.double_round_shift
    if values.itemsize < 8 or max(-int(values.min()), int(values.max())) * int(np.max(multiplier)) < 1 << 62:
        return rescale(values, multiplier, shift, scale.rounding, first_shift)
    # The hardware's product is wider than numpy's integers.
    product = values.astype(object) * np.asarray(multiplier).astype(object)
    positive, negative = nudges(shift, scale.rounding, first_shift)
    scaled = product + np.where(values < 0, negative, positive).astype(object) >> np.asarray(shift).astype(object)
    return np.asarray(np.clip(scaled, -(1 << 62), 1 << 62), np.int64)


@dataclass(frozen=True)
class OutputUnit:
    """The stages that one operation's accumulators pass through on their way out."""

    operation: Compute
    channels: Scales | None
    table: bytes | None

    @property
    def dtype(self) -> np.dtype[Any]:
        return integer_type(self.operation.ofm.bits, self.operation.ofm.signed)

    def __call__(self, accumulators: Array, scale: Scale | None = None) -> Array:
        operation = self.operation
        values = apply_scale(accumulators, scale or operation.scale, self.channels)
        values = np.add(values, operation.ofm.zero_point, dtype=np.int64)
        if operation.activation.function in ("tanh", "sigmoid"):
            values = activate(values, operation.activation, self.table, self.dtype)
        low, high = self._bounds()
        return self.finish(np.minimum(np.maximum(values, low, out=values), high, out=values))

    def requantiser(self) -> Requantiser | None:
        """The same stages up to `finish`, in the form that runs inside a convolution's loop, if they have one."""
        operation, channels = self.operation, self.channels
        if channels is None or operation.activation.bits != 8 or operation.ifm.bits != 8:
            return None
        if np.abs(channels.bias).max() >> 30 or channels.multiplier.max() >> 31:
            return None
        return Requantiser(
            channels.bias,
            channels.multiplier,
            channels.shift,
            operation.scale.rounding,
            operation.ofm.zero_point,
            *self._bounds(),
            integer_type(8, operation.activation.signed),
            MULTIPLIER_BITS - operation.scale.double_round_shift,
        )

    def finish(self, clipped: Array) -> Array:
        if self.operation.activation.function == "table":
            clipped = activate(clipped, self.operation.activation, self.table, self.dtype)
        return clipped.astype(self.dtype, copy=False)

    def _bounds(self) -> tuple[int, int]:
        activation = self.operation.activation
        bits = min(activation.bits - activation.signed, 63)
        low, high = -(1 << bits) if activation.signed else 0, (1 << bits) - 1
        if activation.minimum is None or activation.maximum is None:
            return low, high
        return min(max(low, activation.minimum), high), max(min(high, activation.maximum), low)
