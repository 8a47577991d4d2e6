"""From a .tosa file's bytes to a checked graph. Fields are read by their position in the schema of TOSA 1.0."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_core.support import limits
from npu_core.support.errors import InputError
from npu_core.support.flatbuffer import Table

FILE_IDENTIFIER = b"TOSA"
_KINDS = """UNKNOWN
ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP
ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT
LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG
LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN
REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST
IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE"""
_TYPES = "unknown bool int4 int8 int16 int32 int48 float32 float16 bfloat16 shape float8 float8"
KINDS, TYPES = dict(enumerate(_KINDS.split())), dict(enumerate(_TYPES.split()))
BITS = {"bool": 8, "int4": 4, "int8": 8, "int16": 16, "int32": 32, "int48": 48, "shape": 64}
"""Of one element, for the types of the integer profile."""


def is_tosa(head: bytes) -> bool:
    return head[4:8] == FILE_IDENTIFIER


@dataclass(frozen=True, eq=False)
class TosaTensor:
    """A tensor or, if its type is "shape", a list of sizes."""

    name: str
    shape: tuple[int, ...]
    type: str
    data: bytes = field(repr=False)
    """Empty unless it is a constant."""


@dataclass(frozen=True, eq=False)
class TosaOperator:
    kind: str
    inputs: tuple[TosaTensor, ...]
    outputs: tuple[TosaTensor, ...]
    attributes: Table | None = field(repr=False)


@dataclass(frozen=True)
class TosaGraph:
    """A basic block."""

    inputs: tuple[TosaTensor, ...]
    outputs: tuple[TosaTensor, ...]
    operators: tuple[TosaOperator, ...]


def read_tosa(data: bytes) -> TosaGraph:
    """The main block. Refuses a file that is damaged, that is not TOSA 1, or that is not quantised."""
    try:
        root = Table.root(data)
        major, minor = (root.required(0).scalar(field, "i") for field in (0, 1))
        if major != 1:
            raise InputError(f"The file is TOSA {major}.{minor}, and Vela compiles TOSA 1. Export it again.")
        blocks = [(region.text(0), block) for region in root.tables(1) for block in region.tables(1)]
        for what, position, most in (("operators", 1, limits.MAX_OPERATORS), ("tensors", 2, limits.MAX_TENSORS)):
            if (count := sum(block.span(position, 4)[1] for _, block in blocks)) > most:
                raise InputError(f"The model has {count:,} {what}; the limit is {most:,}.")
        graphs = [_graph(block) for _, block in sorted(blocks, key=lambda entry: entry[0] != "main")]
        if not graphs or not graphs[0].outputs:
            raise ValueError("it has no outputs")
    except ValueError as error:
        raise InputError(f"The .tosa file is damaged or truncated: {error}. Export or copy it again.") from error
    return graphs[0]


def _graph(block: Table) -> TosaGraph:
    tensors = [
        _tensor(t, tuple(t.numbers(1, "i4")[:99].tolist()), TYPES.get(t.scalar(2, "I")), 3) for t in block.tables(2)
    ]
    tensors += [_tensor(shape, (shape.scalar(1, "I"),), "shape", 2) for shape in block.tables(5)]
    by_name = {tensor.name: tensor for tensor in tensors}
    operators = []
    for stored in block.tables(1):
        if not stored.scalar(0, "I") or (kind := KINDS.get(stored.scalar(0, "I"))) is None:
            raise ValueError(f"it has an operator with the number {stored.scalar(0, 'I')}, which TOSA 1.0 lacks")
        operators.append(TosaOperator(kind, _named(stored, 3, by_name), _named(stored, 4, by_name), stored.table(2)))
    return TosaGraph(_named(block, 3, by_name), _named(block, 4, by_name), tuple(operators))


def _tensor(stored: Table, shape: tuple[int, ...], type_name: str | None, data_field: int) -> TosaTensor:
    name, data = stored.text(0), stored.numbers(data_field, "u1").tobytes()
    if type_name is None or type_name == "unknown":
        raise ValueError(f"tensor {name!r} has no known type")
    if type_name not in BITS:
        raise InputError(f"Tensor {name!r} is {type_name}. An Ethos-U needs a .tosa that was quantised before export.")
    if len(shape) > limits.MAX_RANK or min(shape, default=0) < 0:
        raise InputError(f"Tensor {name!r} has the shape {list(shape[:12])}. Export the model with fixed shapes.")
    nbytes = (math.prod(shape) * BITS[type_name] + 7) // 8
    if nbytes > limits.MAX_TENSOR_BYTES:
        raise InputError(f"Tensor {name!r} takes {nbytes:,} bytes; the limit is {limits.MAX_TENSOR_BYTES:,}.")
    if data and len(data) < nbytes:
        raise ValueError(f"tensor {name!r} needs {nbytes:,} bytes and has {len(data):,}")
    return TosaTensor(name, shape, type_name, data)


def _named(stored: Table, position: int, tensors: Mapping[str, TosaTensor]) -> tuple[TosaTensor, ...]:
    names = stored.texts(position)
    for name in set(names) - tensors.keys():
        raise ValueError(f"it refers to a tensor {name[:80]!r} that it does not have")
    return tuple(tensors[name] for name in names)
