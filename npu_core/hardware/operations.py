"""The operations of a command stream, with the registers that each one uses resolved into fields."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from npu_core.arithmetic import Rounding
from npu_core.target.npu import Npu

INTERNAL_REGION = -1
"""Stands for the NPU's own RAM, which holds lookup tables: SHRAM on U55 and U65, the table RAM on U85."""
BRICK_DEPTH = 16


class Volume(NamedTuple):
    height: int
    width: int
    depth: int

    @property
    def elements(self) -> int:
        return self.height * self.width * self.depth


class Span(NamedTuple):
    region: int
    address: int
    length: int


class Kind(StrEnum):
    CONVOLUTION = auto()
    DEPTHWISE = auto()
    POOL = auto()
    ELEMENTWISE = auto()
    RESIZE = auto()


class Storage(StrEnum):
    MEMORY = auto()
    CHAINED = auto()
    """U85: an on-chip buffer between the operations of a chain. ``region`` is the buffer's number."""
    SCALAR = auto()
    NONE = auto()
    """U85: an output that stays in the accumulators, or an input that is not read."""


class Upscale(StrEnum):
    NONE = auto()
    NEAREST = auto()
    ZEROS = auto()


class Scale(NamedTuple):
    """Multiply, then shift right."""

    multiplier: int = 1
    shift: int = 0
    rounding: Rounding = Rounding.DOUBLE
    double_round_shift: int = 0
    """Double rounding acts as if the value had first been shifted left by this many bits."""


@dataclass(frozen=True, slots=True)
class FeatureMap:
    """An input or output. In memory it is up to four tiles, so that it can wrap round a rolling buffer.

    ::

        <- width0 ->
        +----------+-------+
        | base 0   | base 1|  tile 0 is height0 rows high, tile 1 is height1
        +----------+-------+
        | base 2   | base 3|
        +----------+-------+
    """

    storage: Storage
    shape: Volume
    """As stored: an input before padding, upscaling and broadcasting, an output after transposing."""
    bits: int
    signed: bool
    zero_point: int
    region: int = 0
    bricked: bool = False
    """NHCWB16 rather than NHWC."""
    bases: tuple[int, ...] = (0, 0, 0, 0)
    height0: int = 0
    height1: int = 0
    width0: int = 0
    stride_y: int = 0
    stride_x: int = 0
    stride_c: int = 0
    """From one brick of 16 channels to the next; in NHWC, the size of an element."""
    scalar: int = 0

    @property
    def element_bytes(self) -> int:
        return self.bits // 8


class Kernel(NamedTuple):
    """The geometry of a window. ``height`` and ``width`` count taps, before dilation."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1

    @property
    def dilated_height(self) -> int:
        return (self.height - 1) * self.dilation_y + 1

    @property
    def dilated_width(self) -> int:
        return (self.width - 1) * self.dilation_x + 1


class Padding(NamedTuple):
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0


UNIT_SCALE, POINT_KERNEL, NO_PADDING = Scale(), Kernel(), Padding()


class Activation(NamedTuple):
    """Clip, then apply a function."""

    minimum: int | None
    """None when only the range of the type limits the value."""
    maximum: int | None
    bits: int
    """The type that is clipped to, which is also the type of a table's index."""
    signed: bool
    function: str = "none"
    """``none``, ``table``, ``tanh`` or ``sigmoid``."""
    table: Span | None = None
    """U55 and U65 have tanh and sigmoid built in; U85 reads them from a table."""


class Weights(NamedTuple):
    streams: tuple[Span, ...]
    """One for each core or weight decoder that has any."""
    part_kernel_first: bool
    fast: bool = False
    sparse: bool = False


class Shram(NamedTuple):
    """The bank layout that the registers of U55 and U65 give."""

    input_end: int
    accumulator_start: int
    second_input_start: int | None


class ResizeAxis(NamedTuple):
    """Output ``i`` samples the input at ``(i * denominator + offset) / numerator``."""

    numerator: int
    denominator: int
    offset: int


@dataclass(frozen=True, slots=True)
class Compute:
    """One run of the MAC or output unit: a whole layer, or a stripe or depth slice of one."""

    offset: int
    """Of the command that starts it, in bytes from the start of the stream."""
    kind: Kind
    mode: str
    """The variety of pooling, elementwise operation or resize; for a convolution ``matmul`` or nothing."""
    ifm: FeatureMap
    ofm: FeatureMap
    shape: Volume
    """What is computed: the output before it is transposed."""
    block: Volume
    block_dependency: int
    accumulator_bits: int
    activation: Activation
    scale: Scale
    """With per-channel ``scales``, only its rounding counts."""
    ifm2: FeatureMap | None = None
    kernel: Kernel = POINT_KERNEL
    padding: Padding = NO_PADDING
    upscale: Upscale = Upscale.NONE
    weights: Weights | None = None
    scales: tuple[Span, ...] = ()
    """Per-channel biases and scales: one stream for each core on U65, otherwise one."""
    ifm_scale: Scale = UNIT_SCALE
    ifm2_scale: Scale = UNIT_SCALE
    swap_operands: bool = False
    """U55 and U65 broadcast only ``ifm2``, so this makes it the first operand."""
    shram: Shram | None = None
    microblock: tuple[int, int] | None = None
    """U85: height and width."""
    accumulator_source: str = "reset"
    """U85: the sums start from zero (``reset``), the last operation's (``keep``), or ``ifm2``."""
    transpose: tuple[int, int, int] = (0, 1, 2)
    reverse_axis: int | None = None
    resize: tuple[ResizeAxis, ResizeAxis] | None = None
    """Rows, then columns."""


class DmaSide(NamedTuple):
    region: int
    address: int
    strides: tuple[int, int]
    """Between planes, and between rows."""
    indexed: bool = False


class DmaIndex(NamedTuple):
    """U85 gathers and scatters: the indexed side's row numbers are 32-bit words in memory."""

    region: int
    address: int
    plane_skip: int
    maximum: int


@dataclass(frozen=True, slots=True)
class Dma:
    offset: int
    source: DmaSide
    target: DmaSide
    row_bytes: int
    rows: int = 1
    planes: int = 1
    index: DmaIndex | None = None

    @property
    def total_bytes(self) -> int:
        return self.row_bytes * self.rows * self.planes


@dataclass(frozen=True, slots=True)
class Wait:
    """Stall until at most ``outstanding`` transfers, or compute operations, are still running."""

    offset: int
    for_dma: bool
    outstanding: int


@dataclass(frozen=True, slots=True)
class Branch:
    """U85: go on at byte ``target``; if ``conditional``, only when the last result was not zero."""

    offset: int
    target: int
    conditional: bool


@dataclass(frozen=True, slots=True)
class Stop:
    offset: int


Operation = Compute | Dma | Wait | Branch | Stop


@dataclass(frozen=True)
class Program:
    config: Npu
    operations: tuple[Operation, ...]
    separate_io_regions: bool = False
