"""Operations from the registers of Ethos-U55 and U65, which share one command set."""

from __future__ import annotations

from dataclasses import replace

from npu_core.arithmetic import Rounding
from npu_core.hardware.commands import Command
from npu_core.hardware.operations import (
    INTERNAL_REGION,
    Activation,
    Compute,
    Dma,
    DmaSide,
    FeatureMap,
    Kernel,
    Kind,
    Padding,
    Scale,
    Shram,
    Span,
    Storage,
    Upscale,
    Weights,
)
from npu_core.hardware.payload import StreamError
from npu_core.hardware.registers import Registers, as_signed, broadcast, choose, field
from npu_core.target.npu import Npu

POOL_MODES = {0: "max", 1: "average", 2: "reduce_sum"}
ELEMENTWISE_MODES = dict(enumerate(("mul", "add", "sub", "min", "max", "leaky_relu", "abs", "clz", "shr", "shl")))
UNARY_MODES = frozenset({"leaky_relu", "abs", "clz", "not"})
_ROUNDINGS = {0: Rounding.DOUBLE, 1: Rounding.TOWARDS_ZERO, 2: Rounding.NATURAL}
_FORCED_TYPES = {2: (8, False), 3: (8, True), 5: (16, True)}
_TABLE_BANKS = 2


def decode_compute(registers: Registers, command: Command, kind: Kind, config: Npu) -> Compute:
    modes = {Kind.POOL: POOL_MODES, Kind.ELEMENTWISE: ELEMENTWISE_MODES}.get(kind, {0: ""})
    mode = choose(command.parameter, modes, f"{kind} mode")
    shape = registers.volume("OFM")
    kernel, padding, upscale, ifm_shape = Kernel(), Padding(), Upscale.NONE, shape
    if kind is not Kind.ELEMENTWISE:
        kernel, padding, upscale, ifm_shape = registers.window(shape, kind is Kind.CONVOLUTION or mode == "reduce_sum")
    ofm = registers.feature_map("OFM", shape)
    activation = _activation(registers, ofm, config)
    if activation.bits > 16:
        # A 32-bit result gets no zero point. Older versions of Vela rely on that, and leave one in the register.
        ofm = replace(ofm, zero_point=0)
    precision = registers["OFM_PRECISION"]
    scale = Scale(rounding=choose(field(precision, 14, 2), _ROUNDINGS, "rounding mode"))
    is_global = field(precision, 8)
    if is_global:
        scale = Scale(registers.value("OFM_SCALE"), registers["OFM_SCALE"] & 63, scale.rounding)
    cores = 2 if config.cores == 2 and "PARALLEL_MODE" in registers and registers["PARALLEL_MODE"] else 1
    weights = None
    if kind in (Kind.CONVOLUTION, Kind.DEPTHWISE):
        weights = Weights(registers.streams("WEIGHT", cores), bool(field(registers["KERNEL_STRIDE"], 2)))
    # Older versions of Vela leave the per-channel bit on for pooling that needs no scale at all.
    per_channel = not is_global and (weights is not None or (mode == "average" and not any(padding)))
    is_binary = kind is Kind.ELEMENTWISE and mode not in UNARY_MODES
    operation = Compute(
        command.offset,
        kind,
        mode,
        ifm=registers.feature_map("IFM", ifm_shape),
        ofm=ofm,
        shape=shape,
        block=registers.volume("OFM_BLK"),
        block_dependency=registers["BLOCKDEP"],
        accumulator_bits=choose(registers["ACC_FORMAT"], {0: 32, 1: 40, 2: 16}, "accumulator format"),
        activation=activation,
        scale=scale,
        kernel=kernel,
        padding=padding,
        upscale=upscale,
        weights=weights,
        scales=registers.streams("SCALE", cores) if per_channel else (),
        shram=Shram(
            registers["IFM_IB_END"],
            registers["AB_START"],
            registers["IFM2_IB_START"] if is_binary and "IFM2_IB_START" in registers else None,
        ),
    )
    return _with_second_operand(operation, registers) if is_binary else operation


