"""Views, which let a model's data keep the layout that suits the NPU whatever shape the source graph gives it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import MOVES, POOLS, RESHAPES, RESIZES, WEIGHTED
from npu_core.support import limits

ROUNDING = "FAKE_QUANT"
"""The operator that stands for a file's quantise and dequantise pair until the graph is made integer."""
KEEPS_VALUES = MOVES | RESHAPES | {"MAX_POOL_2D"}
"""Every value that these operators write is one that they read, or zero."""

_NEVER_NEGATIVE = frozenset({"RELU", "RELU6", "LOGISTIC", "EXP", "ABS", "RSQRT", "SOFTMAX"})
_KEEPS_SIGN = KEEPS_VALUES | POOLS | RESIZES | WEIGHTED | {"ADD", "MUL", "MEAN", "MINIMUM", ROUNDING}


class Unsupported(Exception):
    """An operation that cannot be imported. The message is the reason, as a clause."""


@dataclass(frozen=True)
class Grid:
    """The integers that a file rounds a value to: real = scale × (stored − zero point)."""

    scale: float
    zero_point: int
    dtype: np.dtype[Any]

    @property
    def bounds(self) -> tuple[float, float]:
        stored = np.iinfo(self.dtype)
        return self.scale * (stored.min - self.zero_point), self.scale * (stored.max - self.zero_point)

    @property
    def quantisation(self) -> Quantisation:
        return Quantisation.of(self.scale, self.zero_point)


@dataclass(frozen=True)
class Origin:
    """How a view was made, for a later operation that does better with the `source`."""

    operation: Literal["broadcast", "scale", "mask", "infinite padding"]
    source: View
    detail: Any = None


@dataclass(frozen=True, eq=False)
class View:
    """A value of the source graph: its element at `p` is the element `index[p]` of the flattened `tensor`.

    Transposing, reshaping or slicing a view changes only the index. Operators that move data are written when
    arithmetic needs the elements in an order that the tensor lacks.
    """

    out: Lowering
    tensor: Tensor
    index: Array
    origin: Origin | None = None
    stored_as: Grid | None = None
    """Set if the source graph sees the integers that stand for the tensor's real values."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    @property
    def size(self) -> int:
        return self.index.size

    def with_index(self, index: Array) -> View:
        return View(self.out, self.tensor, np.asarray(index), stored_as=self.stored_as)

    def with_tensor(self, tensor: Tensor) -> View:
        return View(self.out, tensor, self.index)


Value = View | Array


class Lowering(Emitter):
    """The graph being built, and what is known of its tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.grids: dict[Tensor, Grid] = {}
        """The tensors whose values the file has rounded."""
        self.non_negative: set[Tensor] = set()
        self.selections: dict[Operator, Array] = {}
        """The convolutions that only pick channels, with the channels that they pick."""
        self.compacted: dict[View, View] = {}
        self.curves: dict[View, dict[View, Array]] = {}
        """For a view that is an elementwise function of earlier ones, samples of each such function."""
        self._positions = np.arange(0, dtype=np.int32)

    def positions(self, shape: Sequence[int]) -> Array:
        """The index of a tensor that is read in its own order."""
        size = math.prod(checked_shape(shape))
        if size > self._positions.size:
            self._positions = np.arange(size, dtype=np.int32)
        return self._positions[:size].reshape(shape)

    def view(self, tensor: Tensor) -> View:
        return View(self, tensor, self.positions(tensor.shape))

    def reals(self, data: ArrayLike) -> Tensor:
        return self.constant(data, np.float32)

    def reshape(self, x: Tensor, shape: Sequence[int], q: Quantisation | None = None) -> Tensor:
        return self.constant(x.values.reshape(shape), x.dtype) if x.is_constant else super().reshape(x, shape, q)

    def add(self, kind: str, inputs: Sequence[Tensor], result: Tensor, options: Any = None) -> Tensor:
        if 0 in checked_shape(result.shape):
            raise Unsupported("its result is empty")
        if len(self.operators) >= limits.MAX_OPERATORS:
            raise Unsupported(f"it takes the model past the limit of {limits.MAX_OPERATORS:,} operators")
        reals = [tensor for tensor in inputs if tensor.dtype.kind == "f"]
        if kind not in KEEPS_VALUES and not all(tensor.is_constant for tensor in inputs if tensor not in reals):
            raise Unsupported("it computes with integers")
        signs = (tensor.values.min() >= 0 if tensor.is_constant else tensor in self.non_negative for tensor in reals)
        squares = kind == "MUL" and inputs[0] is inputs[1]
        if (
            kind in _NEVER_NEGATIVE
            or squares
            or (any(signs) if kind == "MAXIMUM" else kind in _KEEPS_SIGN and all(signs))
        ):
            self.non_negative.add(result)
        grids = {self.grids.get(tensor) for tensor in reals}
        if kind in KEEPS_VALUES and len(grids) == 1 and (grid := grids.pop()):
            self.grids[result] = grid
        return super().add(kind, inputs, result, options)


def checked_shape(shape: Iterable[int]) -> tuple[int, ...]:
    """The shape, if a tensor may have it. Whatever makes an array of a size that the file chose asks first."""
    sizes = tuple(map(int, shape))
    if len(sizes) > limits.MAX_RANK or min(sizes, default=0) < 0 or math.prod(sizes) * 4 > limits.MAX_TENSOR_BYTES:
        raise Unsupported(
            f"it needs a tensor of shape {list(sizes)}; the limits are {limits.MAX_RANK} axes "
            f"and {limits.MAX_TENSOR_BYTES // 4:,} values"
        )
    return sizes


def as_value(value: Any) -> Value:
    return value if isinstance(value, View) else np.asarray(value)


def constant(value: Any, what: str = "a parameter") -> Array:
    if any(isinstance(part, View) for part in (value if isinstance(value, list | tuple) else [value])):
        raise Unsupported(f"{what} is computed at run time, and must be a constant")
    return np.asarray(value)


def computed(value: Value) -> View:
    if not isinstance(value, View):
        raise Unsupported("its input is a constant")
    return value


def integers(value: Any) -> list[int]:
    return [int(number) for number in constant(value, "a size, axis or index").ravel()]


def number(value: Any) -> float:
    return float(constant(value).item())


def axis_of(x: Value, axis: Any) -> int:
    """An axis counted from the front."""
    return range(max(x.ndim, 1))[integers(axis)[0]]
