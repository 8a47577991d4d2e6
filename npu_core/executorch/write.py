"""From a program to a .pte file's bytes. Each `table` call lists its fields in the order of ExecuTorch's schema."""

import json
import struct
from collections.abc import Sequence

import flatbuffers
import numpy as np

from npu_core.executorch.delegate import ALIGNMENT, write_delegate
from npu_core.executorch.program import (
    BACKEND,
    FILE_IDENTIFIER,
    INSTRUCTION_KINDS,
    SCALAR_TYPE_CODES,
    SEGMENTS_HEADER,
    VALUE_KINDS,
    Instruction,
    KernelCall,
    Program,
    TensorValue,
    Value,
)
from npu_core.support.integers import round_up

Field = int | tuple[str, int | float] | None
"""The offset of a table, vector or string; or a number, with the builder's name for its type."""
_HEADER = struct.Struct("<4sIQQQ")  # its name and length; the flatbuffer's size; where segments start, and their size
_LEAF: dict[str, object] = {"type": None, "context": None, "children_spec": []}


def write_program(program: Program) -> bytes:
    return _Writer().write(program)


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1024)
        self.constants, self.constant_offsets = bytearray(), [0]  # index 0 means that a tensor has no data
        self.delegate_data: list[int] = []
        self.values: list[int] = []
        self.indices: dict[TensorValue, int] = {}
        self.kernels: dict[str, int] = {}
        self.delegates: list[int] = []

    def write(self, program: Program) -> bytes:
        plans = [self.plan(program.method, program.inputs, program.outputs, program.instructions, program.buffer_bytes)]
        plans += [self.plan(name, (), (number,), (), ()) for name, number in program.constants.items()]
        root = self.table(
            None,
            self.tables(plans),
            self.tables([]),
            self.tables(self.delegate_data),
            self.tables([self.table(None, ("Uint64", len(self.constants)))]),
            self.table(None, self.numbers(self.constant_offsets, "u8")),
        )
        self.builder.Finish(root, FILE_IDENTIFIER)
        flat = bytes(self.builder.Output())
        return _with_segment(flat, bytes(self.constants)) if self.constants else flat

    def plan(
        self,
        name: str,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        instructions: Sequence[Instruction],
        buffer_bytes: Sequence[int],
    ) -> int:
        self.values, self.indices, self.kernels, self.delegates = [], {}, {}, []
        edges = [self.references(inputs)]
        calls = [self.instruction(call) for call in instructions]
        edges.append(self.references(outputs))
        chain = self.table(self.numbers([], "i4"), self.numbers([], "i4"), self.tables(calls))
        names = (kernel.partition(".") for kernel in self.kernels)
        return self.table(
            self.text(name),
            self.table(*map(self.text, _pytrees(len(inputs), len(outputs)))),
            self.tables(self.values),
            *edges,
            self.tables([chain]),
            self.tables([self.table(self.text(kernel), self.text(overload)) for kernel, _, overload in names]),
            self.tables(self.delegates),
            self.numbers([0, *buffer_bytes], "i8"),
        )

    def instruction(self, call: Instruction) -> int:
        if isinstance(call, KernelCall):
            index, arguments = self.kernels.setdefault(call.name, len(self.kernels)), call.arguments
        else:
            index, arguments = len(self.delegates), (*call.inputs, *call.outputs)
            data = write_delegate(call.delegate)
            self.builder.Prep(ALIGNMENT, len(data))
            self.delegate_data.append(self.table(self.builder.CreateByteVector(data)))
            reference = self.table(None, ("Uint32", len(self.delegate_data) - 1))
            self.delegates.append(self.table(self.text(BACKEND), reference, self.tables([])))
        stored = self.table(("Int32", index), self.references(arguments))
        return self.table(("Uint8", INSTRUCTION_KINDS.index(type(call).__name__)), stored)

    def references(self, values: Sequence[Value], code: str = "i4") -> int:
        return self.numbers([self.index(value) for value in values], code)

    def index(self, value: Value) -> int:
        """The value's place in the method's table, to which it is added unless it is a tensor that is there."""
        if isinstance(value, TensorValue) and value in self.indices:
            return self.indices[value]
        kind, stored = self.value(value)
        self.values.append(self.table(("Uint8", VALUE_KINDS.index(kind)), stored))
        if isinstance(value, TensorValue):
            self.indices[value] = len(self.values) - 1
        return len(self.values) - 1

    def value(self, value: Value) -> tuple[str, int]:
        match value:
            case TensorValue():
                return "Tensor", self.tensor(value)
            case bool():
                return "Bool", self.table(("Bool", value))
            case int():
                return "Int", self.table(("Int64", value))
            case float():
                return "Double", self.table(("Float64", value))
            case str():
                return "String", self.table(self.text(value))
            case (TensorValue(), *_):
                return "TensorList", self.table(self.references(value))
            case tuple():
                return "IntList", self.table(self.references(value, "i8"))
        return "Null", self.table()

    def tensor(self, tensor: TensorValue) -> int:
        if tensor.data is not None:
            self.constant_offsets.append(len(self.constants))
            self.constants += tensor.data + bytes(-len(tensor.data) % ALIGNMENT)
        return self.table(
            ("Int8", SCALAR_TYPE_CODES[tensor.dtype]),
            None,
            self.numbers(tensor.sizes, "i4"),
            self.numbers(tensor.dim_order, "u1"),
            None,
            None if tensor.data is None else ("Uint32", len(self.constant_offsets) - 1),
            None if tensor.place is None else self.table(*(("Uint32", number) for number in tensor.place)),
        )

    def table(self, *fields: Field) -> int:
        self.builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, tuple):
                getattr(self.builder, f"Prepend{field[0]}Slot")(slot, field[1], 0)
            elif field is not None:
                self.builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return int(self.builder.EndObject())

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def numbers(self, values: Sequence[int], code: str) -> int:
        return int(self.builder.CreateNumpyVector(np.array(values, f"<{code}")))

    def text(self, value: str) -> int:
        return int(self.builder.CreateSharedString(value))


def _pytrees(inputs: int, outputs: int) -> tuple[str, str]:
    """How Python's callers nest the arguments and the results: positional tensors in, and one or a tuple out."""

    def group(children: list[dict[str, object]]) -> dict[str, object]:
        return {"type": "builtins.tuple", "context": "null", "children_spec": children}

    no_keywords: dict[str, object] = {"type": "builtins.dict", "context": "[]", "children_spec": []}
    arguments = json.dumps([1, group([group([_LEAF] * inputs), no_keywords])]) if inputs else ""
    return arguments, json.dumps([1, _LEAF if outputs == 1 else group([_LEAF] * outputs)])


def _with_segment(flat: bytes, segment: bytes) -> bytes:
    """The header goes after the identifier. Its length keeps the alignment, and only the root's offset changes."""
    size = len(flat) + _HEADER.size
    start = round_up(size, ALIGNMENT)
    root = struct.pack("<I", struct.unpack_from("<I", flat)[0] + _HEADER.size)
    header = _HEADER.pack(SEGMENTS_HEADER, _HEADER.size, size, start, len(segment))
    return (root + flat[4:8] + header + flat[8:]).ljust(start, b"\0") + segment
