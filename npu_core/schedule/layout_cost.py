"""What an operation costs in each shape and layout: the slower of computing it and moving its feature maps.

These are rates, good for choosing between forms of one layer. Vela judges what is chosen. They describe Ethos-U55 and
U65; for U85 they are scaled by its size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from npu_core.hardware.blocks import SUBKERNEL, microblock
from npu_core.hardware.payload import Family, NpuConfig
from npu_core.schedule.layout import BRICK_DEPTH, Layout, stored_bytes
from npu_core.target import Target

Shape = tuple[int, int, int]
Pair = tuple[int, int]

_LANES = 8
_TAPS_IN_A_STEP = 4
_CYCLES_IN_A_STEP = 4
_DEEP_STEP = 32
_OUTPUT_WORK = {"ADD": 192, "SUB": 192, "MUL": 96}
"""Cycles for each value, times the NPU's MACs. Any other result takes 64."""
_BLOCK_VALUES_PER_MAC = 16


class FeatureMap(NamedTuple):
    shape: Shape
    layout: Layout
    item_bytes: int = 1

    @property
    def stored_bytes(self) -> int:
        return stored_bytes(self.shape, self.item_bytes, self.layout)


def _steps(size: int, unit: int) -> int:
    return -(-size // unit)


def _is_part_kernel(taps: int, depth: int) -> bool:
    """Whether 8 channels of 4 taps at a time waste fewer multipliers than 32 channels of one."""
    return depth <= _LANES or _steps(depth, _LANES) * _steps(taps, _TAPS_IN_A_STEP) <= _steps(depth, _DEEP_STEP) * taps


def mac_cycles(target: Target, output: Shape, kernel: Pair, depth: int | None) -> float:
    """For a convolution over `depth` channels, or a depthwise one if that is None; never less than its results take."""
    macs = min(target.npu.macs, 256)
    microblocks = math.prod(map(_steps, output, microblock(NpuConfig(Family.U55, macs))))
    rows, columns = ([min(SUBKERNEL, size - start) for start in range(0, size, SUBKERNEL)] for size in kernel)
    steps = sum(_steps(height * width, _TAPS_IN_A_STEP) for height in rows for width in columns)
    if depth is not None:
        taps = math.prod(kernel)
        steps = steps * _steps(depth, _LANES) if _is_part_kernel(taps, depth) else taps * _steps(depth, _DEEP_STEP)
    return max(microblocks * steps * _CYCLES_IN_A_STEP * macs, math.prod(output) * 64) / target.npu.macs


def _transfer_cycles(target: Target, data: FeatureMap, block_depth: int, *, writing: bool) -> float:
    timing, depth = target.system.timing(target.system.arena), data.shape[2]
    burst = timing.burst_length
    # Rows are contiguous only for a block that spans their depth. Otherwise each pixel is a burst of its own.
    if data.layout is Layout.NHWC and not (depth == block_depth and (depth <= BRICK_DEPTH or not writing)):
        burst = min(burst, (min(block_depth, BRICK_DEPTH) if writing else block_depth) * data.item_bytes)
    return data.stored_bytes * timing.burst_length / burst / (target.npu.axi_bytes * timing.clock_scale)


def convolution_cycles(
    target: Target, x: FeatureMap, y: FeatureMap, kernel: Pair, strides: Pair, *, depthwise: bool
) -> float:
    depth, channels = x.shape[2], y.shape[2]
    out_block = min(_steps(channels, _LANES) * _LANES, 2 * BRICK_DEPTH if depthwise else 4 * BRICK_DEPTH)
    in_block = min(_steps(depth, _LANES) * _LANES, BRICK_DEPTH if _is_part_kernel(math.prod(kernel), depth) else 32)
    in_block = out_block if depthwise else in_block
    side = math.sqrt(_BLOCK_VALUES_PER_MAC * min(target.npu.macs, 256) / max(out_block, in_block * math.prod(strides)))
    halo = math.prod(1 + max(size - stride, 0) / (side * stride) for size, stride in zip(kernel, strides, strict=True))
    passes = 1 if depthwise else _steps(channels, out_block)
    memory = _transfer_cycles(target, x, in_block, writing=False) * halo * passes
    memory += _transfer_cycles(target, y, out_block, writing=True)
    return max(mac_cycles(target, y.shape, kernel, None if depthwise else depth) * x.item_bytes, memory)


def elementwise_cycles(target: Target, kind: str, inputs: Sequence[FeatureMap], y: FeatureMap, *, table: bool) -> float:
    *plane, depth = y.shape
    block = _steps(depth, _LANES) * _LANES
    memory = sum(_transfer_cycles(target, x, block, writing=False) for x in inputs)
    memory += _transfer_cycles(target, y, block, writing=True)
    values = max(y.stored_bytes // y.item_bytes if len(inputs) > 1 else 0, math.prod(plane) * block)
    return max(values * max(_OUTPUT_WORK.get(kind, 64) / target.npu.macs, 1.0 if table else 0.0), memory)


def constant_cycles(target: Target, size_bytes: float) -> float:
    return size_bytes / (target.npu.axi_bytes * target.system.timing(target.system.constants).clock_scale)
