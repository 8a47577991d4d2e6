"""Compiles models for the simulator's tests, and damages them in chosen ways."""

import struct
from functools import cache

from npu_core.hardware.commands import read_commands
from npu_core.hardware.payload import read_payload
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_core.vela.compiled import read_compiled

NO_OPERATION = struct.pack("<HH", 0x13, 0)  # OP_PMU_MASK


@cache
def compiled(model, npu="u55-128", strategy="Performance", memory_mode=None):
    return (
        Compiler(resolve_target(f"ethos-{npu}", memory_mode=memory_mode)).compile(model, VelaOptions(strategy)).compiled
    )


def commands(file, name=None):
    """(position in the file, command) for the first stream's commands of this name."""
    payload = read_compiled(file).calls[0].payload
    parts = read_payload(payload)
    start = file.index(payload) + parts.stream_offset
    found = read_commands(parts.stream, parts.config.family)
    return [(start + command.offset, command) for command in found if name in (None, command.name)]


def overwrite(file, position, data):
    return file[:position] + data + file[position + len(data) :]


def set_register(file, name, change, occurrence=0):
    """Apply `change` to a long command's value, or to a short one's parameter."""
    position, command = commands(file, name)[occurrence]
    if command.value is None:
        return overwrite(file, position + 2, struct.pack("<H", change(command.parameter)))
    return overwrite(file, position + 4, struct.pack("<I", change(command.value)))


def flip_constant(file, address, bit=0):
    position = file.index(read_compiled(file).calls[0].constants.values.tobytes()) + address
    return overwrite(file, position, bytes([file[position] ^ 1 << bit]))
