"""The command stream's words: each sets a register or starts an operation.

Bits 0-9 of a word hold the opcode and bits 16-31 a parameter. Bit 14 says that a 32-bit value follows.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from npu_core.hardware.payload import StreamError
from npu_core.target.npu import Family

_LONG = 0x4000


def _numbered(first: int, names: str, prefix: str = "") -> dict[int, str]:
    """Consecutive opcodes; a dash skips one."""
    return {first + index: prefix + name for index, name in enumerate(names.split()) if name != "-"}


_ADDRESSING = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
_TILES = "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION"
_SHARED = {
    **_numbered(0x000, "STOP IRQ CONV DEPTHWISE - POOL ELEMENTWISE", "OP_"),
    **_numbered(0x010, "DMA_START DMA_WAIT KERNEL_WAIT PMU_MASK", "OP_"),
    **_numbered(
        0x100, f"PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE - ZERO_POINT {_TILES}", "IFM_"
    ),
    **_numbered(0x111, "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1 BLK_DEPTH_M1", "OFM_"),
    **_numbered(0x118, f"ZERO_POINT - {_TILES}", "OFM_"),
    **_numbered(0x120, "WIDTH_M1 HEIGHT_M1 STRIDE", "KERNEL_"),
    **_numbered(0x124, "ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION"),
    **_numbered(0x12F, "BLOCKDEP DMA0_SRC_REGION DMA0_DST_REGION DMA0_SIZE0 DMA0_SIZE1"),
    **_numbered(0x180, f"BROADCAST - - - - PRECISION - - - ZERO_POINT {_TILES}", "IFM2_"),
    **_numbered(_LONG + 0x00, _ADDRESSING, "IFM_"),
    **_numbered(_LONG + 0x10, _ADDRESSING, "OFM_"),
    **_numbered(_LONG + 0x20, "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH OFM_SCALE"),
    **_numbered(_LONG + 0x30, "SRC DST LEN", "DMA0_"),
    **_numbered(_LONG + 0x80, _ADDRESSING, "IFM2_"),
    **_numbered(_LONG + 0x90, "BASE LENGTH", "WEIGHT1_"),
}
_U55 = {
    **_SHARED,
    0x10D: "IFM_IB_END",
    0x123: "PARALLEL_MODE",
    0x12D: "AB_START",
    0x181: "IFM2_SCALAR",
    0x18D: "IFM2_IB_START",
    **_numbered(_LONG + 0x25, "OPA_SCALE OPB_SCALE"),
    **_numbered(_LONG + 0x33, "SKIP0 SKIP1", "DMA0_"),
    **_numbered(_LONG + 0x92, "BASE LENGTH", "SCALE1_"),
}
_U85 = {
    **_SHARED,
    0x007: "OP_RESIZE",
    0x108: "IFM_BROADCAST",
    **_numbered(0x12A, "X_SCALE_N_M1 Y_SCALE_N_M1 X_OFFSET Y_OFFSET", "RESIZE_"),
    0x12E: "WEIGHT_FORMAT",
    0x134: "DMA0_IDX_REGION",
    **_numbered(_LONG + 0x25, "IFM_SCALE IFM2_SCALE OP_SCALAR"),
    **_numbered(_LONG + 0x33, "SRC_STRIDE0 SRC_STRIDE1 DST_STRIDE0 DST_STRIDE1 IDX IDX_MAX IDX_SKIP1", "DMA0_"),
    **_numbered(_LONG + 0x92, "WEIGHT2_BASE WEIGHT2_LENGTH WEIGHT3_BASE WEIGHT3_LENGTH RESIZE_X_STEP RESIZE_Y_STEP"),
    _LONG + 0x100: "OP_BRANCH",
}


class Command(NamedTuple):
    offset: int
    """Bytes from the start of the stream."""
    name: str
    """Arm's name without its ``NPU_`` or ``NPU_SET_`` prefix."""
    parameter: int
    value: int | None
    """The word that follows a long command."""

    @property
    def is_operation(self) -> bool:
        return self.name.startswith("OP_") and self.name != "OP_SCALAR"


def read_commands(stream: bytes, family: Family) -> Iterator[Command]:
    """The commands in stream order. An opcode that this family does not have is an error."""
    if len(stream) % 4:
        raise StreamError(f"The command stream is {len(stream)} bytes long, which is not a whole number of words.")
    names = _U85 if family is Family.U85 else _U55
    words = enumerate(struct.unpack(f"<{len(stream) // 4}I", stream))
    for index, word in words:
        name = names.get(word & 0xFFFF)
        if name is None:
            raise StreamError(
                f"Unknown command {word & 0xFFFF:#06x} for ethos-{family} at offset {4 * index:#x} of the stream."
            )
        value = None
        if word & _LONG:
            _, value = next(words, (0, None))
            if value is None:
                raise StreamError(f"The command stream ends in the middle of {name}.")
        yield Command(4 * index, name, word >> 16, value)
