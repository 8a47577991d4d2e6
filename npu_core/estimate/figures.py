"""The figures that budgets are set on."""

import math
from dataclasses import dataclass

from npu_core.estimate.cpu import cpu_cycles
from npu_core.estimate.footprint import Footprint, footprint_of
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel


@dataclass(frozen=True)
class Figures:
    """The memory and time that a build takes on a target."""

    sram_bytes: int
    """All that the model needs in SRAM under the target's memory mode, the runtime's share included."""
    flash_bytes: int
    """The compiled file."""
    dram_bytes: int
    cycles: int
    """Estimated, in the NPU's clock, CPU operators included; a lower bound if any is `uncosted`."""
    latency_ms: float
    cpu_operators: int
    npu_calls: int
    tensor_bytes: int
    """The arena's tensors, in whichever memory holds the arena."""
    reserve_bytes: int
    """The runtime's share of the arena. ExecuTorch's includes the buffers that it copies tensors to and from."""
    cache_bytes: int
    """The SRAM cache of an arena in DRAM."""
    cpu_cycles: int
    uncosted: tuple[str, ...]
    """CPU operators that have no cost model."""

    @property
    def arena_bytes(self) -> int:
        """All the writable memory to give the runtime, apart from the cache."""
        return self.tensor_bytes + self.reserve_bytes


def estimate_figures(
    compiled: CompiledModel, target: Target, npu_cycles: int, reserve_bytes: int | None = None
) -> Figures:
    """The figures of Vela's output, as the target's runtime would run it. `reserve_bytes` replaces an estimate."""
    return figures_of(footprint_of(compiled, target), target, npu_cycles, reserve_bytes)


def figures_of(footprint: Footprint, target: Target, npu_cycles: int, reserve_bytes: int | None = None) -> Figures:
    """Puts each part of a footprint in the memory that the target has for it, and adds the CPU's time to the NPU's."""
    system = target.system
    reserve = footprint.buffer_bytes + (footprint.reserve_bytes if reserve_bytes is None else reserve_bytes)
    cache = footprint.cache_bytes if system.arena != "Sram" else 0
    used = {"Sram": cache, "Dram": 0}
    used[system.arena] += footprint.tensor_bytes + reserve
    if system.constants in used:
        used[system.constants] += footprint.file_bytes
    costs = [(operator, cpu_cycles(operator, target.cpu)) for operator in footprint.cpu_work]
    on_cpu = math.ceil(sum(cost or 0 for _, cost in costs) * system.clock_hz / (target.cpu_clock_hz or system.clock_hz))
    cycles = math.ceil(npu_cycles * target.cycles_scale) + on_cpu
    return Figures(
        sram_bytes=used["Sram"],
        flash_bytes=footprint.file_bytes,
        dram_bytes=used["Dram"],
        cycles=cycles,
        latency_ms=1000 * cycles / system.clock_hz,
        cpu_operators=footprint.cpu_operators,
        npu_calls=footprint.npu_calls,
        tensor_bytes=footprint.tensor_bytes,
        reserve_bytes=reserve,
        cache_bytes=cache,
        cpu_cycles=on_cpu,
        uncosted=tuple(dict.fromkeys(operator.label for operator, cost in costs if cost is None)),
    )
