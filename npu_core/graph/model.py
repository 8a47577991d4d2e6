"""The graph. Operators hold their tensors by identity, so a rewrite never renumbers anything."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

_DERIVED = "@@"


def layer_name(tensor_name: str) -> str:
    """The user's name for the layer that a tensor, or the tensor that it was derived from, belongs to."""
    return tensor_name.partition(_DERIVED)[0]


@dataclass(frozen=True, eq=False)
class Quantisation:
    """An affine quantisation, real = scale × (stored − zero point), for a tensor or each index along its `axis`."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int = 0

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 0) -> Quantisation:
        scales = np.atleast_1d(np.asarray(scale, np.float32))
        return cls(scales, np.broadcast_to(np.asarray(zero_point, np.int64), scales.shape).copy(), axis)

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    @property
    def per_channel(self) -> bool:
        return self.scales.size > 1

    def take(self, channels: ArrayLike | slice) -> Quantisation:
        """The parameters of some channels only."""
        if not self.per_channel:
            return self
        index = channels if isinstance(channels, slice) else np.asarray(channels)
        return Quantisation(self.scales[index], self.zero_points[index], self.axis)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantisation) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[bytes, bytes, int]:
        return self.scales.tobytes(), self.zero_points.tobytes(), self.axis if self.per_channel else 0


@dataclass(eq=False, repr=False)
class Tensor:
    """A value in the graph. `data` is never changed in place: copies of a model share it."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantisation: Quantisation | None = None
    data: Array | None = None
    is_variable: bool = False
    shape_signature: tuple[int, ...] | None = None
    stored: Any = None
    """The file's own record, for the fields that no pass interprets (sparsity, opaque types, ranges)."""

    @classmethod
    def constant(
        cls, name: str, data: ArrayLike, dtype: DTypeLike | None = None, quantisation: Quantisation | None = None
    ) -> Tensor:
        values = np.asarray(data, dtype, order="C")
        return cls(name, values.shape, values.dtype, quantisation, values)

    def derive(self, suffix: str, **changes: Any) -> Tensor:
        """A new tensor like this one but for `changes`, which reports attribute to the same layer.

        Giving `data` sets the shape and type too.
        """
        if changes.get("data") is not None:
            changes["data"] = data = np.asarray(changes["data"], order="C")
            changes = {"shape": data.shape, "dtype": data.dtype, **changes}
        like = {
            "shape": self.shape,
            "dtype": self.dtype,
            "quantisation": self.quantisation,
            "data": self.data,
            **changes,
        }
        like["shape"], like["dtype"] = tuple(map(int, like["shape"])), np.dtype(like["dtype"])
        return Tensor(f"{self.name}{_DERIVED}{suffix}", **like)

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_variable

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def values(self) -> Array:
        """The data of a tensor that is known to be a constant."""
        if self.data is None:
            raise ValueError(f"{self!r} is not a constant")
        return self.data

    @property
    def q(self) -> Quantisation:
        """The quantisation of a tensor that is known to have one."""
        if self.quantisation is None:
            raise ValueError(f"{self!r} is not quantised")
        return self.quantisation

    def quantise(self, real: ArrayLike) -> Array:
        """Real values as this per-tensor quantised tensor stores them."""
        limits = np.iinfo(self.dtype)
        stored: Array = np.clip(np.round(np.asarray(real) / self.q.scale) + self.q.zero_point, limits.min, limits.max)
        return stored.astype(self.dtype)

    def dequantise(self, stored: Array | None = None) -> Array:
        """The real values of `stored`, which may have a leading sample axis, or of the tensor's own data."""
        values = (self.values if stored is None else stored).astype(np.float32)
        if self.quantisation is None or self.dtype.kind == "f":
            return values
        along = (-1,) + (1,) * (len(self.shape) - 1 - self.q.axis) if self.q.per_channel else ()
        real: Array = (values - self.q.zero_points.reshape(along).astype(np.float32)) * self.q.scales.reshape(along)
        return real

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}{list(self.shape)}{', constant' if self.is_constant else ''})"


class _Absent(Tensor):
    def __reduce__(self) -> str:
        return "ABSENT"


ABSENT: Tensor = _Absent("", (0,), np.dtype(np.int8))
"""Fills the place of an optional input that is left out."""


