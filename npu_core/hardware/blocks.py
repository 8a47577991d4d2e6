"""Blocks, and how they share out the SHRAM of Ethos-U55 and U65.

The NPU computes an output a block at a time. SHRAM is a row of 1 KiB banks, and every buffer in it is doubled so that
one block can load while the last is computed::

    | output | input ...        | free |      ... accumulators | lookup tables |
    | output | input | second input ...                        | lookup tables |      (elementwise)
    0        2       second_input_start  input_end, accumulator_start
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from itertools import product
from typing import NamedTuple

from npu_core.hardware.operations import (
    BRICK_DEPTH,
    POINT_KERNEL,
    Compute,
    Kernel,
    Kind,
    Shram,
    Storage,
    Upscale,
    Volume,
)
from npu_core.support.errors import InputError
from npu_core.support.integers import ceil_div, round_up
from npu_core.target.npu import Family, Npu
from npu_core.weights.codec.layout import usual_layout

MAX_BLOCK = Volume(32, 64, 128)
SUBKERNEL = 8
"""A larger kernel is applied in parts of at most this height and width, after dilation."""

_BANK_BYTES = 1024
_OUTPUT_BANKS = 2
_TABLE_BANKS = 2
_SMALLEST_SHRAM_BANKS = 16


class _Core(NamedTuple):
    """A core's microblock, and the multiples of banks in which it takes each buffer, by the width of its values."""

    microblock: Volume
    input_banks: dict[int, int]
    accumulator_banks: dict[int, int]


_CORES = {
    32: _Core(Volume(1, 1, 4), {8: 2, 16: 2, 32: 4}, {16: 4, 32: 4, 40: 4}),
    64: _Core(Volume(1, 1, 8), {8: 2, 16: 2, 32: 4}, {16: 4, 32: 4, 40: 8}),
    128: _Core(Volume(1, 2, 8), {8: 4, 16: 4, 32: 8}, {16: 4, 32: 8, 40: 12}),
    256: _Core(Volume(2, 2, 8), {8: 8, 16: 8, 32: 16}, {16: 8, 32: 16, 40: 20}),
}


class Operand(StrEnum):
    """The second operand of an elementwise operation. One that is broadcast still takes a whole buffer."""

    TENSOR = auto()
    SCALAR = auto()
    NONE = auto()


@dataclass(frozen=True)
class Workload:
    """What SHRAM depends on, besides the block. A sum over channels counts as a convolution."""

    kind: Kind
    ofm: Volume
    ifm_depth: int
    ifm_bits: int = 8
    kernel: Kernel = POINT_KERNEL
    upscale: Upscale = Upscale.NONE
    second_operand: Operand = Operand.NONE
    uses_table: bool = False
    part_kernel_first: bool | None = None
    """None for whichever traversal wastes fewer multipliers."""
    accumulator_bits: int | None = None
    """None for 40 where 16-bit inputs are multiplied or added, and 32 otherwise."""

    def __post_init__(self) -> None:
        if min(*self.ofm, self.ifm_depth, *self.kernel) < 1:
            raise InputError(f"Every size of an operation must be positive: {self}.")
        if self.ifm_bits not in (8, 16, 32) or self.accumulator_bits not in (None, 16, 32, 40):
            raise InputError(f"Inputs have 8, 16 or 32 bits, and accumulators 16, 32 or 40: {self}.")

    @classmethod
    def of(cls, operation: Compute) -> Workload:
        ifm2, bits = operation.ifm2, operation.ifm.bits
        return cls(
            Kind.CONVOLUTION if operation.mode == "reduce_sum" else operation.kind,
            operation.shape,
            operation.ifm.shape.depth,
            bits,
            operation.kernel,
            operation.upscale,
            Operand.NONE if ifm2 is None else Operand.SCALAR if _is_scalar(operation) else Operand.TENSOR,
            operation.activation.table is not None,
            operation.weights is not None and operation.weights.part_kernel_first,
            operation.accumulator_bits,
        )


def _is_scalar(operation: Compute) -> bool:
    return operation.ifm2 is not None and (
        operation.ifm2.storage is Storage.SCALAR or operation.ifm2.shape.elements == 1
    )


@dataclass(frozen=True)
class BlockLayout:
    """A block that fits, and the registers that go with it. Positions count banks."""

    block: Volume
    input_block: Volume
    input_end: int
    second_input_start: int
    accumulator_start: int
    accumulator_bits: int
    part_kernel_first: bool


