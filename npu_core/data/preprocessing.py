"""What is done to a stored sample before the float model takes it."""

import math
from dataclasses import dataclass

import numpy as np

from npu_core.data.geometry import image_layout
from npu_core.data.source import Array, Resize, Shape
from npu_core.support.errors import InputError


@dataclass(frozen=True)
class Preprocessing:
    """Images are resized, and then each value becomes (value × scale − mean) ÷ std."""

    scale: float = 1.0
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    """Like `mean`: none, one, or one for each channel."""
    resize: Resize = "stretch"

    def __post_init__(self) -> None:
        if not (math.isfinite(self.scale) and self.scale > 0):
            raise InputError(f"--input-scale is {self.scale}. Give a number above zero.")

    @property
    def normalises(self) -> bool:
        return bool(self.mean or self.std)

    def real(self, stored: Array, shape: Shape) -> Array:
        """Of samples that have the input's `shape`."""
        real = (stored if stored.dtype == np.float32 else stored.astype(np.float64)) * self.scale
        if self.mean:
            real -= _by_channel(self.mean, shape, "--input-mean")
        if self.std:
            real /= _by_channel(self.std, shape, "--input-std")
        return real


def _by_channel(values: tuple[float, ...], shape: Shape, option: str) -> Array:
    """Channels lie along the last axis that has as many as there are values."""
    layout, axes = image_layout(shape), [axis for axis, size in enumerate(shape) if size == len(values)]
    if len(values) > 1 and not axes:
        raise InputError(
            f"{option} has {len(values)} values, but the model's input has shape {list(shape)}. "
            "Give one value, or one for each channel. Write decimals with a point."
        )
    axis = len(shape) - 1 if len(values) == 1 else axes[0 if layout and layout.channels_first else -1]
    return np.reshape(values, (-1,) + (1,) * (len(shape) - 1 - axis))
