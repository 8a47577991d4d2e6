"""What a model is built for and judged against."""

from dataclasses import dataclass

from npu_core.target.npu import Npu
from npu_core.target.system import System


@dataclass(frozen=True)
class Capacities:
    """What the model may use. None means that the target has no such limit."""

    sram_bytes: int | None = None
    flash_bytes: int | None = None
    dram_bytes: int | None = None


@dataclass(frozen=True)
class Target:
    name: str
    npu: Npu
    system: System
    capacities: Capacities
    is_board: bool = False
    """A board's capacities hold whatever the budget; a reference system's only stand in for a missing one."""
    description: str = ""
    source: str = ""
    cpu_clock_hz: float | None = None
    """The clock of the CPU that runs what the NPU cannot, where it differs from the NPU's."""
    vela_executable: str | None = None
    """A vendor's `vela` command, to use in place of the installed compiler."""
    cycles_scale: float = 1.0
    """What estimated NPU cycles are multiplied by, once measurements on the board have calibrated them."""
