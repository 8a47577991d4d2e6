"""Operations from the registers of Ethos-U85."""

from __future__ import annotations

from dataclasses import replace

from npu_core.arithmetic import Rounding
from npu_core.hardware import decode_u55
from npu_core.hardware.commands import Command
from npu_core.hardware.operations import (
    INTERNAL_REGION,
    Activation,
    Compute,
    Dma,
    DmaIndex,
    DmaSide,
    FeatureMap,
    Kernel,
    Kind,
    Padding,
    ResizeAxis,
    Scale,
    Span,
    Storage,
    Upscale,
    Volume,
    Weights,
)
from npu_core.hardware.registers import Registers, as_signed, broadcast, choose, field
from npu_core.target.npu import Npu

_MODES = {
    Kind.CONVOLUTION: {0: "", 1: "matmul"},
    Kind.DEPTHWISE: {0: ""},
    Kind.POOL: {**decode_u55.POOL_MODES, 3: "sum", 4: "none", 5: "min", 6: "argmax_x", 7: "argmax_y"},
    Kind.ELEMENTWISE: {
        **decode_u55.ELEMENTWISE_MODES,
        10: "lsr",
        11: "div",
        16: "equal",
        17: "not_equal",
        18: "greater_equal",
        19: "greater",
        33: "and",
        34: "or",
        35: "xor",
        36: "not",
        42: "and_not",
    },
    Kind.RESIZE: {0: "bilinear", 1: "replicate", 2: "nearest"},
}
_ROUNDINGS = {
    0: Rounding.DOUBLE,
    1: Rounding.NATURAL,
    2: Rounding.DOUBLE_UP,
    3: Rounding.AWAY,
    4: Rounding.TOWARDS_ZERO,
    5: Rounding.DOWN,
}
_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_MICROBLOCKS = {0: (1, 1), 1: (1, 2), 2: (1, 4), 3: (2, 2), 4: (2, 4), 5: (4, 4)}
_STORAGES = {0: Storage.MEMORY, 2: Storage.CHAINED, 3: Storage.NONE}
_SCALAR_BROADCAST = 8
# Function, bits and signedness of the index, bytes of the table.
_TABLES = {
    1: ("table", 8, False, 256),
    4: ("table", 8, True, 256),
    5: ("table", 8, True, 512),
    7: ("table", 8, True, 1024),
    8: ("table", 16, True, 2048),
    9: ("table", 16, True, 2048),
    10: ("tanh", 16, True, 2048),
    11: ("sigmoid", 16, True, 2048),
}


def decode_compute(registers: Registers, command: Command, kind: Kind, config: Npu) -> Compute:
    mode = choose(command.parameter, _MODES[kind], f"{kind} mode")
    shape = registers.volume("OFM")
    precision, accumulator = registers["OFM_PRECISION"], registers["ACC_FORMAT"]
    transpose = choose(field(precision, 11, 3), _TRANSPOSES, "transpose")
    storage = Storage.NONE if field(accumulator, 6) else _storage(registers, "OFM")
    ofm = registers.feature_map("OFM", Volume(*(shape[axis] for axis in transpose)), storage)
    kernel, padding, upscale = Kernel(), Padding(), Upscale.NONE
    if kind is Kind.ELEMENTWISE:
        ifm = _operand(registers, "IFM", shape)
    elif kind is Kind.RESIZE:
        # A resize has no kernel, so those registers give the size of the input.
        ifm_shape = Volume(registers["KERNEL_HEIGHT_M1"] + 1, registers["KERNEL_WIDTH_M1"] + 1, shape.depth)
        ifm = registers.feature_map("IFM", ifm_shape, _storage(registers, "IFM"))
    else:
        kernel, padding, upscale, ifm_shape = registers.window(shape, kind is Kind.CONVOLUTION or mode == "reduce_sum")
        ifm = registers.feature_map("IFM", ifm_shape, Storage.NONE if mode == "none" else _storage(registers, "IFM"))
    operation = Compute(
        command.offset,
        kind,
        mode,
        ifm=ifm,
        ofm=ofm,
        shape=shape,
        block=registers.volume("OFM_BLK"),
        block_dependency=registers["BLOCKDEP"],
        accumulator_bits=choose(field(accumulator, 0, 2), {0: 32, 1: 48}, "accumulator format"),
        activation=_activation(registers, ofm),
        scale=_scale(registers, "OFM_SCALE"),
        kernel=kernel,
        padding=padding,
        upscale=upscale,
        scales=() if field(precision, 8) or storage is Storage.NONE else registers.streams("SCALE", 1),
        microblock=choose(field(accumulator, 8, 3), _MICROBLOCKS, "microblock"),
        transpose=transpose,
        reverse_axis=(None, 0, 1, 2)[field(precision, 9, 2)],
    )
    if kind is Kind.ELEMENTWISE:
        return _with_operands(operation, registers)
    if kind is Kind.RESIZE:
        return replace(operation, resize=(_resize_axis(registers, "Y"), _resize_axis(registers, "X")))
    return _with_accumulator_inputs(operation, registers, config)


