"""The NPU as the driver sees it: a block of registers, with the simulator behind them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npu_core.hardware.decode import decode
from npu_core.hardware.operations import INTERNAL_REGION
from npu_core.hardware.payload import read_payload
from npu_core.simulate import Fault
from npu_core.simulate.arena import internal_ram_bytes
from npu_core.simulate.constants import Constants
from npu_core.simulate.memory import Memory, Region
from npu_core.simulate.npu import StreamRunner
from npu_core.vela.compiled import CompiledModel
from npu_gate.boot.emulator import REGISTERS, SRAM, WORK, Ddr
from npu_gate.firmware.manifest import Manifest

_ID, _STATUS, _COMMAND, _QBASE, _QCONFIG, _QSIZE, _PROT, _CONFIG, _REGIONCFG, _BASEP = (
    offset // 4 for offset in (0x00, 0x04, 0x08, 0x10, 0x1C, 0x20, 0x24, 0x28, 0x3C, 0x80)
)
_SECURE_AND_PRIVILEGED = 1
_START = 1
_FINISHED_WITH_INTERRUPT = 0x22
_REGIONS = 8

Models = Mapping[str, tuple[bytes, CompiledModel]]
"""Each compiled file and what it holds, by the model's name."""


@dataclass(frozen=True)
class _Area:
    """Memory that the firmware has set aside for the NPU."""

    address: int
    memory: Memory
    port: int

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.memory.size


class Device:
    """Runs the job that the driver has set up, on the firmware's own memory. Raises `Fault` where the NPU would err."""

    def __init__(self, ddr: Ddr, manifest: Manifest, models: Models) -> None:
        self._ddr, self._manifest, self._models = ddr, manifest, models
        self._areas: dict[str, _Area] = {}
        self._jobs: dict[tuple[int, ...], StreamRunner] = {}
        payloads = [call.payload for _, compiled in models.values() for call in compiled.calls]
        self._payloads = {read_payload(payload).stream: payload for payload in payloads}
        self._registers = ddr.at(REGISTERS, 4096).view("<u4")
        self._registers[_CONFIG], self._registers[_ID] = np.frombuffer(payloads[0], "<u4", 2, offset=8)
        self._registers[_PROT] = _SECURE_AND_PRIVILEGED

    def set_working_area(self, name: str, address: int, size: int) -> None:
        """Notes where the "arena" or the "cache" is. The NPU may write nowhere else."""
        memory = Memory(name, size)
        memory.data, memory.written[:] = self._ddr.at(address, size).reshape(1, size), True
        port = self._manifest.arena_port if name == "arena" else self._manifest.cache_port
        self._areas[f"the {name}"] = _Area(address, memory, port)
        self._jobs.clear()

    def set_model(self, name: str, address: int) -> None:
        """Notes where the firmware has a model, which must be the compiled file byte for byte."""
        entry, data = next(model for model in self._manifest.models if model.name == name), self._models[name][0]
        if self._ddr.at(address, len(data)).tobytes() != data:
            raise Fault(f"the firmware's copy of {name} is not {entry.file}")
        if entry.runs_from_sram != (SRAM <= address < WORK):
            raise Fault(f"{name} is not in the memory that it was compiled to run from")
        self._areas[name] = _Area(
            address, Memory(name, len(data), self._ddr.at(address, len(data))), entry.constants_port
        )

    def run_job(self) -> None:
        registers = self._registers
        bases = tuple(registers[_BASEP : _BASEP + 2 * _REGIONS : 2].tolist())
        key = (*registers[[_QBASE, _QSIZE, _QCONFIG, _REGIONCFG]].tolist(), *bases[:3])
        if key not in self._jobs:
            self._jobs[key] = self._prepare(*key)
        self._jobs[key].run()
        registers[_COMMAND] &= ~np.uint32(_START)
        registers[_STATUS] = _FINISHED_WITH_INTERRUPT

    def _prepare(
        self, stream_address: int, stream_bytes: int, stream_setting: int, settings: int, *bases: int
    ) -> StreamRunner:
        self._region("the command stream", stream_address, stream_setting)
        payload = self._payloads.get(self._ddr.at(stream_address, stream_bytes).tobytes())
        if payload is None:
            raise Fault("the driver started a command stream that is not the model's")
        program = decode(payload)
        # A region that the stream does not use may have no address. The simulator refuses any access to it.
        regions = {
            index: self._region(f"region {index}", base, settings >> 2 * index)
            for index, base in enumerate(bases)
            if any(area.holds(base) for area in self._areas.values())
        }
        internal = Memory("internal", internal_ram_bytes(program.config))
        internal.clear(1)
        regions[INTERNAL_REGION] = Region(internal, 0, internal.size)
        return StreamRunner(program, regions, Constants(program.config))

    def _region(self, what: str, address: int, setting: int) -> Region:
        port = setting >> 1 & 1
        for name, area in self._areas.items():
            if area.holds(address):
                if port != area.port:
                    raise Fault(f"the driver sends {what} through port {port}, but {name} is behind port {area.port}")
                return Region(area.memory, address - area.address, area.address + area.memory.size - address)
        raise Fault(f"{what} is at {address:#x}, outside the models and the arena")
