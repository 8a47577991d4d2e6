"""ExecuTorch's own runtime, with our simulator in place of the Ethos-U driver."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from npu_core.executorch.memory import memory_of
from npu_core.executorch.read import read_program
from npu_core.graph import Graph, Model, Operator, Tensor, write_model
from npu_core.graph.schema import OFFLINE_PLAN
from npu_core.simulate import Simulator
from npu_core.support.cache import content_key
from npu_core.support.errors import NpuGateError
from tests.support.corpus import require

ROOT = Path(__file__).parents[2] / ".tools/executorch-1.6.0"
INCLUDES = [ROOT / "include", ROOT / "include/executorch/runtime/core/portable_type/c10"]
FLAGS = ["-fPIC", "-DC10_USING_CUSTOM_GENERATED_MACROS", *(f"-isystem{folder}" for folder in INCLUDES)]
_LIBRARIES = ["executorch", "executorch_kernels_optimized", "executorch_kernels_quantized"]
_BYTES = np.dtype(np.uint8)


@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p, ctypes.c_size_t] * 3, ctypes.c_size_t)
def _driver(stream, stream_bytes, weights, weight_bytes, scratch, scratch_bytes, fast_bytes):
    """Runs a command stream on the whole scratch buffer, knowing nothing of its tensors."""

    def memory(address, size):
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    constants = [
        Tensor.constant("c", memory(*where).copy()) for where in ((stream, stream_bytes), (weights, weight_bytes))
    ]
    arena, before, after = (Tensor(name, (scratch_bytes,), _BYTES) for name in ("arena", "before", "after"))
    regions = [*constants, arena, Tensor("fast", (fast_bytes,), _BYTES), before]
    graph = Graph([before], [after], [Operator("CUSTOM", regions, [after], custom_code="ethos-u")])
    graph.declared = (*regions, after)
    plan = np.array([0, 1, 6, -1, -1, 0, -1, 0, 0], "<i4").tobytes()
    try:
        simulator = Simulator(write_model(Model([graph], metadata={OFFLINE_PLAN: plan})))
        memory(scratch, scratch_bytes)[:] = simulator.run([memory(scratch, scratch_bytes)[None]])[0][0]
    except NpuGateError as error:
        print(error)
        return 1
    return 0


@cache
def host_library():
    require(ROOT.is_dir(), "ExecuTorch's libraries, which .ci/install-tools installs")
    source = Path(__file__).with_suffix(".cc")
    path = ROOT / f"host-{content_key(source.read_bytes())[:12]}.so"
    if not path.exists():
        links = [
            f"-L{ROOT}/lib",
            f"-Wl,-rpath,{ROOT.resolve()}/lib,--no-as-needed",
            *(f"-l{name}" for name in _LIBRARIES),
        ]
        subprocess.run(["g++", "-std=c++17", "-shared", "-w", *FLAGS, source, *links, "-o", path], check=True)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    ctypes.c_void_p.in_dll(library, "driver").value = ctypes.cast(_driver, ctypes.c_void_p).value
    return library


def run_program(pte, inputs, fast_bytes=0):
    """The outputs for one sample. It also checks our estimate of the method's pool against what was used."""

    def pointers(arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    program, library = read_program(pte), host_library()
    inputs = [np.ascontiguousarray(values) for values in inputs]
    outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in program.outputs]
    stored = np.frombuffer(pte, np.uint8).copy()
    size, fast = ctypes.c_size_t(len(pte)), ctypes.c_size_t(fast_bytes)
    assert library.run(stored.ctypes, size, pointers(inputs), pointers(outputs), fast) == 0
    assert 0 < ctypes.c_size_t.in_dll(library, "method_pool_used").value <= memory_of(program).method_bytes
    return outputs
