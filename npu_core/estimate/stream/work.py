"""What each operation of a command stream computes and moves, counted from its registers alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import lru_cache

from npu_core.hardware.blocks import SUBKERNEL, input_area, loaded_depth, microblock
from npu_core.hardware.operations import (
    BRICK_DEPTH,
    INTERNAL_REGION,
    Compute,
    Dma,
    FeatureMap,
    Kind,
    Storage,
    Upscale,
    Volume,
)
from npu_core.support.integers import ceil_div, round_up
from npu_core.target.npu import Family, Npu
from npu_core.weights.codec.layout import Traversal, WeightLayout

CONSTANTS_REGION, CACHE_REGION = 0, 2
_LONG = 1 << 30


class Channel(StrEnum):
    """The NPU's queues to memory."""

    COPY = auto()
    OPERAND = auto()
    WEIGHTS = auto()
    FAST_WEIGHTS = auto()
    WINDOW = auto()
    SCALES = auto()
    WRITE = auto()


@dataclass(frozen=True, slots=True)
class Access:
    region: int
    channel: Channel
    size_bytes: int
    run_bytes: int = _LONG
    """How much can be moved in one burst, however long bursts the memory takes."""
    block_bytes: int = 0
    """The part that must arrive before an operation can start, or leave before it is done."""

    @property
    def is_write(self) -> bool:
        return self.channel is Channel.WRITE


def block_counts(operation: Compute) -> Volume:
    return Volume(*(ceil_div(size, part) for size, part in zip(operation.shape, operation.block, strict=True)))


def mixes_channels(operation: Compute) -> bool:
    return operation.kind is Kind.CONVOLUTION or operation.mode == "reduce_sum"


def count_macs(operation: Compute) -> int:
    """The MACs as Arm counts them: a pooling's additions and comparisons too, and half under 2:4 sparsity."""
    if operation.kind in (Kind.ELEMENTWISE, Kind.RESIZE):
        return 0
    depth = operation.ifm.shape.depth if mixes_channels(operation) else 1
    macs = operation.shape.elements * operation.kernel.height * operation.kernel.width * depth
    return macs // 2 if operation.weights and operation.weights.sparse else macs


