"""The records of the target and of how the build uses it."""

from pydantic import Field

from npu_gate.report.model.record import Record


class Memory(Record):
    name: str
    port: str
    holds: tuple[str, ...]
    timing: dict[str, int | float]


class Target(Record):
    name: str
    npu: str
    system_config: str
    memory_mode: str
    clock_hz: float
    constants: str
    arena: str
    cache: str
    memories: tuple[Memory, ...]
    capacities: dict[str, int | None]
    source: str = ""
    profile: str | None = Field(default=None, description="The digest of a target that is named after its file.")
    copies_weights: bool = Field(default=False, description="Whether firmware must copy the model to SRAM at start-up.")


class Edge(Record):
    """An input or an output."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None
    arena_offset: int | None


class Estimate(Record):
    """Where `cycles` comes from and how far to trust it."""

    method: str
    npu_cycles: int | None
    cpu_cycles: int
    known_error_percent: float
    calibration: str | None = None
