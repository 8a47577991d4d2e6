"""The record of booting the firmware."""

from pydantic import Field

from npu_gate.report.model.record import Record


class OperatorCount(Record):
    """The instructions that the CPU executed for one operator. For an Ethos-U operator, they are the driver's."""

    model: str
    layer: str
    kind: str
    instructions: int


class Boot(Record):
    """What the firmware did on the emulator."""

    passed: bool
    summary: str = ""
    runtime_sha256: str = Field(default="", description="Of the runtime's sources.")
    inferences: int = Field(default=0, description="How many gave the golden outputs.")
    arena_bytes: int | None = Field(default=None, description="The arena that the bundle declares.")
    least_arena_bytes: int | None = Field(default=None, description="The least in which this runtime works.")
    operators: tuple[OperatorCount, ...] = ()