def _with_second_operand(operation: Compute, registers: Registers) -> Compute:
    flags = registers["IFM2_BROADCAST"]
    if field(flags, 7):
        scalar = registers["IFM2_SCALAR"]
        scalar = as_signed(scalar, 16) if registers.number_type("IFM2")[1] else scalar
        ifm2 = registers.feature_map("IFM2", operation.shape, Storage.SCALAR, scalar)
    else:
        ifm2 = registers.feature_map("IFM2", broadcast(operation.shape, flags))
    swap = bool(field(flags, 6))
    scales = (Scale(), Scale())
    if operation.mode in ("add", "sub") and operation.ifm.bits < 32:
        scales = _operand_scales(registers, operation.ifm.bits)
    # Operand A is the first operand, which is ifm2 when they are swapped.
    ifm_scale, ifm2_scale = reversed(scales) if swap else scales
    return replace(operation, ifm2=ifm2, swap_operands=swap, ifm_scale=ifm_scale, ifm2_scale=ifm2_scale)


def _operand_scales(registers: Registers, bits: int) -> tuple[Scale, Scale]:
    """Either both operands get a 16-bit factor, or one gets a full scale and the other a fixed left shift."""
    precision = registers["IFM_PRECISION"]
    scaled = choose(field(precision, 8, 2), {0: "both", 1: "a", 2: "b"}, "operand scaling mode")
    if scaled == "both":
        return Scale(registers.value("OPA_SCALE") & 0xFFFF), Scale(registers.value("OPB_SCALE") & 0xFFFF)
    headroom = 20 if bits == 8 else 15
    rounding = choose(field(precision, 14, 2), _ROUNDINGS, "rounding mode")
    full = Scale(registers.value("OPA_SCALE"), registers["OPA_SCALE"] & 63, rounding, headroom)
    fixed = Scale(1 << (headroom - 1))
    return (full, fixed) if scaled == "a" else (fixed, full)


def _activation(registers: Registers, ofm: FeatureMap, config: Npu) -> Activation:
    word = registers["ACTIVATION"]
    bits, signed = choose(field(word, 12, 3), {0: (ofm.bits, ofm.signed), **_FORCED_TYPES}, "clipping range")
    low, high = registers.clip_bounds(signed) if bits <= 16 else (None, None)
    code = field(word, 0, 5)
    if not 16 <= code < 24:
        return Activation(low, high, bits, signed, choose(code, {0: "none", 3: "tanh", 4: "sigmoid"}, "activation"))
    if bits > 16:
        raise StreamError(f"it indexes a lookup table with {bits}-bit values")
    address = (config.shram_banks - _TABLE_BANKS) * 1024 + (code - 16) * 256
    table = Span(INTERNAL_REGION, address, 2048 if bits == 16 else 256 * ofm.element_bytes)
    return Activation(low, high, bits, signed, "table", table)


def decode_dma(registers: Registers, command: Command) -> Dma:
    """One side may be strided. It skips a gap after each row, and another after each plane."""
    names = ("DMA0_SRC", "DMA0_DST")
    dimensions = [choose(field(registers[f"{n}_REGION"], 9, 2), {0: 1, 1: 2, 2: 3}, "DMA stride mode") for n in names]
    row_bytes = registers.address("DMA0_LEN")
    rows = registers["DMA0_SIZE0"] if max(dimensions) > 1 else 1
    planes = registers["DMA0_SIZE1"] if max(dimensions) > 2 else 1
    sides = []
    for name, count in zip(names, dimensions, strict=True):
        row_stride = row_bytes + (registers.stride("DMA0_SKIP0") if count > 1 else 0)
        plane_stride = rows * row_bytes + registers.stride("DMA0_SKIP1") if count > 2 else rows * row_stride
        sides.append(
            DmaSide(registers.dma_region(f"{name}_REGION"), registers.address(name), (plane_stride, row_stride))
        )
    return Dma(command.offset, sides[0], sides[1], row_bytes, rows, planes)
