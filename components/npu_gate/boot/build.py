"""Links a bundle, the runtime and the board's program, with the bundle's own CMake target and linker fragment."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from npu_core.support.errors import InputError
from npu_core.support.limits import jobs
from npu_core.target.npu import Npu
from npu_gate.boot.emulator import FLASH, REGISTERS, SRAM, WORK
from npu_gate.boot.library import COMMON_FLAGS, CXX_FLAGS, DRIVER, INCLUDES, RuntimeSource
from npu_gate.boot.tools import C_COMPILER, CXX_COMPILER, run_tool
from npu_gate.firmware.manifest import FOLDER, Manifest
from npu_gate.firmware.template import render

_BOARD = Path(__file__).with_name("board")


def build_firmware(
    folder: Path,
    files: Mapping[str, bytes],
    manifest: Manifest,
    npu: Npu,
    source: RuntimeSource,
    library: bytes,
    flashed: Mapping[str, int],
) -> Path:
    """Builds an ELF file in the empty `folder`. `flashed` has the addresses of the models that are not linked."""
    device = f"{DRIVER}/src/ethosu_device_{'u85' if npu.family == 'u85' else 'u55_u65'}.c"
    if not (source.root / device).is_file():
        raise InputError(f"--runtime-source: {source.root} lacks {device}, the driver's part for {npu.name}.")
    values = {
        "prefix": manifest.prefix,
        "PREFIX": manifest.prefix.upper(),
        "models": [{"name": model.name} for model in manifest.models],
        "flashed": [{"NAME": name.upper(), "address": hex(address)} for name, address in flashed.items()],
        "c_compiler": C_COMPILER,
        "cxx_compiler": CXX_COMPILER,
        "flags": " ".join(COMMON_FLAGS),
        "cxx_flags": " ".join(CXX_FLAGS),
        "includes": [{"folder": name} for name in INCLUDES if (source.root / name).is_dir()],
        "driver": DRIVER,
        "device": device,
        "family": npu.family,
        "FAMILY": npu.family.upper(),
        "macs": npu.macs,
        **{name: hex(at) for name, at in (("flash", FLASH), ("sram", SRAM), ("work", WORK), ("registers", REGISTERS))},
    }
    for path in (path for path in files if path.startswith(f"{FOLDER}/")):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(files[path])
    for name in ("CMakeLists.txt", "board.ld", "main.cc"):
        (folder / name).write_text(render(name, values, _BOARD), encoding="utf-8")
    for name in ("board.c", "board.h"):
        shutil.copyfile(_BOARD / name, folder / name)
    (folder / "libruntime.a").write_bytes(library)
    (folder / "runtime").symlink_to(source.root)  # so that the user's path is in no makefile
    run_tool("cmake", "-S", folder, "-B", folder / "build", "-G", "Unix Makefiles")
    run_tool("cmake", "--build", folder / "build", "--parallel", str(jobs()))
    return folder / "build/firmware.elf"
