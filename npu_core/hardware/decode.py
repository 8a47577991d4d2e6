"""From a driver payload to the operations that it runs."""

from __future__ import annotations

from dataclasses import replace

from npu_core.hardware import decode_u55, decode_u85
from npu_core.hardware.commands import Command, read_commands
from npu_core.hardware.operations import Branch, Compute, Kind, Operation, Program, Stop, Storage, Wait
from npu_core.hardware.payload import StreamError, read_payload
from npu_core.hardware.registers import Registers
from npu_core.target.npu import Family, Npu

_KINDS = {
    "OP_CONV": Kind.CONVOLUTION,
    "OP_DEPTHWISE": Kind.DEPTHWISE,
    "OP_POOL": Kind.POOL,
    "OP_ELEMENTWISE": Kind.ELEMENTWISE,
    "OP_RESIZE": Kind.RESIZE,
}
_MOVING = frozenset({"IFM_BASE0", "OFM_BASE0", "BLOCKDEP"})
_WITHOUT_EFFECT = ("OP_IRQ", "OP_PMU_MASK")


def decode(payload: bytes) -> Program:
    """Decode the first input of an ``ethos-u`` operator.

    Registers are resolved in stream order. That holds across U85's branches too, because Vela writes every
    register again after a branch or its target.
    """
    parts = read_payload(payload)
    registers = Registers()
    operations: list[Operation] = []
    previous = None  # The last operation's command, until a register outside _MOVING changes.
    for command in read_commands(parts.stream, parts.config.family):
        if not command.is_operation:
            registers.set(command)
            previous = previous if command.name in _MOVING else None
        elif command[1:] == previous and isinstance(operations[-1], Compute):
            operations.append(_moved(operations[-1], registers, command.offset))
        elif command.name not in _WITHOUT_EFFECT:
            previous = command[1:]
            try:
                operations.append(_operation(registers, command, parts.config))
            except StreamError as error:
                raise StreamError(f"{command.name} at offset {command.offset:#x} of the stream: {error}.") from None
    if not operations or not isinstance(operations[-1], Stop):
        raise StreamError("The command stream does not end with OP_STOP, so the NPU would never finish.")
    return Program(parts.config, tuple(operations), parts.separate_io_regions)


def _moved(operation: Compute, registers: Registers, offset: int) -> Compute:
    """The same operation at other addresses, which is most of a long stream and quicker than decoding it afresh."""
    ifm, ofm = (
        replace(fm, bases=(registers.address(name), *fm.bases[1:])) if fm.storage is Storage.MEMORY else fm
        for name, fm in (("IFM_BASE0", operation.ifm), ("OFM_BASE0", operation.ofm))
    )
    return replace(operation, offset=offset, ifm=ifm, ofm=ofm, block_dependency=registers["BLOCKDEP"])


def _operation(registers: Registers, command: Command, config: Npu) -> Operation:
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
