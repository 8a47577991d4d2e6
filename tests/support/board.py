"""The emulated board, for tests and benchmarks."""

import fcntl
import re
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

from npu_core.support.cache import Cache
from npu_core.vela.compiled import read_compiled
from npu_gate.boot.build import build_firmware
from npu_gate.boot.device import Device
from npu_gate.boot.emulator import FLASHED_FILES, Ddr
from npu_gate.boot.library import RuntimeSource, runtime_library
from npu_gate.boot.session import boot_files, read_manifest
from npu_gate.boot.transcript import run_firmware
from npu_gate.firmware import bundle_files
from npu_gate.firmware.kernels import RESOLVER_METHODS
from npu_gate.firmware.template import render
from tests.support.corpus import corpus_file, require
from tests.support.models import classifier
from tests.support.reports import judged

TOOLS = Path(__file__).parents[2] / ".tools"
LIBRARY_CACHE = Cache(TOOLS.resolve() / "boot-cache")
"""The library takes minutes to build, so it outlasts a run of the tests."""

_INVOKE_ONCE = """
#include "model_runner.h"
#include "model_self_test.h"
int model_self_test(void) { return 0; }
int model_print_timings(const char *f, unsigned n, uint32_t (*now)(void), uint32_t hz) { return model_invoke(); }
"""


@cache
def runtime_source():
    for program in ("qemu-system-arm", "arm-none-eabi-gcc", "cmake"):
        require(shutil.which(program), program)
    archive, folder = corpus_file("runtime-src.tar.xz"), TOOLS.resolve() / "runtime-source"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        unpacked = Path(tempfile.mkdtemp(dir=folder.parent))
        with tarfile.open(archive) as files:
            files.extractall(unpacked, filter="data")
        unpacked.chmod(0o755)
        try:
            unpacked.rename(folder)
        except OSError:  # another process was quicker
            shutil.rmtree(unpacked)
    source = RuntimeSource.at(folder)
    with (folder.parent / "boot.lock").open("a") as lock:  # so that only one of several workers builds the library
        fcntl.flock(lock, fcntl.LOCK_EX)
        runtime_library(source, LIBRARY_CACHE)
    return source


def boot(files, time_limit_s=300):
    return boot_files(files, runtime_source(), LIBRARY_CACHE, time_limit_s)


class Bench:
    """Firmware with all of TFLM's kernels, which runs any file that has no NPU operator without being built again."""

    def __init__(self, folder):
        source = runtime_source()
        report = judged(classifier(), folder / "out")
        data = (folder / "out/model_vela.tflite").read_bytes()
        report = report.model_copy(update={"memory": report.memory.model_copy(update={"arena_bytes": 2**22})})
        files = bundle_files(data, report, None, flashes_raw_model=True)
        header = (source.root / "tflite-micro/tensorflow/lite/micro/micro_mutable_op_resolver.h").read_text()
        kernels = [{"method": name} for name in RESOLVER_METHODS.values() if re.search(rf"\b{name}\(", header)]
        values = {"prefix": "model", "PREFIX": "MODEL", "own_kernels": [], "has_own_kernels": False}
        resolver = render("resolver.h", values | {"kernels": kernels, "operator_count": len(kernels)})
        files |= {"firmware/model_resolver.h": resolver.encode(), "firmware/model_self_test.c": _INVOKE_ONCE.encode()}
        self._folder, self._manifest, self._npu_model = folder, read_manifest(files), read_compiled(data)
        library = runtime_library(source, LIBRARY_CACHE)
        self._elf = build_firmware(
            folder, files, self._manifest, self._npu_model.npu, source, library, {"model": FLASHED_FILES}
        )

    def run(self, model):
        """The transcript, with the least arena and each operator's instructions."""
        ddr = Ddr(self._folder / "ddr")
        ddr.at(FLASHED_FILES, len(model)).data[:] = model
        return run_firmware(self._elf, ddr, Device(ddr, self._manifest, {"model": (model, self._npu_model)}), 300)
