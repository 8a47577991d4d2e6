"""Turn stored samples into what one model input takes, or say why they do not suit it."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npu_core.data.preprocessing import Preprocessing
from npu_core.data.source import Array, Shape
from npu_core.graph import Tensor
from npu_core.support.errors import InputError

#: Calibration clips outliers on purpose; a wrong scale or offset clips far more of the non-zero values than this.
_MAX_CLIPPED_SHARE = 0.2
#: A value counts as clipped once it is this share of the input's range beyond it.
_CLIPPING_MARGIN = 0.02


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@dataclass(frozen=True)
class Feed:
    """The way from one column of a file to one input tensor."""

    path: Path
    tensor: Tensor
    preprocessing: Preprocessing
    #: Whether an array of the input's own integer type is taken as it is.
    accepts_quantised: bool

    def shaped(self, sample: Array, count: int) -> Array:
        shape = tuple(self.tensor.shape)
        have, want = _without_ones(sample.shape), _without_ones(shape)
        if have == want or (len(want) == 1 and sample.size == want[0]):
            return sample.reshape(shape)
        if len(shape) == 4 and sample.ndim >= 3 and math.prod(sample.shape[:-3]) == 1:
            for order in ((1, 2, 0), (2, 0, 1)):  # NCHW samples for an NHWC model, and the other way round
                if (moved := sample.reshape(sample.shape[-3:]).transpose(order)[None]).shape == shape:
                    return moved
        if _without_ones((count, *have)) == want:
            remedy = "The file seems to be one sample with no sample axis: save x[None], or stack several."
        elif sorted(have) == sorted(want):
            remedy = "The axes are in another order: transpose them to the model's."
        elif sample.size == math.prod(shape):
            remedy = "The sizes agree, but the order of the values is unknown: reshape them to the model's shape."
        else:
            remedy = "Resize or preprocess them as in training, and stack them on the first axis."
        raise InputError(
            f"The samples of {self.path} have shape {list(sample.shape)}, but the model's input "
            f"{self.tensor.name} takes {list(shape)}. {remedy}"
        )

    def is_ready(self, stored: Array) -> bool:
        """Whether the stored integers go in as they are."""
        own_type = stored.dtype.kind in "iu" and stored.dtype.name == self.tensor.dtype.name
        are_pixels = stored.dtype == np.uint8 and self.preprocessing.normalises
        return own_type and self.accepts_quantised and not are_pixels

    def convert(self, stored: Array) -> Array:
        dtype = self.tensor.dtype
        if self.is_ready(stored):
            return stored.astype(dtype, copy=False)
        if dtype.kind not in "iu":
            return self._real(stored).astype(dtype, copy=False)
        limits = np.iinfo(dtype)
        return np.clip(self._levels(stored), limits.min, limits.max).astype(dtype)

    def check_range(self, stored: Array, *, may_be_constant: bool) -> None:
        """Refuse values that a quantised input would clip, or round to a few levels: the scale is wrong."""
        if self.tensor.dtype.kind not in "iu":
            self._real(stored)
            return
        limits, ready = np.iinfo(self.tensor.dtype), self.is_ready(stored)
        if self.tensor.quantisation is None and (self._real(stored) % 1).any():
            raise InputError(
                f"The model's input {self.tensor.name} takes {self.tensor.dtype} and has no scale, so the real values "
                f"of {self.path} cannot be quantised for it. Save the integers that it takes, with no --input-scale."
            )
        levels = stored if ready else self._levels(stored)
        span = limits.max - limits.min
        is_prepared = self.preprocessing.scale != 1 or self.preprocessing.normalises
        if ready and is_prepared and self.tensor.quantisation and np.abs(self._levels(stored) - stored).max() > 2:
            raise InputError(
                f"{self.path} has the type of the model's input {self.tensor.name}, so it counts as already quantised, "
                "and --input-scale would have no effect. Leave that out; or, if the values are not quantised, save "
                "them as float32 or give --input-mean too."
            )
        margin = _CLIPPING_MARGIN * span
        clipped = int(np.count_nonzero((levels < limits.min - margin) | (levels > limits.max + margin)))
        clipped_share = clipped / max(int(np.count_nonzero(stored)), clipped, 1)
        used = int(levels.max()) - int(levels.min()) + 1
        is_exempt = self.tensor.quantisation is None or (may_be_constant and stored.min() == stored.max())
        if clipped_share > _MAX_CLIPPED_SHARE:
            fault = f"{clipped_share:.0%} of the non-zero values saturate"
        elif used < math.sqrt(span) / 2 and not is_exempt:
            fault = f"the data barely uses it ({used} of {span + 1} levels)"
        else:
            return
        raise InputError(self._range_complaint(stored, fault))

    def _range_complaint(self, stored: Array, fault: str) -> str:
        name, limits = self.tensor.name, np.iinfo(self.tensor.dtype)
        if self.is_ready(stored):
            return (
                f"{self.path} has the type of the model's input {name}, so it counts as already quantised, but "
                f"{fault}. If it holds real values, save it as float32."
            )
        scale, zero_point = self._grid()
        low, high = (limits.min - zero_point) * scale, (limits.max - zero_point) * scale
        real, input_scale = self._real(stored), self.preprocessing.scale
        least, most, remedy = float(real.min()), float(real.max()), "Preprocess the samples as in training"
        if self.preprocessing.normalises:
            remedy = "Check --input-mean and --input-std, which apply after --input-scale"
        elif most > least and (least < 0) == (low < -_CLIPPING_MARGIN * (high - low)):
            remedy += f", or set --input-scale: about {input_scale * (high - low) / (most - least):.3g} would fit"
        else:
            remedy += ", with --input-scale, --input-mean and --input-std"
        return (
            f"The values of {self.path} run from {least:.4g} to {most:.4g} with --input-scale {input_scale:.4g}, "
            f"but the range of the model's input {name} is {low:.4g} to {high:.4g}: {fault}. {remedy}."
        )

    def _grid(self) -> tuple[float, int]:
        quantisation = self.tensor.quantisation
        return (1.0, 0) if quantisation is None else (quantisation.scale, quantisation.zero_point)

    def _real(self, stored: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            real = self.preprocessing.real(stored, self.tensor.shape)
        if not (abs(real) <= np.finfo(np.float32).max).all():
            raise InputError(f"{self.path} contains NaN or infinite values. Remove or repair those samples.")
        return real

    def _levels(self, stored: Array) -> Array:
        scale, zero_point = self._grid()
        with np.errstate(over="ignore"):
            levels: Array = np.clip(np.round(self._real(stored) / scale) + zero_point, -(2.0**62), 2.0**62)
        return levels
