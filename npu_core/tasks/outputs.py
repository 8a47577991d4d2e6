"""What a graph says of its outputs: their shapes, and whether they are probabilities, class indices or plain values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from npu_core.graph import Array, Graph, Operator, Tensor
from npu_core.graph.operators import CONVERSIONS, RESHAPES, RESIZES, SLICES, WEIGHTED
from npu_core.support.errors import InputError

Shape = tuple[int, ...]
Kind = Literal["softmax", "sigmoid", "index", "joined", "values"]

_KEEP_MEANING = RESHAPES | CONVERSIONS | SLICES | RESIZES | {"TRANSPOSE", "CAST"}
_KINDS: dict[str, Kind] = {"SOFTMAX": "softmax", "LOGISTIC": "sigmoid", "CONCATENATION": "joined", "PACK": "joined"}


@dataclass(frozen=True)
class Output:
    """One output of a model."""

    shape: Shape
    kind: Kind = "values"
    has_probabilities: bool = False
    """Whether a sigmoid or a softmax reaches it without passing through a layer with weights."""
    classes: int | None = None
    """For an index, how many scores it was chosen from."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> Shape:
        """The shape without its ones."""
        return without_ones(self.shape)

    @property
    def is_probability(self) -> bool:
        return self.kind in ("softmax", "sigmoid")


def without_ones(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


def describe_outputs(graph: Graph) -> tuple[Output, ...]:
    producers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
    return tuple(_describe(tensor, producers) for tensor in graph.outputs)


def listed(outputs: Sequence[Output]) -> str:
    return ", ".join(str(list(output.shape)) for output in outputs)


def _describe(output: Tensor, producers: Mapping[Tensor, Operator]) -> Output:
    shape, tensor = tuple(output.shape), output
    while (last := producers.get(tensor)) and last.kind in _KEEP_MEANING:
        tensor = last.inputs[0]
    if last and last.kind == "ARG_MAX" and last.inputs[1].is_constant:
        return Output(shape, "index", classes=last.inputs[0].shape[int(last.inputs[1].values.flat[0])])
    lost_its_scale = last and last.kind == "CUSTOM" and tensor.dtype.itemsize < 4  # as in a TOSA graph
    if tensor.dtype.kind != "f" and tensor.quantisation is None and not lost_its_scale:
        return Output(shape, "index")
    kind = _KINDS.get(last.kind, "values") if last else "values"
    if last and last.kind == "CUSTOM" and _spans_zero_to_one(tensor):  # all that a compiled file still shows
        return Output(shape, "sigmoid", has_probabilities=True)
    return Output(shape, kind, _follows_probabilities(tensor, producers))


def _spans_zero_to_one(tensor: Tensor) -> bool:
    """Whether it has the fixed scale and zero point that TFLite gives to a sigmoid's or a softmax's result."""
    if tensor.quantisation is None or tensor.dtype.kind == "f":
        return False
    limits, q = np.iinfo(tensor.dtype), tensor.q
    return (q.scale, q.zero_point) in ((2.0**-8, limits.min), (2.0**-15, 0))


def _follows_probabilities(tensor: Tensor, producers: Mapping[Tensor, Operator]) -> bool:
    pending, seen = [tensor], {tensor}
    while pending:
        operator = producers.get(pending.pop())
        if operator is None or operator.kind in WEIGHTED:
            continue
        if operator.kind in ("SOFTMAX", "LOGISTIC"):
            return True
        pending += (fresh := set(operator.activations) - seen)
        seen |= fresh
    return False


def rejoined(outputs: Sequence[Array], like: Sequence[Array]) -> list[Array]:
    """`outputs` in the shapes of `like`, where the quantiser split some into pieces that have their own scales."""
    pieces, whole = list(outputs), []
    for wanted in like:
        taken = pieces[:1]
        while len(taken) < len(pieces) and sum(piece.size for piece in taken) < wanted.size:
            taken = pieces[: len(taken) + 1]
        if sum(piece.size for piece in taken) != wanted.size or not taken:
            break
        pieces = pieces[len(taken) :]
        axis = next((i for i, (a, b) in enumerate(zip(taken[0].shape, wanted.shape, strict=False)) if a != b), 0)
        whole.append((np.concatenate(taken, axis) if len(taken) > 1 else taken[0]).reshape(wanted.shape))
    if pieces or len(whole) != len(like):
        ours, theirs = (", ".join(str(list(array.shape[1:])) for array in arrays) for arrays in (outputs, like))
        raise InputError(f"The model's outputs, {ours}, cannot be compared with the original's, {theirs}.")
    return whole
