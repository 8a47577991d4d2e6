"""What an operation costs in each shape and layout: the slower of computing it and moving its feature maps.

It serves to choose between forms of one layer; Vela judges what is chosen. It describes Ethos-U55 and U65. For U85 the
figures of the largest U55 are scaled by its size.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_core.graph import Array
from npu_core.hardware.blocks import MAX_BLOCK, SUBKERNEL, Workload, fit_block, microblock
from npu_core.hardware.operations import Kernel, Kind, Volume
from npu_core.hardware.rates import (
    DEEP_STEP_CHANNELS,
    LANES,
    SCALE_BYTES,
    STEP_CYCLES,
    WEIGHT_LOAD_CYCLES,
    bytes_per_cycle,
    is_part_kernel,
    kernel_steps,
    output_work,
)
from npu_core.schedule.layout import BRICK_DEPTH, Layout, stored_bytes
from npu_core.support.integers import ceil_div
from npu_core.target import Target
from npu_core.target.npu import Family, Npu

Shape = tuple[int, int, int]

STEPS_TO_LOAD_WEIGHTS = WEIGHT_LOAD_CYCLES // STEP_CYCLES
"""A block of fewer microblocks than this in a plane leaves the MAC array waiting for the next weights."""

_OUTPUT_WORK = {"ADD": output_work("sum"), "SUB": output_work("sum"), "MUL": output_work("product")}
_PLAIN_OUTPUT_WORK = output_work("plain")


class FeatureMap(NamedTuple):
    shape: Shape
    layout: Layout
    item_bytes: int = 1

    @property
    def stored_bytes(self) -> int:
        return stored_bytes(self.shape, self.item_bytes, self.layout)


class Block(NamedTuple):
    output: Shape
    input: Shape


def _config(target: Target) -> Npu:
    return Npu(Family.U55, min(target.npu.macs, 256))


def mac_cycles(target: Target, output: Shape, kernel: Kernel, depth: int | None) -> float:
    """The compute cycles of a convolution over `depth` channels, or of a depthwise one if that is None."""
    config = _config(target)
    microblocks = math.prod(map(ceil_div, output, microblock(config)))
    multiplying = microblocks * kernel_steps(kernel.height, kernel.width, depth) * STEP_CYCLES * config.macs
    return max(multiplying, math.prod(output) * _PLAIN_OUTPUT_WORK) / target.npu.macs


@lru_cache(maxsize=4096)
def _fitting_blocks(config: Npu, work: Workload, depth: int) -> Array:
    """Every block of one depth that SHRAM holds, as rows of its own and its input's height, width and depth."""
    unit, found = microblock(config), []
    width = MAX_BLOCK.width
    for height in range(unit.height, MAX_BLOCK.height + 1, unit.height):
        while width and (layout := fit_block(config, work, Volume(height, width, depth))) is None:
            width -= unit.width
        if not width or layout is None:
            break
        rows, columns, taken = layout.input_block
        for narrower in range(unit.width, width + 1, unit.width):
            found.append((height, narrower, depth, rows, columns - (width - narrower) * work.kernel.stride_x, taken))
    return np.array(found, np.int64).reshape(-1, 6)


@lru_cache(maxsize=4096)
def _chosen_block(config: Npu, x: Shape, y: Shape, bits: int, kernel: Kernel, depthwise: bool) -> Block | None:
    unit = microblock(config)
    part_kernel = not depthwise and is_part_kernel(kernel.height * kernel.width, x[2])
    taken = LANES if depthwise else min(ceil_div(x[2], LANES) * LANES, DEEP_STEP_CHANNELS)
    kind = Kind.DEPTHWISE if depthwise else Kind.CONVOLUTION
    work = Workload(kind, MAX_BLOCK, taken, bits, kernel, part_kernel_first=part_kernel, accumulator_bits=24 + bits)
    largest = [ceil_div(min(size, most), step) * step for size, most, step in zip(y, MAX_BLOCK, unit, strict=True)]
    depths = [*range(BRICK_DEPTH, largest[2], BRICK_DEPTH), largest[2]]
    blocks = np.concatenate([_fitting_blocks(config, work, depth) for depth in depths])
    blocks = blocks[(blocks[:, :2] <= largest[:2]).all(axis=1)]
    if not len(blocks):
        return None
    # Vela wants the fewest fetches of inputs and weights, and halves the count if the input fits in two blocks.
    counts, shares = ceil_div(np.array(y), blocks[:, :3]), np.array(y) / blocks[:, :3]
    weights = kernel.height * kernel.width * counts[:, 0] * counts[:, 1] * (1 if depthwise else y[2])
    inputs = blocks[:, 3] * blocks[:, 4] * _subkernels(kernel) * shares[:, 0] * shares[:, 1]
    fetches = weights + inputs * (1 if depthwise else counts[:, 2])
    fetches = np.where(math.prod(x) < 2 * blocks[:, 3:].prod(axis=1), fetches / 2, fetches)
    best = np.flatnonzero(fetches <= fetches.min() * (1 + 1e-7))
    small = best[(blocks[best, :2] <= 4).all(axis=1)]
    height, width, depth, rows, columns, taken = blocks[small[-1] if small.size else best[0]].tolist()
    return Block((height, width, depth), (rows, columns, taken))


