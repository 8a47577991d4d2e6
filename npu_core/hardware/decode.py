"""From a driver payload to the operations that it runs."""

from __future__ import annotations

from npu_core.hardware import decode_u55, decode_u85
from npu_core.hardware.commands import Command, read_commands
from npu_core.hardware.operations import Branch, Kind, Operation, Program, Stop, Wait
from npu_core.hardware.payload import Family, NpuConfig, StreamError, read_payload
from npu_core.hardware.registers import Registers

_KINDS = {
    "OP_CONV": Kind.CONVOLUTION,
    "OP_DEPTHWISE": Kind.DEPTHWISE,
    "OP_POOL": Kind.POOL,
    "OP_ELEMENTWISE": Kind.ELEMENTWISE,
    "OP_RESIZE": Kind.RESIZE,
}
_WITHOUT_EFFECT = ("OP_IRQ", "OP_PMU_MASK")


def decode(payload: bytes) -> Program:
    """Decode the first input of an ``ethos-u`` operator.

    Registers are resolved in stream order. That holds across U85's branches too, because Vela writes every
    register again after a branch or its target.
    """
    parts = read_payload(payload)
    registers = Registers()
    operations: list[Operation] = []
    for command in read_commands(parts.stream, parts.config.family):
        if not command.is_operation:
            registers.set(command)
        elif command.name not in _WITHOUT_EFFECT:
            try:
                operations.append(_operation(registers, command, parts.config))
            except StreamError as error:
                raise StreamError(f"{command.name} at offset {command.offset:#x} of the stream: {error}.") from None
    if not operations or not isinstance(operations[-1], Stop):
        raise StreamError("The command stream does not end with OP_STOP, so the NPU would never finish.")
    return Program(parts.config, tuple(operations), parts.separate_io_regions)


def _operation(registers: Registers, command: Command, config: NpuConfig) -> Operation:
    family = decode_u85 if config.family is Family.U85 else decode_u55
    if command.name in _KINDS:
        compute: Operation = family.decode_compute(registers, command, _KINDS[command.name], config)
        return compute
    if command.name == "OP_DMA_START":
        transfer: Operation = family.decode_dma(registers, command)
        return transfer
    if command.name == "OP_BRANCH":
        return Branch(command.offset, command.value or 0, bool(command.parameter & 1))
    if command.name == "OP_STOP":
        return Stop(command.offset)
    return Wait(command.offset, command.name == "OP_DMA_WAIT", command.parameter & 3)