@lru_cache(maxsize=4096)
def _lines_read(outputs: int, block: int, stride: int, reach: int, before: int, inputs: int, upscale: int) -> int:
    """Rows or columns of input that are read along one axis. Each block reads its own halo, once per sub-kernel."""
    total = 0
    for first in range(0, outputs, block):
        for tap in range(0, reach, SUBKERNEL):
            start = first * stride + tap - before
            stop = start + (min(block, outputs - first) - 1) * stride + min(SUBKERNEL, reach - tap)
            total += max(min(ceil_div(stop, upscale), inputs) - max(start // upscale, 0), 0)
    return total


def input_block_depth(config: Npu, operation: Compute) -> int:
    """The channels of input that are loaded together."""
    if not mixes_channels(operation):
        return operation.block.depth
    bits, weights = operation.ifm.bits, operation.weights
    part_kernel = weights is not None and weights.part_kernel_first
    if config.family is not Family.U85:
        return loaded_depth(operation.ifm.shape.depth, bits, part_kernel)
    if bits > 16:
        return 32
    traversal = Traversal.PART_KERNEL_FIRST if part_kernel else Traversal.DEPTH_FIRST
    depth, sparse = microblock_of(config, operation).depth, weights is not None and weights.sparse
    return WeightLayout(config.name, traversal, depth, bits, ofm_microblock_depth=depth, sparse=sparse).ifm_block_depth


def microblock_of(config: Npu, operation: Compute) -> Volume:
    """The outputs that one core works on in a cycle."""
    if operation.microblock is None:
        return microblock(config)
    height, width = operation.microblock
    return Volume(height, width, max(config.macs // (8 * height * width), 1))


def _stored_depth(feature_map: FeatureMap) -> int:
    return round_up(feature_map.shape.depth, BRICK_DEPTH if feature_map.bricked else 1)


def _read(feature_map: FeatureMap, channel: Channel, pixels: int, block: Volume) -> Access:
    size = feature_map.element_bytes
    # Pixels follow each other in a brick, or where the block has exactly the tensor's depth.
    joined = feature_map.bricked or block.depth == feature_map.shape.depth * size
    run = (BRICK_DEPTH if feature_map.bricked else block.depth) * (block.width if joined else 1)
    first = Volume(*map(min, block, feature_map.shape)).elements
    return Access(feature_map.region, channel, pixels * _stored_depth(feature_map) * size, run * size, first * size)


def _write(config: Npu, operation: Compute) -> Access:
    ofm, size = operation.ofm, operation.ofm.element_bytes
    block = Volume(*(operation.block[axis] for axis in operation.transpose))
    cores = config.cores
    if ofm.bricked:
        run = BRICK_DEPTH * block.width * cores * size
    elif block.depth <= BRICK_DEPTH and block.depth * size == ofm.stride_x:
        run = block.depth * block.width * size
    else:  # The output unit hands over a brick's worth of one pixel at a time.
        run = min(BRICK_DEPTH * cores * size, block.depth * size, 64)
    total = ofm.shape.height * ofm.shape.width * _stored_depth(ofm) * size
    return Access(ofm.region, Channel.WRITE, total, run, Volume(*map(min, block, ofm.shape)).elements * size)


def _window(config: Npu, operation: Compute, cautious: bool) -> Access:
    """An input that a kernel slides over."""
    shape, block, kernel, ifm = operation.shape, operation.block, operation.kernel, operation.ifm
    counts, area = block_counts(operation), input_area(block, kernel, operation.upscale)
    if cautious:
        unit = microblock_of(config, operation)
        area = round_up(area[0], unit.height), round_up(area[1], unit.width)
        rows = min(area[0], ifm.shape.height) * counts.height * ceil_div(kernel.height, SUBKERNEL)
        columns = min(area[1], ifm.shape.width) * counts.width * ceil_div(kernel.width, SUBKERNEL)
    else:
        upscale = 1 if operation.upscale is Upscale.NONE else 2
        strides, reaches = (kernel.stride_y, kernel.stride_x), (kernel.dilated_height, kernel.dilated_width)
        rows, columns = (
            _lines_read(*axis, upscale)
            for axis in zip(shape, block, strides, reaches, operation.padding, ifm.shape, strict=False)
        )
    repeats = counts.depth if mixes_channels(operation) else 1
    return _read(ifm, Channel.WINDOW, rows * columns * repeats, Volume(*area, input_block_depth(config, operation)))


def _operand(config: Npu, operation: Compute, operand: FeatureMap, cautious: bool) -> Access:
    """An input that is read value by value. Each block reads again whatever is broadcast to it."""
    own, counts, repeats = operand.shape, block_counts(operation), 1
    if operation.mode == "matmul":
        repeats = counts.height * counts.width
    elif operation.kind is Kind.ELEMENTWISE and not cautious:
        repeats = math.prod(count for count, size in zip(counts, own, strict=True) if size == 1)
    elif operation.kind is Kind.ELEMENTWISE and config.family is not Family.U85 and own.elements > 1:
        operand, own = replace(operand, shape=operation.shape), operation.shape
    return _read(operand, Channel.OPERAND, own.height * own.width * repeats, operation.block)


def compute_accesses(config: Npu, operation: Compute, cautious: bool = False) -> list[Access]:
    """The memory traffic of one operation. With `cautious`, it is what Arm's compiler assumes.

    It takes a block at an edge to read as much as any other, scales to come from the constants even after they were
    copied to SRAM, and on U55 and U65 a broadcast operand to be read once for every output.
    """
    accesses = []
    if operation.ifm.storage is Storage.MEMORY:
        slides = operation.kind not in (Kind.ELEMENTWISE, Kind.RESIZE)
        accesses.append(
            _window(config, operation, cautious) if slides else _operand(config, operation, operation.ifm, cautious)
        )
    if operation.ifm2 and operation.ifm2.storage is Storage.MEMORY:
        accesses.append(_operand(config, operation, operation.ifm2, cautious))
    # Nothing holds weights or scales on the chip, so every block across the plane streams them again.
    counts = block_counts(operation)
    repeats = counts.height * counts.width
    for span in operation.scales:
        accesses.append(Access(CONSTANTS_REGION if cautious else span.region, Channel.SCALES, span.length * repeats))
    if weights := operation.weights:
        channel = Channel.FAST_WEIGHTS if weights.fast else Channel.WEIGHTS
        accesses += [Access(span.region, channel, span.length * repeats) for span in weights.streams]
    if operation.ofm.storage is Storage.MEMORY:
        accesses.append(_write(config, operation))
    return accesses


def transfer_accesses(transfer: Dma) -> list[Access]:
    sides = ((transfer.source, Channel.COPY), (transfer.target, Channel.WRITE))
    run = transfer.row_bytes if transfer.rows * transfer.planes > 1 else _LONG
    return [
        Access(side.region, channel, transfer.total_bytes, run)
        for side, channel in sides
        if side.region != INTERNAL_REGION
    ]
