"""The driver payload: the first input of an ``ethos-u`` operator, which wraps the register command stream."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from npu_core.support.errors import InputError
from npu_core.target.npu import NPUS, Family, Npu

_CONFIG, _COMMAND_STREAM, _READ_APB, _DUMP_SHRAM, _NOP = 1, 2, 3, 4, 5
_LOCAL_ADDRESSING = 2


class StreamError(InputError):
    """The payload or its command stream is malformed, or holds a command that is not known."""


@dataclass(frozen=True)
class Payload:
    config: Npu
    stream: bytes
    stream_offset: int
    """Where the stream starts in the payload, in bytes."""
    separate_io_regions: bool = False
    """Inputs are in region 3 and outputs in region 4, rather than in the arena."""


def read_payload(payload: bytes) -> Payload:
    """Split a COP1 or COP2 payload into the NPU configuration and the command stream."""
    readers = {b"COP1": _read_cop1, b"COP2": _read_cop2}
    if payload[:4] not in readers:
        raise StreamError(
            f"The ethos-u payload starts with {payload[:4]!r}, not COP1 or COP2. Compile the model again."
        )
    try:
        return readers[payload[:4]](payload)
    except struct.error as error:
        raise StreamError("The ethos-u payload is cut short. Compile the model again.") from error


def _read_cop1(payload: bytes) -> Payload:
    config, found, offset = None, None, 4
    while offset < len(payload):
        action, length_high, length_low = struct.unpack_from("<BBH", payload, offset)
        offset += 4
        if action == _CONFIG:
            config = _read_config(struct.unpack_from("<II", payload, offset)[0])
            offset += 8
        elif action == _COMMAND_STREAM and config is not None and found is None:
            (stream,) = struct.unpack_from(f"{4 * (length_high << 16 | length_low)}s", payload, offset)
            found = Payload(config, stream, offset)
            offset += len(stream)
        elif action not in (_NOP, _READ_APB, _DUMP_SHRAM):
            raise StreamError(f"The ethos-u payload has an unexpected driver action, {action}, at byte {offset - 4}.")
    if found is None:
        raise StreamError("The ethos-u payload holds no command stream. Compile the model again.")
    return found


def _read_cop2(payload: bytes) -> Payload:
    entry, entry_bytes, metadata_bytes = struct.unpack_from("<III", payload, 16)
    config_word, _, features = struct.unpack_from("<III", payload, 40)
    if entry != 1 or entry_bytes < metadata_bytes + 4:
        raise StreamError("The ethos-u payload does not start with a command stream. Compile the model again.")
    offset = 28 + metadata_bytes
    (stream,) = struct.unpack_from(f"{entry_bytes - metadata_bytes - 4}s", payload, offset)
    return Payload(_read_config(config_word), stream, offset, bool(features & _LOCAL_ADDRESSING))


def _read_config(word: int) -> Npu:
    npu = NPUS.get(f"ethos-{dict(enumerate(Family)).get(word >> 28)}-{1 << (word & 15)}")
    if npu is None:
        raise StreamError(f"The payload's configuration word, {word:#010x}, names no Ethos-U55, U65 or U85.")
    return npu
