"""The rates of the NPU's units and memory ports, which every cycle model shares. They are those of Arm's compiler."""

from functools import lru_cache
from itertools import product

from npu_core.hardware.blocks import SUBKERNEL
from npu_core.support.integers import ceil_div
from npu_core.target import Target

SCALE_BYTES = 10
"""The bias and scale that travel with each output channel's weights."""
LANES = 8
"""The channels that the MAC array takes, and gives, in one step."""
TAPS_IN_A_STEP = 4
"""The kernel positions that share a step, in a depthwise or a part-kernel-first convolution."""
DEEP_STEP_CHANNELS = 32
"""The input channels of one step, in a depth-first convolution."""
STEP_CYCLES = 4
"""The cycles of one step on one microblock."""
WEIGHT_LOAD_CYCLES = 32
"""The cycles to decode one step's weights, which all the microblocks of a block share."""

# Cycles for each output value: by the kind of work (U55 and U65) or the result's bits (U85), then by the MAC count.
U55_OUTPUT_CYCLES = {
    "plain": {32: 2, 64: 1, 128: 0.5, 256: 0.25, 512: 0.125},
    "maximum": {32: 1, 64: 0.5, 128: 0.25, 256: 0.125, 512: 0.0625},
    "table": {32: 1, 64: 1, 128: 1, 256: 1, 512: 0.5},
    "sum": {32: 6, 64: 3, 128: 1.5, 256: 0.75, 512: 0.375},
    "product": {32: 3, 64: 1.5, 128: 0.75, 256: 0.375, 512: 0.1875},
    "wide product": {32: 3, 64: 1.5, 128: 0.75, 256: 0.5, 512: 0.25},
    "wide unary": {32: 2, 64: 1, 128: 0.75, 256: 0.625, 512: 0.3125},
    "wide binary": {32: 3, 64: 1.5, 128: 1.25, 256: 1.125, 512: 0.5625},
}
U85_OUTPUT_CYCLES = {
    8: {128: 1 / 2, 256: 1 / 4, 512: 1 / 8, 1024: 1 / 16, 2048: 1 / 32},
    16: {128: 1 / 2, 256: 1 / 4, 512: 1 / 8, 1024: 1 / 8, 2048: 1 / 16},
    32: {128: 1 / 2, 256: 1 / 4, 512: 1 / 4, 1024: 1 / 4, 2048: 1 / 8},
    64: {128: 1, 256: 1 / 2, 512: 1 / 2, 1024: 1 / 2, 2048: 1 / 4},
}
U85_DIVISION_CYCLES = 33


def bytes_per_cycle(target: Target, memory: str) -> float:
    """The bandwidth of one of the target's memories, over all the ports that reach it."""
    timing = target.system.timing(memory)
    return target.npu.axi_bytes * timing.clock_scale * max(timing.ports_used, 1)


def output_work(kind: str) -> float:
    """The cycles for each output value of a U55 or U65, times its MAC count."""
    return U55_OUTPUT_CYCLES[kind][256] * 256


def parts(size: int, part: int) -> list[tuple[int, int]]:
    """The (length, count) of the whole parts of an axis, and of its remainder."""
    whole, rest = divmod(size, part)
    return [(length, count) for length, count in ((part, whole), (rest, 1)) if length and count]


def subkernel_taps(height: int, width: int) -> list[tuple[int, int]]:
    """The (taps, count) of the sub-kernels that the NPU cuts a kernel into."""
    pieces = product(parts(height, SUBKERNEL), parts(width, SUBKERNEL))
    return [(rows * columns, down * across) for (rows, down), (columns, across) in pieces]


@lru_cache(maxsize=4096)
def tap_groups(height: int, width: int, taps_together: int = TAPS_IN_A_STEP) -> int:
    """The steps that cover a kernel's taps once."""
    return sum(ceil_div(taps, taps_together) * count for taps, count in subkernel_taps(height, width))


def is_part_kernel(taps: int, depth: int) -> bool:
    """Whether 8 channels of 4 taps at a time waste fewer multipliers than 32 channels of one."""
    shallow_steps = ceil_div(depth, LANES) * ceil_div(taps, TAPS_IN_A_STEP)
    return depth <= LANES or shallow_steps <= ceil_div(depth, DEEP_STEP_CHANNELS) * taps


@lru_cache(maxsize=4096)
def kernel_steps(height: int, width: int, depth: int | None) -> int:
    """The steps for one microblock of a convolution over `depth` channels, or of a depthwise one if that is None."""
    if depth is None or depth <= LANES:
        return tap_groups(height, width)
    if is_part_kernel(height * width, depth):
        return tap_groups(height, width) * 2 * ceil_div(depth, 2 * LANES)
    return height * width * ceil_div(depth, DEEP_STEP_CHANNELS)
