"""The data of one Ethos-U delegate, which ExecuTorch calls a Vela bin stream: a row of named blocks."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from npu_core.support.errors import InputError
from npu_core.support.integers import round_up

ALIGNMENT = 16
SCRATCH_REGION, CACHE_REGION, STATE_REGION = 1, 2, 5
INPUT_TYPES = ("int8", "uint8", "int16", "int32", "bool")
"""The types that the back end copies to the NPU."""
EDGE_RANK = 6
_HEADER = struct.Struct("<16sIB11x")  # the name, the length, and whether the data is only a key to named data
_EDGE = struct.Struct(f"<{EDGE_RANK + 3}i")
_COUNT = struct.Struct("<I")
_FIRST, _LAST = "vela_bin_stream", "vela_end_stream"
_NEEDED = ("cmd_data", "weight_data", "scratch_size", "inputs", "outputs")
_OPTIONAL = ("persistent_size", "persistent_init")


@dataclass(frozen=True)
class Edge:
    """Where the command stream expects an input, or leaves an output, in the scratch buffer."""

    shape: tuple[int, ...]
    element_bytes: int
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


@dataclass(frozen=True, eq=False)
class Delegate:
    """A command stream, with its weights and the layout of its scratch buffer."""

    payload: bytes = field(repr=False)
    weights: bytes = field(repr=False)
    scratch_bytes: int
    inputs: tuple[Edge, ...]
    outputs: tuple[Edge, ...]
    state: bytes = field(default=b"", repr=False)
    """The first contents of the region that lasts from one inference to the next."""


def write_delegate(delegate: Delegate) -> bytes:
    blocks = {
        _FIRST: b"",
        "cmd_data": delegate.payload,
        "weight_data": delegate.weights,
        "scratch_size": _COUNT.pack(delegate.scratch_bytes),
    }
    if delegate.state:  # older runtimes refuse these blocks
        blocks |= {"persistent_size": _COUNT.pack(len(delegate.state)), "persistent_init": delegate.state}
    blocks |= {"inputs": _pack_edges(delegate.inputs), "outputs": _pack_edges(delegate.outputs), _LAST: b""}
    return b"".join(
        _HEADER.pack(name.encode(), len(data), False) + data + bytes(-len(data) % ALIGNMENT)
        for name, data in blocks.items()
    )


def _pack_edges(edges: Sequence[Edge]) -> bytes:
    records = (
        _EDGE.pack(*(1,) * (EDGE_RANK - len(edge.shape)), *edge.shape, edge.element_bytes, edge.offset, SCRATCH_REGION)
        for edge in edges
    )
    return _COUNT.pack(len(edges)) + b"".join(records)


def read_delegate(data: bytes, named_data: Callable[[str], bytes], most_bytes: int) -> Delegate:
    """Raises `ValueError` for data that the back end would refuse or overrun, or that asks for over `most_bytes`."""
    blocks = _blocks(data, named_data)
    if "scratch_data" in blocks:
        raise _too_old()
    for name in blocks.keys() - {*_NEEDED, *_OPTIONAL}:
        raise InputError(f"The Ethos-U delegate has a block {name!r}, which this version of npu-gate does not know.")
    for name in set(_NEEDED) - blocks.keys():
        raise ValueError(f"a delegate has no {name}")
    if not blocks["cmd_data"].startswith(b"COP1"):
        raise ValueError("a delegate's command stream does not start with COP1")
    (scratch_bytes,), (state_bytes,) = (
        _COUNT.unpack(blocks.get(name, bytes(4))) for name in ("scratch_size", "persistent_size")
    )
    if max(scratch_bytes, state_bytes) > most_bytes:
        raise InputError(f"A delegate asks for {max(scratch_bytes, state_bytes):,} bytes; the limit is {most_bytes:,}.")
    state = blocks.get("persistent_init", bytes(state_bytes))
    if len(state) != state_bytes:
        raise ValueError("a delegate's state has two sizes")
    inputs, outputs = (_unpack_edges(blocks[side], scratch_bytes) for side in ("inputs", "outputs"))
    return Delegate(blocks["cmd_data"], blocks["weight_data"], scratch_bytes, inputs, outputs, state)


def _blocks(data: bytes, named_data: Callable[[str], bytes]) -> dict[str, bytes]:
    """Those between the first and the last."""
    found, at = [], 0
    while at < len(data):
        name, length, is_key = _HEADER.unpack_from(data, at)
        body = data[at + _HEADER.size : at + _HEADER.size + length]
        found.append((name.rstrip(b"\0").decode(), named_data(body.decode()) if is_key else body))
        at += _HEADER.size + round_up(length, ALIGNMENT)
        if found[0][0] != _FIRST or len(found) > len(_NEEDED + _OPTIONAL) + 8:
            break
    if at != len(data) or len(found) < 2 or (found[0][0], found[-1]) != (_FIRST, (_LAST, b"")):
        raise ValueError("a delegate is not a whole Vela bin stream")
    if len(dict(found)) != len(found):
        raise ValueError("a delegate has a block twice")
    return dict(found[1:-1])


def _unpack_edges(block: bytes, scratch_bytes: int) -> tuple[Edge, ...]:
    (count,), records = _COUNT.unpack_from(block), block[_COUNT.size :]
    if count and len(records) == count * (_EDGE.size - 8):  # shapes used to have four axes
        raise _too_old()
    if len(records) != count * _EDGE.size:
        raise ValueError("a delegate miscounts its inputs or outputs")
    edges = tuple(Edge(tuple(shape), size, offset) for *shape, size, offset, _ in _EDGE.iter_unpack(records))
    for edge in edges:
        if min(*edge.shape, edge.element_bytes) < 1 or not 0 <= edge.offset <= scratch_bytes - edge.nbytes:
            raise ValueError("an input or output of a delegate lies outside its scratch buffer")
    return edges


def _too_old() -> InputError:
    return InputError("The Ethos-U delegate is in a format from before ExecuTorch 1.0. Export it with a newer one.")
