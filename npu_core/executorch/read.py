"""From a .pte file's bytes to a checked program. Fields are read by their position in ExecuTorch's program.fbs."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from npu_core.executorch.delegate import ALIGNMENT, Delegate, read_delegate
from npu_core.executorch.program import (
    BACKEND,
    FILE_IDENTIFIER,
    INSTRUCTION_KINDS,
    SCALAR_TYPES,
    SEGMENTS_HEADER,
    VALUE_KINDS,
    DelegateCall,
    Instruction,
    KernelCall,
    Place,
    Program,
    TensorValue,
    Value,
)
from npu_core.support import limits
from npu_core.support.errors import InputError
from npu_core.support.flatbuffer import Table

T = TypeVar("T")
_SCALARS = {"Int": "q", "Bool": "?", "Double": "d"}
_REFERENCES = {"IntList": "i8", "TensorList": "i4", "OptionalTensorList": "i4"}
_UNBOUNDED = 2
_OTHER_FILE = "The program keeps data in a .ptd file. Export it as one .pte, without external constants."


@lru_cache(maxsize=2)
def read_program(data: bytes) -> Program:
    """Refuses a file that is damaged, or that holds something whose memory and time cannot be known."""
    if data[4:8] != FILE_IDENTIFIER:
        found = data[4:8].decode(errors="replace")
        raise InputError(f"The program's format is {found!r}, and only {FILE_IDENTIFIER.decode()} can be read.")
    try:
        return _Reader(data).program()
    except (ValueError, struct.error) as error:
        raise InputError(f"The .pte file is damaged or truncated: {error}. Export or copy it again.") from error


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to a {what} that it does not have")
    return items[index]


def _check_count(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise InputError(f"The program has {count:,} {what}; the limit is {limit:,}.")


def _tensors(values: Sequence[Value], what: str) -> list[TensorValue]:
    found = [value for value in values if isinstance(value, TensorValue)]
    if len(found) != len(values):
        raise InputError(f"Some of {what} are not tensors. Export a model that takes and returns only tensors.")
    return found


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.root = data, Table.root(data)
        has_segments = data[8:12] == SEGMENTS_HEADER
        flatbuffer_bytes, start = struct.unpack_from("<QQ", data, 16) if has_segments else (0, 0)
        self.segments = [(start + entry.scalar(0, "Q"), entry.scalar(1, "Q")) for entry in self.root.tables(4)]
        if max([flatbuffer_bytes, *(at + size for at, size in self.segments if size)]) > len(data):
            raise ValueError("it is shorter than its header says")
        if not has_segments and any(size for _, size in self.segments):
            raise ValueError("it has segments, but no header that says where")
        self.buffer_bytes: list[int] = []

    def program(self) -> Program:
        plans = self.root.tables(1)
        working = [plan for plan in plans if any(chain.span(2, 4)[1] for chain in plan.tables(5))]
        if len(working) != 1:
            names = ", ".join(plan.text(0) for plan in working[:8]) or "none"
            raise InputError(f"The program must have one method that does any work, and has {names}. Export one.")
        (plan,) = working
        self.buffer_bytes = plan.numbers(8, "i8").tolist()[1:]
        if min(self.buffer_bytes, default=0) < 0:
            raise ValueError("a planned buffer has a negative size")
        _check_count(sum(self.buffer_bytes), "bytes of planned buffers", limits.MAX_MODEL_BYTES)
        values = self.values(plan)
        inputs, outputs = (
            _tensors([_item(values, index, "value") for index in plan.numbers(field, "i4").tolist()], what)
            for field, what in ((3, "the method's inputs"), (4, "the method's outputs"))
        )
        constants = dict(filter(None, (self.constant(other) for other in plans if other is not plan)))
        calls = self.instructions(plan, values)
        return Program(
            tuple(inputs), tuple(outputs), calls, tuple(self.buffer_bytes), constants, plan.text(0), tuple(values)
        )

    def constant(self, plan: Table) -> tuple[str, int | float] | None:
        """The number that a method returns, if that is all that it does."""
        if plan.span(2, 4)[1] != 1:
            return None
        (entry,) = plan.tables(2)
        code = _SCALARS.get(_item(VALUE_KINDS, entry.scalar(0, "B"), "kind of value"))
        return None if code is None else (plan.text(0), entry.required(1).scalar(0, code))

    def values(self, plan: Table) -> list[Value]:
        _check_count(plan.span(2, 4)[1], "values", limits.MAX_TENSORS)
        entries = [(_item(VALUE_KINDS, e.scalar(0, "B"), "kind of value"), e) for e in plan.tables(2)]
        values = [self.value(kind, entry) for kind, entry in entries]
        simple, items = list(values), 0
        for position, (kind, entry) in enumerate(entries):
            if kind in _REFERENCES:
                indices = entry.required(1).numbers(0, _REFERENCES[kind])
                _check_count(items := items + len(indices), "items in lists", limits.MAX_TENSORS)
                may_lack = kind == "OptionalTensorList"
                values[position] = tuple(
                    None if may_lack and index == -1 else _item(simple, index, "value") for index in indices.tolist()
                )
        return values

    def value(self, kind: str, entry: Table) -> Value:
        if kind in _SCALARS:
            number: int | float = entry.required(1).scalar(0, _SCALARS[kind])
            return number
        if kind in ("DoubleList", "BoolList"):
            numbers = entry.required(1).numbers(0, "f8" if kind == "DoubleList" else "?")
            _check_count(len(numbers), "items in a list", limits.MAX_TENSORS)
            return tuple(numbers.tolist())
        if kind == "":
            raise ValueError("a value has no kind")
        return (
            self.tensor(entry.required(1))
            if kind == "Tensor"
            else entry.required(1).text(0)
            if kind == "String"
            else None
        )

    def tensor(self, stored: Table) -> TensorValue:
        _check_count(stored.span(2, 4)[1], "axes in one tensor", limits.MAX_RANK)
        sizes, order = tuple(stored.numbers(2, "i4").tolist()), tuple(stored.numbers(3, "u1")[:256].tolist())
        if min(sizes, default=0) < 0 or sorted(order) != list(range(len(sizes))) or stored.scalar(1, "i"):
            raise ValueError("a tensor's shape makes no sense")
        if (dtype := SCALAR_TYPES.get(stored.scalar(0, "b"))) is None:
            raise InputError(
                f"The program has a tensor of PyTorch's type {stored.scalar(0, 'b')}, which is not supported."
            )
        if stored.scalar(8, "b") == _UNBOUNDED:
            raise InputError("The program has a tensor whose size has no bound. Export it with fixed shapes.")
        if (extra := stored.table(9)) and extra.scalar(2, "b"):
            raise InputError(_OTHER_FILE)
        nbytes, place, data = TensorValue(dtype, sizes, order).nbytes, None, None
        _check_count(nbytes, "bytes in one tensor", limits.MAX_TENSOR_BYTES)
        if planned := stored.table(6):
            place = Place(planned.scalar(0, "I"), planned.scalar(1, "I") + (planned.scalar(2, "I") << 32))
            if place.offset + nbytes > _item(self.buffer_bytes, place.buffer - 1, "planned buffer"):
                raise ValueError("a tensor lies outside its planned buffer")
        elif index := stored.scalar(5, "I"):
            data = self.constant_data(index, nbytes)
        return TensorValue(dtype, sizes, order, place, data)

    def constant_data(self, index: int, nbytes: int) -> bytes:
        located = self.root.table(5)
        if located and located.span(1, 8)[1]:
            start, size = _item(self.segments, located.scalar(0, "I"), "segment")
            offset = _item(located.numbers(1, "u8").tolist(), index, "constant")
        else:
            (start, size), offset = _item(self.root.tables(2), index, "constant").span(0), 0
        if offset + nbytes > size:
            raise ValueError("a constant lies outside its segment")
        return self.data[start + offset : start + offset + nbytes]

    def instructions(self, plan: Table, values: Sequence[Value]) -> tuple[Instruction, ...]:
        _check_count(sum(chain.span(2, 4)[1] for chain in plan.tables(5)), "instructions", limits.MAX_OPERATORS)
        _check_count(plan.span(7, 4)[1], "delegates", limits.MAX_OPERATORS)
        names = [".".join(filter(None, (entry.text(0), entry.text(1)))) for entry in plan.tables(6)]
        delegates = [self.delegate(entry) for entry in plan.tables(7)]
        calls: list[Instruction] = []
        for entry in (entry for chain in plan.tables(5) for entry in chain.tables(2)):
            kind, call = _item(INSTRUCTION_KINDS, entry.scalar(0, "B"), "kind of instruction"), entry.required(1)
            if kind == "":
                raise ValueError("an instruction has no kind")
            if kind not in ("KernelCall", "DelegateCall"):
                raise InputError(f"The program has a {kind}, for control flow or unplanned memory. Export it without.")
            arguments = [_item(values, index, "value") for index in call.numbers(1, "i4").tolist()]
            if kind == "KernelCall":
                calls.append(KernelCall(_item(names, call.scalar(0, "i"), "kernel"), tuple(arguments)))
                continue
            delegate = _item(delegates, call.scalar(0, "i"), "delegate")
            tensors, count = _tensors(arguments, "a delegate's arguments"), len(delegate.inputs)
            if len(tensors) != count + len(delegate.outputs):
                raise ValueError("a delegate is called with the wrong number of tensors")
            calls.append(DelegateCall(delegate, tensors[:count], tensors[count:]))
        return tuple(calls)

    def delegate(self, stored: Table) -> Delegate:
        if stored.text(0) != BACKEND:
            raise InputError(
                f"The program is lowered to {stored.text(0)!r}. Export it with only the EthosUPartitioner."
            )
        reference = stored.required(1)
        if reference.scalar(0, "b"):
            start, size = _item(self.segments, reference.scalar(1, "I"), "segment")
        else:
            start, size = _item(self.root.tables(3), reference.scalar(1, "I"), "delegate").span(0)
        if start % ALIGNMENT:
            raise ValueError(f"a delegate is not aligned to {ALIGNMENT} bytes, so the back end would refuse it")
        return read_delegate(self.data[start : start + size], self.named_data, limits.MAX_TENSOR_BYTES)

    def named_data(self, key: str) -> bytes:
        for entry in self.root.tables(7):
            if entry.text(0) == key:
                start, size = _item(self.segments, entry.scalar(1, "I"), "segment")
                return self.data[start : start + size]
        raise InputError(_OTHER_FILE)
