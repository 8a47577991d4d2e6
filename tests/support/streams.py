"""The operations and weight streams inside compiled models."""

from npu_core.hardware.decode import decode
from npu_core.hardware.operations import Compute, Dma, Kind
from npu_core.simulate.constants import weight_layout
from npu_core.vela.compiled import read_compiled


def operations(compiled):
    """(NPU configuration, operation) for all that a compiled model computes."""
    programs = [decode(call.payload) for call in read_compiled(compiled).calls]
    return [(p.config, operation) for p in programs for operation in p.operations if isinstance(operation, Compute)]


def shipped_weights(compiled):
    """Each distinct (streams, OHWI shape, layout), following transfers back to the constants."""
    found = {}
    for call in read_compiled(compiled).calls:
        program, transfers = decode(call.payload), []
        for operation in program.operations:
            if isinstance(operation, Dma):
                transfers.append(operation)
            elif isinstance(operation, Compute) and operation.weights and operation.weights.streams:
                streams = tuple(_constant(call, transfers, span) for span in operation.weights.streams)
                depth = 1 if operation.kind is Kind.DEPTHWISE else operation.ifm.shape.depth
                shape = (operation.shape.depth, operation.kernel.height, operation.kernel.width, depth)
                found[streams, shape, weight_layout(program.config, operation)] = None
    return list(found)


def _constant(call, transfers, span):
    region, address, length = span
    for transfer in reversed(transfers):
        if region == transfer.target.region and 0 <= address - transfer.target.address < transfer.total_bytes:
            region, address = transfer.source.region, transfer.source.address + address - transfer.target.address
    assert region == 0
    return call.constants.values[address : address + length].tobytes()