def likely_block(target: Target, x: FeatureMap, y: Shape, kernel: Kernel, *, depthwise: bool) -> Block | None:
    """The block that Vela will pick for a convolution, if any fits."""
    return _chosen_block(_config(target), x.shape, y, 8 * x.item_bytes, kernel, depthwise)


def _subkernels(kernel: Kernel) -> int:
    return ceil_div(kernel.dilated_height, SUBKERNEL) * ceil_div(kernel.dilated_width, SUBKERNEL)


def _transfer_cycles(target: Target, data: FeatureMap, block_depth: int, *, writing: bool) -> float:
    timing, depth = target.system.timing(target.system.arena), data.shape[2]
    burst = timing.burst_length
    # Rows are contiguous only for a block that spans their depth. Otherwise each pixel is a burst of its own.
    is_too_shallow = target.npu.family is Family.U85 and depth < BRICK_DEPTH  # its blocks are at least a brick deep
    is_spanned = depth == block_depth and (depth <= BRICK_DEPTH or not writing)
    if data.layout is Layout.NHWC and (is_too_shallow or not is_spanned):
        burst = min(burst, (min(block_depth, BRICK_DEPTH) if writing else block_depth) * data.item_bytes)
    return data.stored_bytes * timing.burst_length / burst / bytes_per_cycle(target, target.system.arena)


def convolution_cycles(
    target: Target, x: FeatureMap, y: FeatureMap, kernel: Kernel, weight_bytes: float, *, depthwise: bool
) -> float:
    block = likely_block(target, x, y.shape, kernel, depthwise=depthwise)
    if block is None:
        return math.inf
    down, across, deep = map(ceil_div, y.shape, block.output)
    fetched = math.prod(map(min, x.shape[:2], block.input[:2])) * down * across * _subkernels(kernel)
    passes = fetched / math.prod(x.shape[:2]) * (1 if depthwise else deep)
    memory = _transfer_cycles(target, x, block.input[2], writing=False) * passes
    memory += _transfer_cycles(target, y, block.output[2], writing=True)
    memory += weight_bytes * down * across / target.npu.axi_bytes
    compute = mac_cycles(target, y.shape, kernel, None if depthwise else x.shape[2]) * x.item_bytes
    idle = STEPS_TO_LOAD_WEIGHTS / math.prod(map(ceil_div, block.output[:2], microblock(_config(target))))
    last_block = math.prod(map(min, y.shape, block.output)) * _PLAIN_OUTPUT_WORK / target.npu.macs
    scales = constant_cycles(target, y.shape[2] * SCALE_BYTES * down * across)
    return max(compute * max(idle, 1) + last_block, memory, scales)


def elementwise_cycles(target: Target, kind: str, inputs: Sequence[FeatureMap], y: FeatureMap, *, table: bool) -> float:
    block = ceil_div(y.shape[2], LANES) * LANES
    block = block if block <= 2 * BRICK_DEPTH else 2 * BRICK_DEPTH
    memory = sum(_transfer_cycles(target, x, block, writing=False) for x in inputs)
    memory += _transfer_cycles(target, y, block, writing=True)
    lanes = math.prod(y.shape[:2]) * ceil_div(y.shape[2], LANES) * LANES
    values = max(y.stored_bytes // y.item_bytes if len(inputs) > 1 else 0, lanes)
    rate = max(_OUTPUT_WORK.get(kind, _PLAIN_OUTPUT_WORK) / target.npu.macs, 1.0 if table else 0.0)
    return max(values * rate, memory)


def constant_cycles(target: Target, size_bytes: float) -> float:
    return size_bytes / bytes_per_cycle(target, target.system.constants)