def _core(config: Npu) -> _Core:
    if config.family is Family.U85:
        raise InputError(f"{config.name} has no SHRAM: its buffers are separate and need no layout.")
    return _CORES[config.macs // config.cores]


def microblock(config: Npu) -> Volume:
    """The outputs that one core works on in a cycle. A block is a multiple of it."""
    return _core(config).microblock


def _settled(config: Npu, work: Workload) -> Workload:
    """The workload with its open choices made."""
    if work.part_kernel_first is None:
        shape = (work.ofm.depth, work.kernel.height, work.kernel.width, work.ifm_depth)
        suits = work.kind is Kind.CONVOLUTION and work.ifm_bits < 32
        work = replace(
            work, part_kernel_first=suits and usual_layout(config.name, shape, ifm_bits=work.ifm_bits).part_kernel
        )
    if work.accumulator_bits is None:
        work = replace(work, accumulator_bits=40 if work.ifm_bits == 16 and work.kind is not Kind.POOL else 32)
    return work


def input_area(block: Volume, kernel: Kernel, upscale: Upscale) -> tuple[int, int]:
    """The rows and columns of input that a block needs for one sub-kernel."""
    factor = 1 if upscale is Upscale.NONE else 2
    # Repeated values need not start on a block's edge, so one more may be needed.
    spare = upscale is Upscale.NEAREST
    rows = (block.height - 1) * kernel.stride_y + min(kernel.dilated_height, SUBKERNEL) + spare
    columns = (block.width - 1) * kernel.stride_x + min(kernel.dilated_width, SUBKERNEL) + spare
    return ceil_div(rows, factor), ceil_div(columns, factor)


def loaded_depth(ifm_depth: int, ifm_bits: int, part_kernel_first: bool) -> int:
    """The channels that a convolution's input block holds."""
    return round_up(min(ifm_depth, 16 if part_kernel_first or ifm_bits == 16 else 32), 4 if ifm_bits == 16 else 8)


def _doubled_banks(size_bytes: int, multiple: int) -> int:
    return round_up(2 * ceil_div(size_bytes, _BANK_BYTES), multiple)


def fit_block(config: Npu, workload: Workload, block: Volume) -> BlockLayout | None:
    """The layout for this block, or None if the NPU cannot take it or SHRAM cannot hold it."""
    core, work = _core(config), _settled(config, workload)
    if any(
        not 0 < size <= most or size % step for size, step, most in zip(block, core.microblock, MAX_BLOCK, strict=True)
    ):
        return None
    depth = block.depth
    if work.kind is Kind.CONVOLUTION:
        depth = loaded_depth(work.ifm_depth, work.ifm_bits, bool(work.part_kernel_first))
    rows, columns = input_area(block, work.kernel, work.upscale)
    input_block = Volume(round_up(rows, core.microblock.height), round_up(columns, core.microblock.width), depth)
    input_bytes = input_block.height * input_block.width * round_up(depth * work.ifm_bits // 8, 8)
    input_banks = _doubled_banks(input_bytes, core.input_banks[work.ifm_bits])
    first_end = _OUTPUT_BANKS + input_banks

    # Only the smallest SHRAM lends its table banks to operations that have no table.
    end = config.shram_banks - (_TABLE_BANKS if work.uses_table or config.shram_banks > _SMALLEST_SHRAM_BANKS else 0)
    bits = work.accumulator_bits or 32
    if work.kind is Kind.ELEMENTWISE:
        # The scalar register has 16 bits, so a wider scalar comes from memory.
        in_register = work.second_operand is Operand.SCALAR and work.ifm_bits <= 16
        needed, input_end, accumulator_start = first_end + (0 if in_register else input_banks), end, end
    else:
        # A one-dimensional operation uses only one row of the microblock's accumulators.
        height = 1 if work.ofm.height == work.kernel.height == 1 and core.microblock.height == 2 else block.height
        accumulator_bytes = height * block.width * round_up(block.depth, 8) * bits // 8
        needed, input_end = first_end, first_end
        accumulator_start = end - _doubled_banks(accumulator_bytes, core.accumulator_banks[bits])
    if needed > accumulator_start:
        return None
    return BlockLayout(block, input_block, input_end, first_end, accumulator_start, bits, bool(work.part_kernel_first))


def find_block(config: Npu, workload: Workload) -> BlockLayout | None:
    """The block that fetches the fewest input and weight values, and among those makes the fewest blocks."""
    work, step = _settled(config, workload), microblock(config)
    tallest, widest, deepest = (
        round_up(min(*sizes), unit) for *sizes, unit in zip(work.ofm, MAX_BLOCK, step, strict=True)
    )
    # A block that does not span the depth must end on a brick.
    depths = [*range(BRICK_DEPTH, deepest, BRICK_DEPTH), deepest]
    fitting = []
    for depth, height in product(depths, range(step.height, tallest + 1, step.height)):
        for width in range(step.width, widest + 1, step.width):
            layout = fit_block(config, work, Volume(height, width, depth))
            if layout is None:
                break
            fitting.append(layout)
    return min(fitting, key=lambda layout: _effort(work, layout), default=None)


def _effort(work: Workload, layout: BlockLayout) -> tuple[int, int, int]:
    down, across, deep = (ceil_div(size, part) for size, part in zip(work.ofm, layout.block, strict=True))
    kernel, mixes = work.kernel, work.kind is Kind.CONVOLUTION
    subkernels = ceil_div(kernel.dilated_height, SUBKERNEL) * ceil_div(kernel.dilated_width, SUBKERNEL)
    inputs = layout.input_block.height * layout.input_block.width * work.ifm_depth * subkernels * (deep if mixes else 1)
    taps = kernel.height * kernel.width if work.kind in (Kind.CONVOLUTION, Kind.DEPTHWISE) else 0
    weights = taps * work.ofm.depth * (work.ifm_depth if mixes else 1)
    fetched = 0 if work.kind is Kind.ELEMENTWISE else (inputs + weights) * down * across
    return fetched, down * across * deep, layout.block.elements


def required_layout(config: Npu, operation: Compute) -> Shram | None:
    """The registers that the operation's own block calls for, or None if it cannot fit."""
    layout = fit_block(config, Workload.of(operation), operation.block)
    if layout is None:
        return None
    has_second = operation.shram is not None and operation.shram.second_input_start is not None
    return Shram(layout.input_end, layout.accumulator_start, layout.second_input_start if has_second else None)
