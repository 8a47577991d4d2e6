"""The contents of a .pte file: one method, as a list of calls to Ethos-U delegates and CPU kernels."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npu_core.executorch.delegate import Delegate

FILE_IDENTIFIER = b"ET12"
SEGMENTS_HEADER = b"eh00"
"""Follows the identifier in a file that keeps data in segments, after the flatbuffer."""
BACKEND = "EthosUBackend"
SCALAR_TYPES = {
    code: np.dtype(name)
    for code, name in (
        *enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")),
        (11, "bool"),
        (27, "uint16"),
        (28, "uint32"),
    )
}
SCALAR_TYPE_CODES = {dtype: code for code, dtype in SCALAR_TYPES.items()}
# The members of the schema's unions, in its order.
VALUE_KINDS = (
    "",
    "Null",
    "Int",
    "Bool",
    "Double",
    "Tensor",
    "String",
    "IntList",
    "DoubleList",
    "BoolList",
    "TensorList",
    "OptionalTensorList",
)
INSTRUCTION_KINDS = ("", "KernelCall", "DelegateCall", "MoveCall", "JumpFalseCall", "FreeCall")


def is_pte(head: bytes) -> bool:
    """Whether the bytes start as a .pte does, of any version of the format."""
    return head[4:6] == FILE_IDENTIFIER[:2] and head[6:8].isdigit()


class Place(NamedTuple):
    """Where the memory plan puts a tensor. Buffers are numbered from 1."""

    buffer: int
    offset: int


@dataclass(frozen=True, eq=False)
class TensorValue:
    """A tensor that is planned, constant or, with neither `place` nor `data`, a view or the application's own."""

    dtype: np.dtype[Any]
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    """The axes from the outermost in memory to the innermost."""
    place: Place | None = None
    data: bytes | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes in the order of memory."""
        return tuple(self.sizes[axis] for axis in self.dim_order)

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize


Value = TensorValue | int | float | bool | str | None | tuple["Value", ...]


def tensors_in(values: Iterable[Value]) -> list[TensorValue]:
    """The tensors among `values` and in their lists, each once."""
    items = (item for value in values for item in (value if isinstance(value, tuple) else (value,)))
    return list(dict.fromkeys(item for item in items if isinstance(item, TensorValue)))


@dataclass(frozen=True)
class KernelCall:
    """A call of a CPU kernel, such as `aten::add.out`. The last argument is what it returns."""

    name: str
    arguments: tuple[Value, ...]

    @property
    def outputs(self) -> list[TensorValue]:
        return tensors_in(self.arguments[-1:])

    @property
    def inputs(self) -> list[TensorValue]:
        """A kernel whose name ends in an underscore works in place, and so reads what it returns."""
        written = [] if self.name.partition(".")[0].endswith("_") else self.outputs
        return [tensor for tensor in tensors_in(self.arguments) if tensor not in written]


@dataclass(frozen=True)
class DelegateCall:
    """A run of one command stream. The back end copies the inputs into its scratch buffer, and the outputs out."""

    delegate: Delegate
    inputs: list[TensorValue]
    outputs: list[TensorValue]


Instruction = KernelCall | DelegateCall


@dataclass(frozen=True)
class Program:
    """The one method of a program that does any work, and the constants that its other methods return."""

    inputs: tuple[TensorValue, ...]
    outputs: tuple[TensorValue, ...]
    instructions: tuple[Instruction, ...]
    buffer_bytes: tuple[int, ...]
    """The sizes of the planned buffers, from buffer 1 on."""
    constants: Mapping[str, int | float] = field(default_factory=dict)
    """Such as `input0_scale`, by the name of the method."""
    method: str = "forward"
    stored_values: tuple[Value, ...] = field(default=(), repr=False)
    """The method's table of values in the file that it was read from, all of which the runtime loads."""

    @property
    def delegates(self) -> list[Delegate]:
        return [call.delegate for call in self.instructions if isinstance(call, DelegateCall)]

    @property
    def kernels(self) -> list[KernelCall]:
        return [call for call in self.instructions if isinstance(call, KernelCall)]
