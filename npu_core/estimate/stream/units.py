"""How long the multipliers and the output unit are busy with one operation."""

from __future__ import annotations

from itertools import product

from npu_core.estimate.stream.work import input_block_depth, microblock_of, mixes_channels
from npu_core.hardware.operations import BRICK_DEPTH, Compute, Kind, Storage, Volume
from npu_core.hardware.rates import (
    STEP_CYCLES,
    U55_OUTPUT_CYCLES,
    U85_DIVISION_CYCLES,
    U85_OUTPUT_CYCLES,
    parts,
    subkernel_taps,
    tap_groups,
)
from npu_core.support.integers import ceil_div, round_up
from npu_core.target.npu import Family, Npu


def _u55_output_cycles(config: Npu, operation: Compute) -> float:
    elementwise = operation.kind is Kind.ELEMENTWISE
    if elementwise and operation.ifm.bits == 32:
        work = "wide binary" if operation.ifm2 else "wide unary"
    elif operation.mode == "mul":
        work = "wide product" if operation.ofm.bits == 32 else "product"
    elif elementwise:
        work = "sum" if operation.mode in ("add", "sub") else "plain"
    else:
        work = "product" if operation.accumulator_bits == 40 else "maximum" if operation.mode == "max" else "plain"
    table = U55_OUTPUT_CYCLES["table"][config.macs] if operation.activation.function != "none" else 0
    return max(U55_OUTPUT_CYCLES[work][config.macs], table)


def _u85_output_cycles(config: Npu, operation: Compute) -> float:
    if operation.mode == "div":
        return U85_DIVISION_CYCLES
    ifm_bits, ofm_bits, chained = operation.ifm.bits, operation.ofm.bits, operation.ofm.storage is Storage.CHAINED
    half_rate = 2 * U85_OUTPUT_CYCLES[8][config.macs]
    if operation.kind is Kind.RESIZE:
        return half_rate if ifm_bits > 8 else half_rate / 2
    if chained and 32 in (ifm_bits, ofm_bits):
        return half_rate
    wide_operands = operation.kind is Kind.ELEMENTWISE and operation.ifm2 is not None and ifm_bits == 32
    turned = operation.transpose[0] != 0 or operation.reverse_axis == 1
    return max(U85_OUTPUT_CYCLES[ofm_bits][config.macs], half_rate if wide_operands or turned else 0)


def output_cycles(config: Npu, operation: Compute) -> float:
    height, width, depth = operation.shape
    if operation.kind in (Kind.ELEMENTWISE, Kind.RESIZE):
        depth = round_up(depth, BRICK_DEPTH if operation.ofm.bricked else 1)
    rate = _u85_output_cycles if config.family is Family.U85 else _u55_output_cycles
    return height * width * depth * rate(config, operation)


def _microblock(config: Npu, operation: Compute) -> Volume:
    unit, shape = microblock_of(config, operation), operation.shape
    one_row = operation.kind is Kind.CONVOLUTION and shape.height == operation.kernel.height == 1
    if config.family is not Family.U85 and unit.height == 2 and one_row and shape.width % 2 == 0:
        return Volume(1, 4, unit.depth)  # The second row of multipliers joins the first.
    return unit


def _passes(config: Npu, operation: Compute) -> tuple[int, float]:
    """How often each microblock of outputs is visited, and the cycles of one visit."""
    kernel, ifm, weights = operation.kernel, operation.ifm, operation.weights
    size = kernel.height, kernel.width
    if operation.kind is Kind.DEPTHWISE:
        return tap_groups(*size, 4), STEP_CYCLES * ifm.element_bytes
    if not mixes_channels(operation):
        return sum(
            max(taps, 4) * count for taps, count in subkernel_taps(*size)
        ), 1 if config.macs == 32 else ifm.bits // 2
    depth = min(input_block_depth(config, operation), ifm.shape.depth)
    loads = ceil_div(ifm.shape.depth, depth)
    if weights and weights.part_kernel_first:
        return tap_groups(*size, 4 // min(ifm.element_bytes, 2)) * loads * ceil_div(depth, 8), STEP_CYCLES
    return tap_groups(*size, 1) * loads, max(
        depth // 8, 1
    ) * ifm.element_bytes if config.family is Family.U85 else STEP_CYCLES


def mac_cycles(config: Npu, operation: Compute) -> float:
    if operation.kind in (Kind.ELEMENTWISE, Kind.RESIZE):
        return 0
    unit, shape, block = _microblock(config, operation), operation.shape, operation.block
    passes, visit = _passes(config, operation)
    is_u85 = config.family is Family.U85
    # A block's microblocks share each pass's weights, which take this long to decode.
    decoding = (
        4 * unit.depth / (config.weight_streams if is_u85 else 1)
        if operation.kind is not Kind.POOL or mixes_channels(operation)
        else 0
    )
    plane = 0.0
    for (height, down), (width, across) in product(parts(shape.height, block.height), parts(shape.width, block.width)):
        visits = ceil_div(height, unit.height) * ceil_div(width, unit.width)
        plane += down * across * max(visits * visit, decoding)
    sharing = (2 if operation.weights and operation.weights.sparse else 1) if is_u85 else config.cores
    return plane * passes * ceil_div(shape.depth, unit.depth) / sharing
