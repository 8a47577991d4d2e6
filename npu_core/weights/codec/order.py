"""The order in which the NPU takes weights, as indices into their OHWI volume, and its inverse.

From the outside in, the NPU works through output blocks, input blocks, sub-kernels of at most 8×8 and passes over the
input block. Each pass is a tile with five axes: output microblocks, kernel positions, groups of input channels, the
microblock's output channels, and the group's input channels. Slots that lie outside the volume hold zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.support.errors import InputError
from npu_core.support.integers import round_up
from npu_core.weights.codec.layout import Shape, WeightLayout
from npu_core.weights.codec.syntax import StreamError

Indices = NDArray[np.int32]

PADDING = -1
# Added to an index for each axis on which a slot lies outside the volume, so that the sum stays negative.
_OUTSIDE = -(1 << 29)
_SUBKERNEL = 8
_U85_INTERLEAVE = 4  # The U85's decoders take turns at this many output channels.


def _subkernels(height: int, width: int, layout: WeightLayout) -> list[Indices]:
    """For each sub-kernel in turn, the kernel position (y * width + x) of each slot."""
    grid = np.arange(height * width, dtype=np.int32).reshape(height, width)
    tall, wide = (_SUBKERNEL // dilation for dilation in layout.dilation)
    corners = [(y, x) for y in range(0, height, tall) for x in range(0, width, wide)]
    if layout.is_u85:
        corners.sort(key=lambda corner: corner[1])
    result = []
    for y, x in corners:
        window = grid[y : y + tall, x : x + wide]
        positions = _snake(window, layout) if layout.is_u85 else window.ravel()
        slots = np.full(round_up(window.size, layout.kernel_group), PADDING, np.int32)
        slots[: window.size] = positions
        if layout.is_u85 and layout.depthwise:
            idle = 0 if layout.ifm_bits == 8 and layout.macs <= 256 else 2 if layout.macs <= 512 else 6
            slots = np.pad(slots.reshape(-1, layout.kernel_group), ((0, 0), (0, idle)), constant_values=PADDING).ravel()
        result.append(slots)
    return result


def _snake(window: Indices, layout: WeightLayout) -> Indices:
    """The U85 takes each phase of the stride in turn, and reverses every second row of it."""
    down, across = layout.stride if layout.part_kernel or layout.depthwise else (1, 1)
    phases = [window[y::down, x::across].copy() for y in range(down) for x in range(across)]
    for phase in phases:
        phase[1::2] = phase[1::2, ::-1]
    return np.concatenate(phases, axis=None)


def _block(shape: Shape, layout: WeightLayout, channels: Indices, backwards: bool) -> tuple[Indices, Indices]:
    """For each slot of one output block: which of `channels` (microblock by channel) it is for, and its HWI offset."""
    _, height, width, inputs = shape
    group = 1 if layout.depthwise else 16 if layout.sparse else 8
    subkernels = [np.where(s < 0, _OUTSIDE, s * inputs) for s in _subkernels(height, width, layout)]
    block_depth, pass_depth = layout.ifm_block_depth, layout.ifm_pass_depth
    depths = np.arange(round_up(inputs, pass_depth), dtype=np.int32)
    depths[inputs:] = _OUTSIDE
    tiles = []
    for start in range(0, inputs, block_depth)[:: -1 if backwards else 1]:
        passes = depths[start : start + block_depth].reshape(-1, 1, 1, pass_depth // group, 1, group)
        for positions in subkernels:
            tile = np.empty(
                (2, len(passes), len(channels), len(positions), pass_depth // group, channels.shape[1], group), np.int32
            )
            tile[0], tile[1] = channels[:, None, None, :, None], passes + positions[:, None, None, None]
            tiles.append(tile.reshape(2, -1))
    channel, offset = np.concatenate(tiles, axis=1)
    return channel, offset


def _decoder_order(shape: Shape, layout: WeightLayout, decoder: int) -> Indices:
    rows = np.arange(shape[0], dtype=np.int32) * prod(shape[1:])
    block_depth, microblock = layout.ofm_block_depth, layout.microblock_depth
    lanes = np.arange(microblock, dtype=np.int32)
    if layout.is_u85:
        lanes = lanes[lanes // _U85_INTERLEAVE % layout.decoders == decoder]
    else:
        # Each core of the U65 has every second channel, and half of each block.
        rows, block_depth = rows[decoder :: layout.decoders], block_depth // layout.decoders
    count = len(rows)
    rows = np.concatenate((rows, np.full(microblock, _OUTSIDE, np.int32)))

    templates: dict[tuple[int, bool], tuple[Indices, Indices]] = {}
    blocks = [np.zeros(0, np.int32)]
    for number, start in enumerate(range(0, count, block_depth)):
        # The U85 starts each output block with the input block that it still holds.
        depth, backwards = key = min(block_depth, count - start), layout.is_u85 and number % 2 == 1
        if key not in templates:
            channels = np.arange(0, depth, microblock, dtype=np.int32)[:, None] + lanes
            templates[key] = _block(shape, layout, channels, backwards)
        channel, offset = templates[key]
        blocks.append(rows[start:].take(channel) + offset)
    return np.maximum(np.concatenate(blocks), PADDING)


def check_shape(shape: Shape) -> None:
    if len(shape) != 4 or min(shape) < 1 or prod(shape) >= -_OUTSIDE:
        raise InputError(f"Weights must be a non-empty OHWI volume of under {-_OUTSIDE} values, not of shape {shape}.")


def stream_orders(shape: Shape, layout: WeightLayout) -> list[Indices]:
    """The order of each stream: an index into the flattened OHWI volume, or PADDING, for each of its weights."""
    check_shape(shape)
    if layout.depthwise and shape[3] != 1:
        raise InputError(f"Depthwise weights have shape (channels, height, width, 1), not {shape}.")
    orders = [_decoder_order(shape, layout, decoder) for decoder in range(layout.decoders)]
    if layout.fast:
        # The one fast decoder feeds the others' multipliers in turn, a kernel group at a time.
        turn = layout.microblock_depth * layout.ifm_pass_depth * layout.kernel_group // layout.decoders
        return [np.stack([order.reshape(-1, turn) for order in orders], axis=1).ravel()]
    return [order for order in orders if order.size]


def reorder(weights: NDArray[Any], layout: WeightLayout) -> list[NDArray[Any]]:
    """The weights of each stream in the NPU's order, with the zeros that pad them."""
    padded = np.append(weights, np.zeros(1, weights.dtype))
    return [padded.take(order) for order in stream_orders(weights.shape, layout)]


def restore(streams: Sequence[NDArray[np.int16]], shape: Shape, layout: WeightLayout) -> NDArray[np.int16]:
    """The OHWI volume from the weights of each stream: the inverse of `reorder`."""
    orders = stream_orders(shape, layout)
    if len(streams) != len(orders):
        raise StreamError(
            f"Weights of shape {shape} come in {len(orders)} streams on {layout.npu}, not {len(streams)}."
        )
    volume = np.zeros(prod(shape) + 1, np.int16)
    for weights, order in zip(streams, orders, strict=True):
        filler = 127 if layout.fast else 0  # A fast stream's last block has room for 128 weights.
        if not 0 <= len(weights) - len(order) <= filler:
            raise StreamError(f"A weight stream holds {len(weights)} weights, but its operation takes {len(order)}.")
        volume[order] = weights[: len(order)]
    return volume[:-1].reshape(shape)
