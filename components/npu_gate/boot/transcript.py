"""Runs linked firmware on the emulator, and takes down what it reports. board/main.cc.in is the other side."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from npu_core.simulate import Fault
from npu_gate.boot.device import Device
from npu_gate.boot.emulator import Ddr, TimeLimitReached, serial_lines

_QUOTED_LINES = 4


@dataclass
class Transcript:
    """What the firmware has reported so far. It tries its self-test in the declared arena, and then in the least."""

    least_arena_bytes: int | None = None
    arenas: list[int] = field(default_factory=list)
    """The size of each arena that it has tried."""
    has_allocated: bool = False
    passed: list[int] = field(default_factory=list)
    """The inferences of each self-test that passed."""
    instructions: list[int] = field(default_factory=list)
    """Of each operator of each model, in order."""
    printed: list[str] = field(default_factory=list)
    interruption: str | None = None
    """Why the host did not let it run to its end."""

    @property
    def failure(self) -> str | None:
        """Why the firmware did not pass in the declared arena, if it did not."""
        if len(self.arenas) > 1:
            return None
        if self.interruption:
            return self.interruption
        said = " ".join(line.removeprefix("# ").rstrip(".") + "." for line in self.printed[-_QUOTED_LINES:])
        if not self.arenas:
            return f"The firmware stopped while starting the driver. {said}"
        if self.has_allocated:
            return f"The self-test failed. {said}"
        if self.least_arena_bytes is None:
            return f"The runtime refuses the model, whatever the arena. {said}"
        return (
            f"The tensors do not allocate in the declared arena of {self.arenas[0]:,} bytes. "
            f"They need {self.least_arena_bytes:,}."
        )


def run_firmware(elf: Path, ddr: Ddr, device: Device, time_limit_s: float) -> Transcript:
    """Failures of the firmware are in the transcript. Those of the emulator are raised."""
    transcript = Transcript()
    try:
        with serial_lines(elf, ddr, time_limit_s) as lines:
            _follow(lines, device, transcript)
    except Fault as error:
        transcript.interruption = f"The NPU cannot run what the firmware gave it: {str(error).rstrip('.')}."
    except TimeLimitReached:
        transcript.interruption = f"The firmware was still running after {time_limit_s:g} s. Raise --boot-timeout."
    return transcript


def _follow(lines: Iterator[str], device: Device, transcript: Transcript) -> None:
    ticks_per_million = 1
    for line in lines:
        match line.split():
            case ["@npu"]:
                device.run_job()
            case ["@operator", ticks]:
                transcript.instructions.append(round(int(ticks) * 10**6 / ticks_per_million))
            case ["@clock", ticks]:
                ticks_per_million = int(ticks)
            case ["@cache", address, size]:
                device.set_working_area("cache", int(address), int(size))
            case ["@least", size]:
                transcript.least_arena_bytes = int(size) or None
            case ["@arena", address, size]:
                device.set_working_area("arena", int(address), int(size))
                transcript.arenas.append(int(size))
            case ["@model", name, address]:
                device.set_model(name, int(address))
            case ["@allocated"]:
                transcript.has_allocated = True
            case ["@passed", inferences]:
                transcript.passed.append(int(inferences))
            case ["@crash", *cause]:
                transcript.printed.append(f"The firmware crashed: {' '.join(cause)}.")
                return
            case ["@done"]:
                return
            case [_, *_]:
                transcript.printed.append(line.strip())