def _storage(registers: Registers, prefix: str) -> Storage:
    return choose(field(registers[f"{prefix}_PRECISION"], 14, 2), _STORAGES, "feature map storage")


def _operand(registers: Registers, prefix: str, shape: Volume) -> FeatureMap:
    mask = registers[f"{prefix}_BROADCAST"]
    if mask != _SCALAR_BROADCAST:
        return registers.feature_map(prefix, broadcast(shape, mask), _storage(registers, prefix))
    scalar = registers.value("OP_SCALAR")
    scalar = as_signed(scalar, 32) if registers.number_type(prefix)[1] else scalar
    return registers.feature_map(prefix, shape, Storage.SCALAR, scalar)


def _scale(registers: Registers, name: str) -> Scale:
    word = registers[name]
    rounding = choose(field(word, 13, 3), _ROUNDINGS, "rounding mode")
    return Scale(field(registers.value(name), 0, 31), field(word, 0, 6), rounding, field(word, 6, 5))


def _with_operands(operation: Compute, registers: Registers) -> Compute:
    is_binary = operation.mode not in decode_u55.UNARY_MODES
    return replace(
        operation,
        ifm2=_operand(registers, "IFM2", operation.shape) if is_binary else None,
        ifm_scale=_scale(registers, "IFM_SCALE"),
        # Leaky ReLU scales its negative inputs by the second operand's scale.
        ifm2_scale=_scale(registers, "IFM2_SCALE") if is_binary or operation.mode == "leaky_relu" else Scale(),
    )


def _with_accumulator_inputs(operation: Compute, registers: Registers, config: Npu) -> Compute:
    source = choose(field(registers["ACC_FORMAT"], 4, 2), {0: "reset", 1: "keep", 2: "ifm2"}, "accumulator source")
    ifm2, weights = None, None
    if operation.mode == "matmul":
        ifm2 = registers.feature_map("IFM2", Volume(1, operation.shape.depth, operation.ifm.shape.depth))
    elif source == "ifm2":
        ifm2 = registers.feature_map("IFM2", operation.shape)
    if operation.kind is not Kind.POOL and operation.mode != "matmul":
        fast, sparse = (bool(field(registers["WEIGHT_FORMAT"], bit)) for bit in (0, 4))
        streams = registers.streams("WEIGHT", 1 if fast else config.weight_streams)
        weights = Weights(streams, bool(field(registers["KERNEL_STRIDE"], 2)), fast, sparse)
    return replace(operation, ifm2=ifm2, weights=weights, accumulator_source=source)


def _resize_axis(registers: Registers, axis: str) -> ResizeAxis:
    numerator = field(registers[f"RESIZE_{axis}_SCALE_N_M1"], 0, 11) + 1
    step = f"RESIZE_{axis}_STEP"
    denominator = field(registers[step], 0, 4) * numerator + field(registers.value(step), 0, 11)
    return ResizeAxis(numerator, denominator, as_signed(registers[f"RESIZE_{axis}_OFFSET"], 12))


def _activation(registers: Registers, ofm: FeatureMap) -> Activation:
    word = registers["ACTIVATION"]
    function, bits, signed, table = "none", ofm.bits, ofm.signed, None
    if field(word, 0, 5):
        function, bits, signed, table_bytes = choose(field(word, 0, 5), _TABLES, "activation")
        table = Span(INTERNAL_REGION, field(word, 5, 3) * table_bytes, table_bytes)
    low, high = (None, None) if field(word, 12) else registers.clip_bounds(signed)
    return Activation(low, high, bits, signed, function, table)


def decode_dma(registers: Registers, command: Command) -> Dma:
    dimensions = choose(field(registers["DMA0_SRC_REGION"], 9, 2), {0: 1, 1: 2, 2: 3}, "DMA stride mode")
    sides = []
    for name in ("DMA0_SRC", "DMA0_DST"):
        indexed = bool(field(registers[f"{name}_REGION"], 11))
        strides = (
            registers.stride(f"{name}_STRIDE1") if dimensions > 2 else 0,
            registers.stride(f"{name}_STRIDE0") if dimensions > 1 or indexed else 0,
        )
        sides.append(DmaSide(registers.dma_region(f"{name}_REGION"), registers.address(name), strides, indexed))
    index = None
    if any(side.indexed for side in sides):
        index = DmaIndex(
            field(registers["DMA0_IDX_REGION"], 0, 3),
            registers.address("DMA0_IDX"),
            registers.stride("DMA0_IDX_SKIP1") if dimensions > 2 else 0,
            registers.value("DMA0_IDX_MAX"),
        )
    rows = registers["DMA0_SIZE0"] if dimensions > 1 else 1
    planes = registers["DMA0_SIZE1"] if dimensions > 2 else 1
    return Dma(command.offset, sides[0], sides[1], registers.address("DMA0_LEN"), rows, planes, index)
