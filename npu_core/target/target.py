"""What a model is built for and judged against."""

from dataclasses import dataclass, replace
from typing import Literal

from npu_core.support.cache import content_key
from npu_core.support.errors import InputError
from npu_core.target.npu import Npu
from npu_core.target.system import System

Cpu = Literal["cortex-m33", "cortex-m55", "cortex-m85", "cortex-a55"]
RuntimeName = Literal["tflm", "litert", "executorch"]


@dataclass(frozen=True)
class Capacities:
    """What the model may use. None means that the target has no such limit."""

    sram_bytes: int | None = None
    flash_bytes: int | None = None
    dram_bytes: int | None = None


@dataclass(frozen=True)
class Firmware:
    """What the firmware on a target can do. The defaults describe one that the user builds with TFLM."""

    runtime: RuntimeName = "tflm"
    operators: tuple[str, ...] | None = None
    """The operators that it registers. None means that the resolver is built to suit the model."""
    io_types: tuple[str, ...] | None = None
    """The types that it allows for a model's inputs and outputs. None means any."""
    tflm_date: str | None = None
    """The month of the TFLM sources that it is built from, as "2024-12". None means that it is not known."""
    flashes_raw_model: bool = False
    """Whether it reads the compiled file from an address or a file system, so that no C array is linked."""
    weights_in_sram: bool = False
    """Whether it can copy the model to SRAM at start-up and run it from there."""


@dataclass(frozen=True)
class Target:
    """An NPU in a memory system, with the CPU and the firmware around it."""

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
    cpu: Cpu = "cortex-m55"
    """The core that runs what the NPU cannot."""
    firmware: Firmware = Firmware()
    named_by_file: bool = False
    """Whether the name is only that of a profile's file, which another profile may share."""

    def with_runtime(self, runtime: RuntimeName) -> "Target":
        """The same hardware under `runtime`. With another runtime than its own, the firmware is the user's to build."""
        if runtime == self.firmware.runtime:
            return self
        if runtime == ("tflm" if self.cpu == "cortex-a55" else "litert"):
            raise InputError(f"--runtime {runtime} does not suit the {self.cpu} of {self.name}. A profile can set cpu.")
        return replace(self, firmware=Firmware(runtime, weights_in_sram=self.firmware.weights_in_sram))

    @property
    def digest(self) -> str:
        """A hash of what decides whether a build runs on this target, whatever the target is called."""
        system = self.system
        memories = (system.clock_hz, system.ports, system.timings, system.areas, system.cache_bytes)
        return content_key(repr((self.npu.name, memories, self.capacities, self.cpu, self.cpu_clock_hz, self.firmware)))
