"""QEMU's Cortex-M55 board, with its DDR shared with this process and a serial line between the two.

The firmware has no other way out: there is no network and no semihosting.
"""

import mmap
import os
import select
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from npu_core.graph import Array
from npu_core.support.errors import ToolError
from npu_gate.boot.tools import EMULATOR

# Where in the DDR the program keeps each kind of memory. The MPU makes everything below SRAM read-only.
FLASH, FLASHED_FILES, SRAM, WORK, REGISTERS = 0x6000_0000, 0x8000_0000, 0xA000_0000, 0xB000_0000, 0xD000_0000
_DDR_BYTES = 2**31
_NANOSECONDS_LOG2 = 5  # for each instruction; the board's counter then resolves two, and wraps after six billion


class TimeLimitReached(Exception):
    """The firmware is still running."""


class Ddr:
    """The board's memory, in a sparse file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("w+b") as file:
            file.truncate(_DDR_BYTES)
            self._bytes = np.frombuffer(mmap.mmap(file.fileno(), _DDR_BYTES), np.uint8)

    def at(self, address: int, size: int) -> Array:
        """A writable view. It is shorter than `size` where the range leaves the DDR."""
        return self._bytes[address - FLASH : address - FLASH + size] if address >= FLASH else self._bytes[:0]


@contextmanager
def serial_lines(elf: Path, ddr: Ddr, time_limit_s: float) -> Iterator[Iterator[str]]:
    """Runs the firmware, and gives the lines that it prints. After one that starts with @, it waits for the next to be
    asked for, so that its memory can be read and written meanwhile."""
    command = [
        *(EMULATOR, "-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-monitor", "none"),
        *("-object", f"memory-backend-file,id=ddr,size={_DDR_BYTES},share=on,mem-path={ddr.path.name}"),
        *("-machine", "mps3-an547,memory-backend=ddr", "-icount", f"shift={_NANOSECONDS_LOG2},sleep=off"),
        *("-chardev", "stdio,id=host,signal=off", "-serial", "chardev:host", "-kernel", str(elf)),
    ]
    log, pipe = elf.with_suffix(".log"), subprocess.PIPE
    with log.open("wb") as errors:
        emulator = subprocess.Popen(command, cwd=ddr.path.parent, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0)
    # The emulator outlives its input. If this process is killed, the shell's pipe closes, and the shell ends it.
    with emulator, subprocess.Popen(["sh", "-c", f"read _; kill -9 {emulator.pid}"], stdin=pipe):
        yield _lines(emulator, time.monotonic() + time_limit_s, log)


def _lines(emulator: "subprocess.Popen[bytes]", deadline: float, log: Path) -> Iterator[str]:
    assert emulator.stdin is not None and emulator.stdout is not None
    pending = b""
    while True:
        remaining_s = deadline - time.monotonic()
        if remaining_s <= 0 or not select.select([emulator.stdout], [], [], remaining_s)[0]:
            raise TimeLimitReached
        received = os.read(emulator.stdout.fileno(), 2**16)
        if not received:
            said = log.read_text(errors="replace").strip()
            if "Lockup" in said:
                yield "@crash the core locked up"
            raise ToolError(f"{EMULATOR} stopped. Booting needs QEMU 7.2 or later. It said: {said[-400:]}")
        *lines, pending = (pending + received).split(b"\n")
        for line in lines:
            yield line.decode(errors="replace")
            if line.startswith(b"@"):
                emulator.stdin.write(b".")
