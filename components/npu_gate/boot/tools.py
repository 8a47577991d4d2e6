"""The cross compiler, the build tools and the emulator."""

import shutil
import subprocess
from pathlib import Path

from npu_core.support.errors import InputError, ToolError

C_COMPILER, CXX_COMPILER, ARCHIVER = "arm-none-eabi-gcc", "arm-none-eabi-g++", "arm-none-eabi-ar"
EMULATOR = "qemu-system-arm"
CPU_FLAGS = ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard")

_COMPILER_PACKAGES = "gcc-arm-none-eabi libnewlib-arm-none-eabi libstdc++-arm-none-eabi-newlib"
_DEBIAN_PACKAGES = {
    C_COMPILER: _COMPILER_PACKAGES,
    CXX_COMPILER: _COMPILER_PACKAGES,
    ARCHIVER: _COMPILER_PACKAGES,
    "cmake": "cmake",
    "make": "make",
    EMULATOR: "qemu-system-arm",
}
_TIME_LIMIT_S = 1800
_QUOTED_LINES = 6


class BuildError(InputError):
    """The sources do not compile or link."""


def require_tools() -> None:
    """Refuses, with the command that installs them, unless every program is on the path."""
    missing = [program for program in _DEBIAN_PACKAGES if shutil.which(program) is None]
    if missing:
        raise _needs(", ".join(missing), " ".join(dict.fromkeys(_DEBIAN_PACKAGES[program] for program in missing)))
    # Debian's compiler comes without its C and C++ libraries. It echoes the bare name of a file that it cannot find.
    for library in ("libc.a", "libstdc++.a"):
        if run_tool(CXX_COMPILER, *CPU_FLAGS, f"-print-file-name={library}").strip() == library:
            raise _needs(f"the cross compiler's {library}", _COMPILER_PACKAGES)


def _needs(what: str, packages: str) -> InputError:
    return InputError(f"Booting needs {what}. On Debian or Ubuntu, run: sudo apt-get install {packages}")


def run_tool(*command: str | Path, folder: Path | None = None) -> str:
    """What the command prints. If it fails, raises `BuildError` with the lines that say why."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIME_LIMIT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"{command[0]} did not run to its end: {error}") from error
    if done.returncode < 0 or "Killed signal" in done.stderr or "No space left" in done.stderr:
        raise ToolError(f"{command[0]} was stopped, or ran out of memory or disk. {done.stderr[-300:]}")
    if done.returncode:
        lines = [line.strip()[:300] for line in done.stderr.splitlines() if line.strip()]
        causes = [line for line in lines if "error:" in line or "undefined reference" in line or "overflowed" in line]
        raise BuildError("\n".join((causes or lines)[:_QUOTED_LINES]))
    return done.stdout
