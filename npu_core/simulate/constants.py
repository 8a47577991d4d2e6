"""Decodes weight and scale streams. Stripes and batches meet the same streams again, so results are kept by content."""

from __future__ import annotations

import numpy as np

from npu_core.arithmetic import Convolution
from npu_core.graph import Array
from npu_core.hardware.operations import Compute, Kind
from npu_core.simulate.errors import Fault
from npu_core.simulate.output import OutputUnit
from npu_core.simulate.spatial import window_of
from npu_core.target.npu import Family, Npu
from npu_core.weights.codec import ScaleFormat, Scales, Traversal, WeightLayout, decode_weights, unpack_scales

Streams = tuple[bytes, ...]
_U85_MACS_PER_MICROBLOCK_CELL = 8


class Constants:
    """The decoded weights and scales of one NPU's streams."""

    def __init__(self, config: Npu) -> None:
        self._config = config
        self._weights: dict[object, Array] = {}
        self._scales: dict[object, Scales] = {}
        self._convolutions: dict[object, tuple[Convolution, bool]] = {}

    def scales(self, operation: Compute, streams: Streams) -> Scales:
        """The two cores of a U65-512 take alternate channels."""
        scale_format = ScaleFormat.BIAS_40
        if self._config.family is Family.U85:
            scale_format = ScaleFormat.BIAS_32 if operation.accumulator_bits == 32 else ScaleFormat.BIAS_48
        key = (streams, operation.shape.depth, scale_format)
        if key not in self._scales:
            columns = np.empty((3, operation.shape.depth), np.int64)
            for core, stream in enumerate(streams):
                share = columns[:, core :: len(streams)]
                found = unpack_scales(stream, share.shape[1], scale_format)
                share[:] = found.bias, found.multiplier, found.shift
            self._scales[key] = Scales(*columns)
        return self._scales[key]

    def convolution(self, output: OutputUnit, streams: Streams, may_requantise: bool) -> tuple[Convolution, bool]:
        """The convolution, and whether it requantises too, leaving only `output.finish` to do."""
        operation = output.operation
        depthwise = operation.kind is Kind.DEPTHWISE
        shape = (operation.shape.depth, *operation.kernel[:2], 1 if depthwise else operation.ifm.shape.depth)
        layout, window = weight_layout(self._config, operation), window_of(operation)
        volume = (streams, shape, layout)
        if volume not in self._weights:
            self._weights[volume] = decode_weights(streams, shape, layout)
        zero_points = (operation.ifm.zero_point, operation.ofm.zero_point)
        key = (volume, window, zero_points, id(output.channels), operation.scale, operation.activation, may_requantise)
        if key not in self._convolutions:
            requantiser = output.requantiser() if may_requantise else None
            convolution = Convolution(self._weights[volume], window, zero_points[0], requantiser, depthwise)
            self._convolutions[key] = convolution, requantiser is not None
        return self._convolutions[key]


def weight_layout(config: Npu, operation: Compute) -> WeightLayout:
    weights, kernel = operation.weights, operation.kernel
    assert weights is not None
    if operation.ifm.bits > 16:
        raise Fault(f"it convolves {operation.ifm.bits}-bit values")
    traversal = Traversal.PART_KERNEL_FIRST if weights.part_kernel_first else Traversal.DEPTH_FIRST
    microblock_depth = None
    if operation.microblock is not None:
        height, width = operation.microblock
        microblock_depth = config.macs // (_U85_MACS_PER_MICROBLOCK_CELL * height * width)
    return WeightLayout(
        config.name,
        Traversal.DEPTHWISE if operation.kind is Kind.DEPTHWISE else traversal,
        operation.block.depth,
        operation.ifm.bits,
        dilation=kernel[4:],
        stride=kernel[2:4],
        ofm_microblock_depth=microblock_depth,
        sparse=weights.sparse,
        fast=weights.fast,
    )
