"""Writes the operators that take another's place."""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Operator, Tensor, layer_name
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_feature_map
from npu_core.schedule.rewriter.rule import Edit, require


def is_image(tensor: Tensor) -> bool:
    return is_feature_map(tensor) and len(tensor.shape) == 4 and tensor.shape[0] == 1 and not tensor.is_constant


def require_images(*tensors: Tensor) -> None:
    require(all(map(is_image, tensors)), "it does not work on one quantised image")
    require(len({tensor.dtype for tensor in tensors}) == 1, "it changes the type")


def divisors(number: int, limit: int) -> list[int]:
    return [candidate for candidate in range(1, min(number, limit) + 1) if number % candidate == 0]


class Replacement(Emitter):
    """Builds the operators that take the place of `operator`."""

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.output)
        self.replaced = operator

    def _reshape_to(self, x: Tensor, result: Tensor) -> Tensor:
        require(not x.quantisation or x.q.scale == result.q.scale, "Vela refuses a RESHAPE that changes the scale")
        return super()._reshape_to(x, result)

    def write_to(self, result: Tensor, final: Tensor) -> list[Operator]:
        """End the operators in `final`; if it is another layer's, by a RESHAPE that `RewriteContext` removes."""
        if layer_name(result.name) == layer_name(final.name):
            return super().write_to(result, final)
        self._reshape_to(result, final)
        return self.operators

    def copy(self, x: Tensor) -> Tensor:
        """max(`x`, least value): a copy that can be written straight into a concatenation."""
        least = self.constant(np.full([1] * len(x.shape), np.iinfo(x.dtype).min), x.dtype, x.quantisation)
        return self.binary("MAXIMUM", x, least)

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
        return self.write_to(result, self.replaced.output)

    def edit(self, result: Tensor, detail: str, absorbed: Sequence[Operator] = ()) -> Edit:
        """The finished edit. `absorbed` operators have their work done here too, and stay only if still needed."""
        return Edit({self.replaced: self.finish(result)} | {operator: [operator] for operator in absorbed}, detail)
