"""The user's runtime sources, and the library of TFLM and CMSIS-NN that is built from them."""

import logging
import os
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from npu_core.support.cache import Cache, content_key
from npu_core.support.errors import InputError
from npu_core.support.threads import parallel_map
from npu_gate.boot.tools import ARCHIVER, C_COMPILER, CPU_FLAGS, CXX_COMPILER, BuildError, run_tool

log = logging.getLogger(__name__)

COMMON_FLAGS = (
    *CPU_FLAGS,
    *("-O2", "-ffunction-sections", "-fdata-sections"),
    *("-DTF_LITE_STATIC_MEMORY", "-DCMSIS_NN", "-DETHOS_U", "-DKERNELS_OPTIMIZED_FOR_SPEED"),
)
CXX_FLAGS = ("-std=c++17", "-fno-rtti", "-fno-exceptions", "-fno-threadsafe-statics")

DRIVER = "ethos-u-core-driver"
_MICRO = "tflite-micro/tensorflow/lite/micro"
_LANDMARKS = (
    f"{_MICRO}/micro_interpreter.cc",
    f"{_MICRO}/kernels/ethos_u/ethosu.cc",
    "tflite-micro/third_party/flatbuffers/include/flatbuffers/flatbuffers.h",
    "cmsis-nn/Include/arm_nnfunctions.h",
    "cmsis-core/cmsis_compiler.h",
    f"{DRIVER}/src/ethosu_driver.c",
)
INCLUDES = (
    "tflite-micro",
    *(f"tflite-micro/third_party/{name}" for name in ("flatbuffers/include", "gemmlowp", "kissfft", "ruy")),
    *("cmsis-nn", "cmsis-nn/Include", "cmsis-core", f"{DRIVER}/include"),
)
_SOURCES = (
    *(f"{_MICRO}/{folder}*.cc" for folder in ("", "arena_allocator/", "memory_planner/", "tflite_bridge/")),
    *(f"tflite-micro/tensorflow/{folder}/**/*.cc" for folder in ("compiler", "lite/core", "lite/kernels")),
    "tflite-micro/tensorflow/lite/schema/*.cc",
    "tflite-micro/signal/micro/kernels/*.cc",
    "tflite-micro/signal/src/*.cc",
    "tflite-micro/signal/src/kiss_fft_wrappers/*.cc",
    "cmsis-nn/Source/**/*.c",
)
_KERNEL_FOLDERS = ("", "cmsis_nn/", "ethos_u/")  # a later folder's kernel replaces an earlier one's of the same name
_TEST_FILES = ("*_test.cc", "*_test_*.cc", "test_*.cc", "*_testdata.cc", "mock_*.cc", "fake_*.cc", "kernel_runner.cc")
_CODE_SUFFIXES = frozenset({".c", ".cc", ".cpp", ".h", ".hpp", ".inc"})


@dataclass(frozen=True)
class RuntimeSource:
    """A folder that holds tflite-micro, cmsis-nn, cmsis-core and ethos-u-core-driver."""

    root: Path

    @classmethod
    def at(cls, folder: Path) -> "RuntimeSource":
        """Refuses a folder that lacks a part. It may be the one that an archive of the sources was unpacked into."""
        if not folder.is_dir():
            hint = " Unpack it first." if folder.is_file() else ""
            raise InputError(f"--runtime-source: {folder} is not a folder.{hint}")
        inner = [path.parent for path in folder.glob("*/tflite-micro")]
        root = inner[0] if len(inner) == 1 and not (folder / "tflite-micro").is_dir() else folder
        if missing := [name for name in _LANDMARKS if not (root / name).is_file()]:
            raise InputError(f"--runtime-source: {root} lacks {', '.join(missing)}. docs/firmware.md gives the layout.")
        return cls(root.resolve())

    @cached_property
    def sha256(self) -> str:
        """Of every source file's name and content, wherever the folder is."""
        parts = dict.fromkeys(name.partition("/")[0] for name in _LANDMARKS)
        walked = (entry for part in parts for entry in os.walk(self.root / part, followlinks=True))
        found = (Path(folder, name) for folder, _, names in walked for name in names)
        files = sorted(path for path in found if path.suffix in _CODE_SUFFIXES)
        named = ((str(path.relative_to(self.root)), path.read_bytes()) for path in files if path.is_file())
        return content_key(*(part for pair in named for part in pair))

    def library_files(self) -> list[Path]:
        """What the library is compiled from. The driver is not among them, since it depends on the NPU."""
        kernels = {p.name: p for name in _KERNEL_FOLDERS for p in self.root.glob(f"{_MICRO}/kernels/{name}*.cc")}
        found = {*kernels.values(), *(path for pattern in _SOURCES for path in self.root.glob(pattern))}
        return sorted(path for path in found if not any(fnmatch(path.name, pattern) for pattern in _TEST_FILES))


def runtime_library(source: RuntimeSource, cache: Cache) -> bytes:
    """The static library. It is cached by the sources, the compiler and the flags, and serves every NPU."""
    files = [str(path.relative_to(source.root)) for path in source.library_files()]
    key = content_key(source.sha256, run_tool(C_COMPILER, "--version"), *COMMON_FLAGS, *CXX_FLAGS, *INCLUDES, *files)
    library = cache.get(key)
    if library is None:
        log.info("Building the runtime from %d files. This takes a few minutes, and is cached", len(files))
        library = _build(source.root, files)
        cache.put(key, library)
    return library


def _build(root: Path, files: list[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="npu-gate-runtime-") as folder:
        # Every kernel parses the model's schema, which takes longer than the kernel itself.
        header = Path(folder, "kernels.h")
        header.write_text('#include "tensorflow/lite/micro/kernels/kernel_util.h"\n')
        _compile(root, str(header), header.with_suffix(".h.gch"))

        def compile_file(index: int, name: str) -> Path:
            precompiled = ("-include", str(header)) if "/micro/kernels/" in name else ()
            return _compile(root, name, Path(folder, f"{index}_{Path(name).stem}.o"), *precompiled)

        objects = parallel_map(lambda entry: compile_file(*entry), enumerate(files))
        archive = Path(folder, "libruntime.a")
        run_tool(ARCHIVER, "rcsD", archive, *objects)
        return archive.read_bytes()


def _compile(root: Path, name: str, result: Path, *flags: str) -> Path:
    compiler = (C_COMPILER,) if name.endswith(".c") else (CXX_COMPILER, *CXX_FLAGS)
    includes = (f"-I{path}" for path in INCLUDES)
    try:
        run_tool(*compiler, *COMMON_FLAGS, *includes, *flags, "-w", "-c", name, "-o", result, folder=root)
    except BuildError as error:
        raise InputError(f"--runtime-source: {name} does not compile.\n{error}") from error
    return result
