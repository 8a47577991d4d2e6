"""The figures that budgets are set on."""

import math
from dataclasses import dataclass

from npu_core.estimate.cpu import cpu_cycles, has_helium
from npu_core.estimate.runtime import arena_need
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel


@dataclass(frozen=True)
class Figures:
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
    """The runtime's share of the arena."""
    cache_bytes: int
    """The SRAM cache of an arena in DRAM."""
    cpu_cycles: int
    uncosted: tuple[str, ...]
    """CPU operators that have no cost model."""

    @property
    def arena_bytes(self) -> int:
        """The size to give TFLM's arena."""
        return self.tensor_bytes + self.reserve_bytes


def estimate_figures(
    compiled: CompiledModel, target: Target, npu_cycles: int, reserve_bytes: int | None = None
) -> Figures:
    """Memory is read from the file itself, since that is what the runtime will obey."""
    system = target.system
    need = arena_need(compiled, has_helium=has_helium(target.cpu))
    tensors = need.tensor_bytes + need.state_bytes
    reserve = need.reserve_bytes if reserve_bytes is None else reserve_bytes
    cache = max((call.fast_scratch.nbytes for call in compiled.calls), default=0) if system.arena != "Sram" else 0
    used = {"Sram": cache, "Dram": 0}
    used[system.arena] += tensors + reserve
    if system.constants in used:
        used[system.constants] += compiled.file_bytes
    costs = [(operator, cpu_cycles(operator, target.cpu)) for operator in compiled.cpu_operators]
    on_cpu = math.ceil(sum(cost or 0 for _, cost in costs) * system.clock_hz / (target.cpu_clock_hz or system.clock_hz))
    cycles = math.ceil(npu_cycles * target.cycles_scale) + on_cpu
    return Figures(
        sram_bytes=used["Sram"],
        flash_bytes=compiled.file_bytes,
        dram_bytes=used["Dram"],
        cycles=cycles,
        latency_ms=1000 * cycles / system.clock_hz,
        cpu_operators=len(compiled.cpu_operators),
        npu_calls=len(compiled.calls),
        tensor_bytes=tensors,
        reserve_bytes=reserve,
        cache_bytes=cache,
        cpu_cycles=on_cpu,
        uncosted=tuple(dict.fromkeys(operator.label for operator, cost in costs if cost is None)),
    )
