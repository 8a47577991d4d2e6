"""How long a target's memories take over each access, and when they are free for the next."""

from __future__ import annotations

from collections.abc import Iterable

from npu_core.estimate.stream.work import CACHE_REGION, CONSTANTS_REGION, Access, Channel
from npu_core.hardware.rates import bytes_per_cycle
from npu_core.target import MemoryTiming, Target

# U85: the 16-byte words that each queue for reading can have on order, by the NPU's MAC count.
_WORD_BYTES = 16
_QUEUE_WORDS = {
    Channel.COPY: {128: 64, 256: 104, 512: 128, 1024: 256, 2048: 256},
    Channel.OPERAND: {128: 64, 256: 104, 512: 128, 1024: 256, 2048: 256},
    Channel.WEIGHTS: {128: 128, 256: 128, 512: 256, 1024: 416, 2048: 512},
    Channel.FAST_WEIGHTS: {128: 128, 256: 128, 512: 256, 1024: 208, 2048: 256},
    Channel.WINDOW: {128: 104, 256: 128, 512: 128, 1024: 256, 2048: 256},
    Channel.SCALES: {128: 16, 256: 16, 512: 16, 1024: 16, 2048: 16},
}
_QUEUE_EFFICIENCY = 0.8


def memory_of(target: Target, region: int) -> str:
    system = target.system
    return {CONSTANTS_REGION: system.constants, CACHE_REGION: system.cache}.get(region, system.arena)


class Memories:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._free: dict[str, float] = {}

    def latency(self, access: Access) -> int:
        timing = self._timing(access)
        return timing.write_latency if access.is_write else timing.read_latency

    def block_cycles(self, access: Access) -> float:
        """The cycles from asking for one block to having all of it."""
        return self.latency(access) + self._bus_cycles(access, access.block_bytes)

    def move(self, accesses: Iterable[Access], start: float) -> float:
        """Books accesses that may begin at `start`, and gives the time at which the last is done."""
        end = start
        queues: dict[tuple[str, Channel], float] = {}
        for access in accesses:
            memory = memory_of(self._target, access.region)
            queue = memory, access.channel
            self._free[memory] = max(self._free.get(memory, 0), start) + self._bus_cycles(access, access.size_bytes)
            queues[queue] = queues.get(queue, start) + self._queue_cycles(access)
            end = max(end, self._free[memory], queues[queue])
        return end

    def _timing(self, access: Access) -> MemoryTiming:
        return self._target.system.timing(memory_of(self._target, access.region))

    def _bus_cycles(self, access: Access, size_bytes: int) -> float:
        """The cycles that the bytes occupy the bus. A burst that is cut short takes as long as a whole one."""
        timing = self._timing(access)
        bandwidth = bytes_per_cycle(self._target, memory_of(self._target, access.region))
        return size_bytes * max(timing.burst_length / access.run_bytes, 1) / bandwidth

    def _queue_cycles(self, access: Access) -> float:
        """The cycles that U85's queue needs: it has only so many bursts on order, and each takes the latency."""
        npu, timing = self._target.npu, self._timing(access)
        if npu.family != "u85":
            return 0
        burst = max(timing.burst_length, 1)
        per_port = timing.max_writes if access.is_write else timing.max_reads
        on_order = max(per_port * timing.ports_used, 1) * _QUEUE_EFFICIENCY
        if not access.is_write:
            on_order = min(on_order, _QUEUE_WORDS[access.channel][npu.macs] / max(burst // _WORD_BYTES, 1))
        bursts = access.size_bytes / min(burst, access.run_bytes)
        return bursts * self.latency(access) / (on_order * _QUEUE_EFFICIENCY)
