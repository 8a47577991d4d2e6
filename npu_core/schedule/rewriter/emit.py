"""Writes the operators that take another's place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_core.graph import Operator, Quantisation, Tensor
from npu_core.graph.options import make_options
from npu_core.schedule.rewriter.rule import Edit, require


def is_quantised(tensor: Tensor) -> bool:
    """Whether the NPU can hold it as a feature map."""
    one_scale = tensor.quantisation is not None and not tensor.q.per_channel and tensor.q.scale > 0
    return one_scale and tensor.dtype in (np.int8, np.uint8, np.int16) and tensor.size > 0


def is_image(tensor: Tensor) -> bool:
    return is_quantised(tensor) and len(tensor.shape) == 4 and tensor.shape[0] == 1 and not tensor.is_constant


def require_images(*tensors: Tensor) -> None:
    require(all(map(is_image, tensors)), "it does not work on one quantised image")
    require(len({tensor.dtype for tensor in tensors}) == 1, "it changes the type")


def divisors(number: int, limit: int) -> list[int]:
    return [candidate for candidate in range(1, min(number, limit) + 1) if number % candidate == 0]


class Emitter:
    """Collects operators. Their tensors are named after `operator`'s layer, so reports charge them to it."""

    def __init__(self, operator: Operator) -> None:
        self.replaced = operator
        self.operators: list[Operator] = []
        self._count = 0

    def _derive(self, **changes: Any) -> Tensor:
        self._count += 1
        return self.replaced.output.derive(str(self._count), **changes)

    def tensor(
        self, like: Tensor, shape: Sequence[int] | None = None, quantisation: Quantisation | None = None
    ) -> Tensor:
        shape = like.shape if shape is None else shape
        return self._derive(shape=shape, dtype=like.dtype, quantisation=quantisation or like.quantisation)

    def constant(self, data: ArrayLike, dtype: DTypeLike = np.int32, q: Quantisation | None = None) -> Tensor:
        return self._derive(data=np.asarray(data).astype(dtype), quantisation=q)

    def add(self, kind: str, inputs: Sequence[Tensor], result: Tensor, options: Any = None) -> Tensor:
        self.operators.append(Operator(kind, list(inputs), [result], options))
        return result

    def repeat(self, operator: Operator, inputs: Sequence[Tensor], shape: Sequence[int], **options: Any) -> Tensor:
        """`operator` again, on other inputs."""
        self.operators.append(operator.like(inputs, [self.tensor(operator.output, shape)], **options))
        return self.operators[-1].output

    def reshape(self, x: Tensor, shape: Sequence[int], quantisation: Quantisation | None = None) -> Tensor:
        """The same bytes under another shape or, with `quantisation`, another zero point."""
        if tuple(shape) == x.shape and quantisation in (None, x.quantisation):
            return x
        return self._reshape_to(x, self.tensor(x, shape, quantisation))

    def _reshape_to(self, x: Tensor, result: Tensor) -> Tensor:
        require(not x.quantisation or x.q.scale == result.q.scale, "Vela refuses a RESHAPE that changes the scale")
        return self.add("RESHAPE", [x, self.constant(result.shape)], result)

    def window(self, x: Tensor, begin: Sequence[int], end: Sequence[int]) -> Tensor:
        size = tuple(stop - start for start, stop in zip(begin, end, strict=True))
        if size == x.shape:
            return x
        return self.add("SLICE", [x, self.constant(begin), self.constant(size)], self.tensor(x, size))

    def slice(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        begin, end = [0] * len(x.shape), list(x.shape)
        begin[axis], end[axis] = start, stop
        return self.window(x, begin, end)

    def thin(self, x: Tensor, steps: Sequence[int], shape: Sequence[int]) -> Tensor:
        """Every so many positions along each axis, from the first."""
        end = [(size - 1) * step + 1 for size, step in zip(shape, steps, strict=True)]
        inputs = [x, self.constant([0] * len(shape)), self.constant(end), self.constant(steps)]
        return self.add("STRIDED_SLICE", inputs, self.tensor(x, shape), make_options("StridedSlice"))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("CONCATENATION", parts, self.tensor(parts[0], shape), make_options("Concatenation", axis=axis))

    def pad(self, x: Tensor, rows: tuple[int, int], columns: tuple[int, int]) -> Tensor:
        """Surround an image with its zero point. A negative width crops it."""
        for axis, (before, after) in ((1, rows), (2, columns)):
            x = self.slice(x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
        widths = np.maximum([(0, 0), rows, columns, (0, 0)], 0)
        if not widths.any():
            return x
        return self.add("PAD", [x, self.constant(widths)], self.tensor(x, list(x.shape + widths.sum(axis=1))))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.add("TRANSPOSE", [x, self.constant(order)], self.tensor(x, shape))

    def interleave_rows(self, phases: Sequence[Tensor], channels: int) -> Tensor:
        """An image whose rows come from each of `phases` in turn, read as pixels of `channels` values."""
        _, height, width, depth = phases[0].shape
        return self.reshape(self.concatenate(phases, 2), (1, height * len(phases), width * depth // channels, channels))

    def space_to_depth(self, x: Tensor, rows: int, columns: int) -> Tensor:
        _, height, width, depth = x.shape
        width //= columns
        side_by_side = self.reshape(x, (1, height // rows, rows * width, columns * depth))
        return self.concatenate([self.slice(side_by_side, 2, r * width, (r + 1) * width) for r in range(rows)], 3)

    def finish(self, result: Tensor) -> list[Operator]:
        """The operators, ending in the tensor that the replaced one wrote, which gets `result`'s bytes."""
        final = self.replaced.output
        same = (result.shape, result.quantisation) == (final.shape, final.quantisation)
        if same and self.operators and self.operators[-1].output is result:
            self.operators[-1].outputs = [final]
        else:
            self._reshape_to(result, final)
        return self.operators

    def edit(self, result: Tensor, detail: str, absorbed: Sequence[Operator] = ()) -> Edit:
        """`absorbed` are earlier operators whose work is done here too; they stay if anything else needs them."""
        return Edit({self.replaced: self.finish(result)} | {operator: [operator] for operator in absorbed}, detail)
