"""What decides the order in which an NPU takes the weights of one operation."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from npu_core.support.errors import InputError
from npu_core.support.integers import round_up

Shape = tuple[int, ...]

# Weight decoders, and the depths of output microblock on offer with the usual one first.
_DECODING = {
    "ethos-u55-32": (1, (4,)),
    "ethos-u55-64": (1, (8,)),
    "ethos-u55-128": (1, (8,)),
    "ethos-u55-256": (1, (8,)),
    "ethos-u65-256": (1, (8,)),
    "ethos-u65-512": (2, (8,)),
    "ethos-u85-128": (1, (8, 16)),
    "ethos-u85-256": (1, (8, 16)),
    "ethos-u85-512": (2, (16,)),
    "ethos-u85-1024": (4, (16, 32)),
    "ethos-u85-2048": (4, (16, 64)),
}


class Traversal(enum.Enum):
    DEPTH_FIRST = "depth-first"
    PART_KERNEL_FIRST = "part-kernel-first"
    DEPTHWISE = "depthwise"


@dataclass(frozen=True)
class WeightLayout:
    """Pairs are (height, width). The fields from `stride` on matter only to the Ethos-U85."""

    npu: str
    traversal: Traversal = Traversal.DEPTH_FIRST
    ofm_block_depth: int = 16
    ifm_bits: int = 8
    dilation: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    ofm_microblock_depth: int | None = None
    sparse: bool = False  # At least two of every four input channels are zero.
    fast: bool = False  # The stream is for the fast decoder.

    def __post_init__(self) -> None:
        if self.npu not in _DECODING:
            raise InputError(f"Unknown NPU '{self.npu}'. Choose one of: {', '.join(_DECODING)}.")
        depths = _DECODING[self.npu][1]
        special = self.sparse or self.fast
        rules = [
            (isinstance(self.traversal, Traversal), "the traversal must be a Traversal"),
            (self.ifm_bits in (8, 16), "inputs must have 8 or 16 bits"),
            (len(self.dilation) == 2 and set(self.dilation) <= {1, 2}, "the dilation must be 1 or 2 on each axis"),
            (len(self.stride) == 2 and min(self.stride) > 0, "the stride must be positive on each axis"),
            (self.microblock_depth in depths, f"the output microblock depth must be one of {depths}"),
            (
                self.ofm_block_depth > 0 and self.ofm_block_depth % self.microblock_depth == 0,
                f"the output block depth must be a positive multiple of {self.microblock_depth}",
            ),
            (self.is_u85 or not special, "only the Ethos-U85 takes sparse or fast weights"),
            (not (self.depthwise and special), "depthwise weights can be neither sparse nor fast"),
        ]
        for holds, rule in rules:
            if not holds:
                raise InputError(f"Invalid weight layout: {rule}. Got {self}.")

    @property
    def is_u85(self) -> bool:
        return "u85" in self.npu

    @property
    def macs(self) -> int:
        return int(self.npu.rpartition("-")[2])

    @property
    def depthwise(self) -> bool:
        return self.traversal is Traversal.DEPTHWISE

    @property
    def part_kernel(self) -> bool:
        return self.traversal is Traversal.PART_KERNEL_FIRST

    @property
    def decoders(self) -> int:
        """Standard decoders, which share out the output channels."""
        return _DECODING[self.npu][0]

    @property
    def microblock_depth(self) -> int:
        return self.ofm_microblock_depth or _DECODING[self.npu][1][0]

    @property
    def ifm_block_depth(self) -> int:
        """Input channels that the NPU holds at once."""
        if self.depthwise:
            return 1
        if self.part_kernel:
            return 16
        if not self.is_u85:
            return 256 // self.ifm_bits
        if self.sparse:
            return 1024 // self.ifm_bits
        return 32 if self.macs <= 256 and self.microblock_depth == 16 else 64

    @property
    def ifm_pass_depth(self) -> int:
        """Input channels that one pass over the kernel covers."""
        halved = self.part_kernel and (not self.is_u85 or (self.ifm_bits == 16 and not self.sparse))
        return 8 if halved else self.ifm_block_depth

    @property
    def kernel_group(self) -> int:
        """Kernel positions that the multipliers take together. A shorter group is filled with zeros."""
        if self.depthwise:
            return 10 if self.is_u85 else 4
        if not self.part_kernel:
            return 1
        if self.is_u85:
            return 10 if self.sparse or self.ifm_bits == 16 else 5
        return 32 // self.ifm_bits


def usual_layout(
    npu: str, shape: Shape, *, depthwise: bool = False, ifm_bits: int = 8, sparse: bool = False
) -> WeightLayout:
    """The layout that a compiler is likely to give OHWI weights: the traversal that wastes the fewest multipliers."""
    outputs, height, width, inputs = shape
    layout = WeightLayout(npu, Traversal.DEPTHWISE if depthwise else Traversal.DEPTH_FIRST, 64, ifm_bits, sparse=sparse)
    layout = replace(layout, ofm_block_depth=min(round_up(outputs, 16), 32))
    if depthwise:
        return layout
    across = replace(layout, traversal=Traversal.PART_KERNEL_FIRST)
    positions, group = height * width, across.kernel_group
    if layout.is_u85:
        # The U85 skips most of a short group's cycles, and its blocks are filled as if for 8 bits.
        group = 10 if sparse else 5
        across_slots = round_up(inputs, 16) * (positions - positions % group + max(positions % group, group * 2 // 5))
        deep_slots = round_up(inputs, 128 if sparse else 64) * positions
    else:
        across_slots = 0 if inputs <= 8 else round_up(inputs, 8) * round_up(positions, group)
        deep_slots = round_up(inputs, layout.ifm_block_depth) * positions
    return across if across_slots <= deep_slots else layout
