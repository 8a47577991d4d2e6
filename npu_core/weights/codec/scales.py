"""The scale stream: ten bytes for each output channel, holding its bias, multiplier and right shift."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npu_core.support.errors import InputError
from npu_core.weights.codec.syntax import StreamError

RECORD_BYTES = 10
_SHIFT_BITS = 6


class ScaleFormat(enum.Enum):
    """Bits of signed bias and of unsigned multiplier. Each field starts on a byte, lowest byte first."""

    BIAS_40 = (40, 32)  # Ethos-U55 and U65
    BIAS_32 = (32, 31)  # Ethos-U85 with 32-bit accumulators
    BIAS_48 = (48, 15)  # Ethos-U85 with 48-bit accumulators

    def fields(self) -> list[tuple[str, slice, int, int]]:
        """The name, bytes, least value and bit count of each field."""
        bias_bits, multiplier_bits = self.value
        first, second = bias_bits // 8, (bias_bits + multiplier_bits + 7) // 8
        return [
            ("bias", slice(0, first), -(1 << bias_bits - 1), bias_bits),
            ("multiplier", slice(first, second), 0, multiplier_bits),
            ("shift", slice(second, second + 1), 0, _SHIFT_BITS),
        ]


@dataclass(frozen=True)
class Scales:
    """Per channel, the output is (accumulator + bias) * multiplier >> shift."""

    bias: NDArray[np.int64]
    multiplier: NDArray[np.int64]
    shift: NDArray[np.int64]


def pack_scales(
    bias: ArrayLike, multiplier: ArrayLike, shift: ArrayLike, scale_format: ScaleFormat = ScaleFormat.BIAS_40
) -> bytes:
    """One record for each channel. Scalars are shared by all channels."""
    columns = np.broadcast_arrays(*map(np.atleast_1d, (bias, multiplier, shift)))
    records = np.zeros((columns[0].size, RECORD_BYTES), np.uint8)
    for column, (name, place, least, bits) in zip(columns, scale_format.fields(), strict=True):
        most = least + (1 << bits) - 1
        if not np.issubdtype(column.dtype, np.integer) or (column < least).any() or (column > most).any():
            raise InputError(f"Each {name} must be an integer from {least} to {most}.")
        records[:, place] = column.astype("<i8").reshape(-1, 1).view(np.uint8)[:, : place.stop - place.start]
    return records.tobytes()


def unpack_scales(stream: bytes, channels: int, scale_format: ScaleFormat = ScaleFormat.BIAS_40) -> Scales:
    """The first `channels` records of a scale stream."""
    if len(stream) < channels * RECORD_BYTES:
        raise StreamError(f"A scale stream of {len(stream)} bytes is too short for {channels} channels.")
    records = np.frombuffer(stream, np.uint8, channels * RECORD_BYTES).reshape(channels, RECORD_BYTES)
    columns = []
    for _, place, least, bits in scale_format.fields():
        raw = records[:, place] @ (1 << 8 * np.arange(place.stop - place.start, dtype=np.int64))
        columns.append((raw - least) % (1 << bits) + least)
    return Scales(*columns)