@dataclass(eq=False, repr=False)
class Operator:
    """One step of the graph."""

    kind: str
    """A name from the schema's BuiltinOperator, such as "CONV_2D"; "CUSTOM"; or "BUILTIN_<number>" if it is newer."""
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None
    """One of the schema's option objects, such as `schema.Conv2DOptionsT`."""
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes | None = None
    intermediates: list[Tensor] = field(default_factory=list)
    stored: Any = None

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def layer(self) -> str:
        """The user's name for the layer that this operator is, or is a piece of."""
        return layer_name(self.outputs[0].name) if self.outputs else self.label

    @property
    def label(self) -> str:
        return self.custom_code or self.kind

    def optional_input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index] is not ABSENT else None

    @property
    def activations(self) -> list[Tensor]:
        """The inputs that are computed at run time."""
        return [tensor for tensor in self.inputs if tensor is not ABSENT and not tensor.is_constant]

    def like(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any) -> Operator:
        """The same operation on other tensors, with some options changed."""
        changed = copy.copy(self.options)
        for name, value in options.items():
            getattr(changed, name)  # a misspelt option must not pass silently
            setattr(changed, name, value)
        return replace(self, inputs=list(inputs), outputs=list(outputs), options=changed)

    def __repr__(self) -> str:
        return f"{self.label}({self.inputs} -> {self.outputs})"


@dataclass(eq=False)
class Graph:
    """A subgraph, with its operators in the order in which they run."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    name: str | None = None
    declared: tuple[Tensor, ...] = ()
    """The tensors in the order of the file that they came from, which writing keeps."""
    unreferenced: tuple[Tensor, ...] = ()
    """Tensors of that file which nothing used even then."""

    def tensors(self) -> list[Tensor]:
        """Every tensor in use, in order of first use."""
        found = dict.fromkeys(self._mentions())
        found.pop(ABSENT, None)
        return list(found)

    def _mentions(self) -> Iterator[Tensor]:
        yield from self.inputs
        for operator in self.operators:
            yield from operator.inputs
            yield from operator.intermediates
            yield from operator.outputs
        yield from self.outputs

    def producers(self) -> dict[Tensor, Operator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    def consumers(self) -> defaultdict[Tensor, list[Operator]]:
        """The operators that read each tensor, each once."""
        readers: defaultdict[Tensor, list[Operator]] = defaultdict(list)
        for operator in self.operators:
            for tensor in dict.fromkeys(operator.inputs):
                readers[tensor].append(operator)
        return readers

    def replace(self, old: Sequence[Operator], new: Sequence[Operator]) -> None:
        """Put `new` where the last of `old` was."""
        gone = set(old)
        last = max(index for index, operator in enumerate(self.operators) if operator in gone)
        before = [operator for operator in self.operators[:last] if operator not in gone]
        self.operators = [*before, *new, *self.operators[last + 1 :]]

    def redirect(self, old: Tensor, new: Tensor) -> None:
        """Make every operator that reads `old` read `new`. The graph's outputs stay."""
        for operator in self.operators:
            if old in operator.inputs:
                operator.inputs = [new if tensor is old else tensor for tensor in operator.inputs]

    def remove_dead_operators(self) -> None:
        """Drop the operators that neither reach an output nor may change state."""
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            has_effect = (
                not operator.outputs
                or operator.kind in {"CUSTOM", "IF", "WHILE"}
                or any(tensor.is_variable for tensor in operator.inputs + operator.outputs)
            )
            if has_effect or not needed.isdisjoint(operator.outputs):
                kept.append(operator)
                needed.update(operator.inputs)
        self.operators = kept[::-1]

    def copy(self) -> Graph:
        """New operators and tensors that share only the constants' arrays with these."""
        twins = {tensor: replace(tensor) for tensor in (*self.tensors(), *self.unreferenced)}
        twins[ABSENT] = ABSENT

        def twin(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [twins[tensor] for tensor in tensors]

        operators = [operator.like(twin(operator.inputs), twin(operator.outputs)) for operator in self.operators]
        for operator in operators:
            operator.intermediates = twin(operator.intermediates)
        declared = tuple(twins.get(tensor, tensor) for tensor in self.declared)
        return Graph(
            twin(self.inputs), twin(self.outputs), operators, self.name, declared, tuple(twin(self.unreferenced))
        )


@dataclass(frozen=True)
class Signature:
    """Names for a subgraph's inputs and outputs. They refer to positions, so they outlive rewrites."""

    key: str | None
    subgraph: int
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]


@dataclass(eq=False)
class Model:
    """The contents of a .tflite file."""

    subgraphs: list[Graph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str | None = None

    @property
    def graph(self) -> Graph:
        """The subgraph that an inference runs."""
        return self.subgraphs[0]

    def copy(self) -> Model:
        graphs = [graph.copy() for graph in self.subgraphs]
        return Model(graphs, list(self.signatures), dict(self.metadata), self.description)
