"""Resizing, by the NPU's own operators where they give the same values, and otherwise by copies or matrices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from npu_core.graph import Array
from npu_core.graph.options import make_options
from npu_core.importers.lowering.convolution import image_of
from npu_core.importers.lowering.layout import NHWC, view_of
from npu_core.importers.lowering.linear import dense
from npu_core.importers.lowering.movement import take
from npu_core.importers.lowering.view import Unsupported, Value, View, checked_shape

_NPU_FACTORS = (2, 4, 8)


@dataclass(frozen=True)
class Sampling:
    """How an axis is resampled. The names are those of ONNX's Resize."""

    mode: Literal["nearest", "linear", "cubic"]
    coordinates: str = "half_pixel"
    rounding: str = "floor"
    cubic_coefficient: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False

    def sources(self, size: int, length: int, scale: float) -> Array:
        """Where along an input of `size` each of `length` outputs is taken from."""
        places, exact = np.arange(length, dtype=np.float64), size * scale
        centred = (places + 0.5) / scale - 0.5
        formulas = {
            "asymmetric": places / scale,
            "half_pixel": centred,
            "half_pixel_symmetric": centred + size / 2 * (1 - length / exact),
            "pytorch_half_pixel": centred if length > 1 else places,
            "tf_half_pixel_for_nn": centred + 0.5,
            "align_corners": places * (size - 1) / max(length - 1, 1),
        }
        if self.coordinates not in formulas:
            raise Unsupported(f"its coordinates are {self.coordinates}")
        return formulas[self.coordinates]

    def matrix(self, size: int, length: int, scale: float) -> Array:
        """The [length, size] weights of the inputs in each output."""
        checked_shape([length, 5 * size])
        sources = self.sources(size, length, scale)
        if self.mode == "nearest":
            sources = sources.round(5)
            rounded = {
                "floor": np.floor(sources),
                "ceil": np.ceil(sources),
                "round_prefer_floor": np.ceil(sources - 0.5),
                "round_prefer_ceil": np.floor(sources + 0.5),
            }[self.rounding]
            return np.asarray(rounded.clip(0, size - 1)[:, None] == np.arange(size), np.float64)
        narrowing = min(scale, 1) if self.antialias else 1
        margin = int(np.ceil(2 / narrowing)) + 1
        taps = np.arange(-margin, size + margin)
        weights = self._filter(np.abs(taps - sources[:, None]) * narrowing)
        inside = weights[:, margin:-margin]
        if not self.exclude_outside:
            inside[:, 0] += weights[:, :margin].sum(1)
            inside[:, -1] += weights[:, -margin:].sum(1)
        return np.asarray(inside / inside.sum(1, keepdims=True))

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient  # Keys's cubic convolution kernel
        near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        return np.select([distance <= 1, distance < 2], [near, far])


def resize(x: Value, lengths: Mapping[int, tuple[int, float]], sampling: Sampling) -> Value:
    """`lengths` gives some axes a new length, and the scale that their coordinates use."""
    checked_shape(lengths[axis][0] if axis in lengths else size for axis, size in enumerate(x.shape))
    matrices = {
        axis: sampling.matrix(x.shape[axis], length, scale)
        for axis, (length, scale) in sorted(lengths.items())
        if (length, scale) != (x.shape[axis], 1)
    }
    if isinstance(x, View) and x.ndim == 4 and set(matrices) == {2, 3} and (result := _on_npu(x, matrices)):
        return result
    for axis, matrix in matrices.items():
        x = take(x, matrix.argmax(1), axis) if np.count_nonzero(matrix) == len(matrix) else dense(x, axis, matrix)
    return x


def _on_npu(x: View, matrices: Mapping[int, Array]) -> View | None:
    sizes, lengths = x.shape[2:], [len(matrix) for matrix in matrices.values()]

    def grows_by(factors: tuple[int, ...], less: int = 0) -> bool:
        pairs = list(zip(sizes, lengths, strict=True))
        return any(all(length - less == factor * (size - less) for size, length in pairs) for factor in factors)

    choices: tuple[tuple[bool, Sampling, dict[str, bool]], ...] = (
        (sizes == (1, 1) or grows_by(_NPU_FACTORS), Sampling("nearest", "asymmetric"), {}),
        (grows_by((2,)), Sampling("linear"), {"halfPixelCenters": True}),
        (grows_by(_NPU_FACTORS), Sampling("linear", "asymmetric"), {}),
        (grows_by(_NPU_FACTORS, 1), Sampling("linear", "align_corners"), {"alignCorners": True}),
    )
    for fits, sampling, fields in choices:
        axes = zip(sizes, lengths, matrices.values(), strict=True)
        if fits and all(np.allclose(sampling.matrix(size, new, new / size), matrix) for size, new, matrix in axes):
            _, image, columns = image_of(x)
            kind = "RESIZE_NEAREST_NEIGHBOR" if sampling.mode == "nearest" else "RESIZE_BILINEAR"
            result = x.out.tensor(image, (image.shape[0], *lengths, image.shape[3]))
            x.out.add(
                kind, [image, x.out.constant(lengths)], result, make_options(kind.title().replace("_", ""), **fields)
            )
            return view_of(x.out, result, NHWC, 4, columns)
    return None
