"""The records of where memory and time go, and of what would help."""

from pydantic import Field

from npu_gate.report.model.record import Record


class LiveTensor(Record):
    name: str
    size_bytes: int
    layout: str


class Moment(Record):
    layer: str
    sram_bytes: int


class MemoryUse(Record):
    arena_bytes: int = Field(description="The size to give TFLM's arena: `tensor_bytes` and `reserve_bytes`.")
    tensor_bytes: int
    reserve_bytes: int
    cache_bytes: int = Field(description="The SRAM cache, where the arena is in DRAM.")
    constant_bytes: int
    command_stream_bytes: int
    timeline: tuple[Moment, ...] = ()
    peak_layer: str | None = None
    peak_tensors: tuple[LiveTensor, ...] = ()


class Layer(Record):
    """One of the user's layers, summed over the pieces that scheduling cut it into."""

    name: str
    kind: str
    on_npu: bool
    cpu_reason: str | None = None
    pieces: int = 1
    cycles: int | None = None
    compute_cycles: int | None = Field(default=None, description="The rest of `cycles` is spent waiting for memory.")
    macs: int = 0
    sram_bytes: int = 0
    weights: int = 0
    weight_bytes: int = 0


class Advice(Record):
    text: str
    measured: bool = Field(description="Whether the gain was found by compiling again.")
    sram_bytes_saved: int = 0
    cycles_saved: int = 0
    flash_bytes_saved: int = 0
