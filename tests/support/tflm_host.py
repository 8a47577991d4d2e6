"""Runs one model on a real runtime in a child process, since TFLM aborts on some that it cannot run.

The runtimes are LiteRT's reference kernels, the `tflite_micro` wheel, and the corpus's TFLM of December 2024 with
CMSIS-NN, which is compiled for this machine once and kept in .tools.
"""

import ctypes
import os
import pickle
import signal
import subprocess
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npu_core.graph import Graph, Model, write_model
from npu_core.support.cache import content_key
from tests.support.corpus import corpus_file
from tests.support.kernel_examples import inputs_for

_TOOLS = Path(__file__).parents[2] / ".tools"
_ENTRY = """
#include <cstring>
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/micro/micro_resource_variable.h"

extern "C" int run(const void *model, uint8_t *arena, size_t arena_bytes, void **inputs, void **outputs, size_t *sizes)
{
    tflite::MicroMutableOpResolver<200> resolver;
    REGISTER
    auto *allocator = tflite::MicroAllocator::Create(arena, arena_bytes);
    auto *variables = tflite::MicroResourceVariables::Create(allocator, 8);
    tflite::MicroInterpreter interpreter(tflite::GetModel(model), resolver, allocator, variables);
    if (interpreter.AllocateTensors() != kTfLiteOk) return 1;
    for (size_t i = 0; i != interpreter.inputs_size(); ++i)
        memcpy(interpreter.input(i)->data.data, inputs[i], interpreter.input(i)->bytes);
    if (interpreter.Invoke() != kTfLiteOk) return 2;
    for (size_t i = 0; i != interpreter.outputs_size(); ++i)
        memcpy(outputs[i], interpreter.output(i)->data.data, sizes[i]);
    return 0;
}

namespace tflite {
TFLMRegistration *Register_ETHOSU() { return nullptr; }
const char *GetString_ETHOSU() { return ""; }
}
"""


def in_child(function, *arguments):
    """What `function` returns, or None if it raises, crashes or hangs."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for number in (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGILL):
                signal.signal(number, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_VIRTUAL, 2)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(function(*arguments), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def _arena_bytes(outputs):
    return 2**16 + 16 * sum(tensor.nbytes for tensor in outputs)


def on_litert(model, inputs, like):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def on_wheel(model, inputs, like):
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=_arena_bytes(like))
    for index, values in enumerate(inputs):
        interpreter.set_input(values, index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(len(like))]


def on_cmsis_nn(model, inputs, like):
    def pointers(arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in like]
    sizes = (ctypes.c_size_t * len(like))(*(tensor.nbytes for tensor in like))
    arena_bytes = _arena_bytes(like)
    stored, arena = np.frombuffer(model, np.uint8).copy(), np.full(arena_bytes, 0x5A, np.uint8)
    status = cmsis_nn_library().run(
        stored.ctypes, arena.ctypes, ctypes.c_size_t(arena_bytes), pointers(inputs), pointers(outputs), sizes
    )
    return None if status else outputs


@cache
def cmsis_nn_library():
    archive = corpus_file("runtime-src.tar.xz")
    library = _TOOLS / f"tflm-host-{content_key(archive.read_bytes(), _ENTRY)[:12]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as sources:
            sources.extractall(folder, filter="data")
            _TOOLS.mkdir(exist_ok=True)
            partial = library.with_suffix(f".{os.getpid()}")
            _compile(Path(folder, "runtime-src"), partial)
            partial.replace(library)
    return ctypes.CDLL(str(library))


def _compile(root, library):
    tflm = root / "tflite-micro"
    kernels = tflm / "tensorflow/lite/micro/kernels"
    replaced = {kernels / path.name for path in kernels.glob("cmsis_nn/*.cc")} | {kernels / "ethos_u/ethosu.cc"}
    resolver = (tflm / "tensorflow/lite/micro/micro_mutable_op_resolver.h").read_text()
    methods = {line.split()[1].partition("(")[0] for line in resolver.splitlines() if "TfLiteStatus Add" in line}
    calls = "".join(f"resolver.{method}();" for method in sorted(methods - {"AddCustom", "AddBuiltin"}))
    (tflm / "entry.cc").write_text(_ENTRY.replace("REGISTER", calls))
    sources = [path for path in tflm.rglob("*.cc") if path not in replaced and "decompress" not in path.name]
    sources += (root / "cmsis-nn/Source").rglob("*.c")
    folders = [tflm, root / "cmsis-nn", root / "cmsis-nn/Include", *(tflm / "third_party").iterdir()]
    folders.append(tflm / "third_party/flatbuffers/include")
    flags = ["-c", "-w", "-fPIC", "-DTF_LITE_STATIC_MEMORY", "-DCMSIS_NN", *(f"-I{folder}" for folder in folders)]

    def compiled(source):
        compiler = ["gcc"] if source.suffix == ".c" else ["g++", "-std=c++17", "-fno-rtti", "-fno-exceptions"]
        subprocess.run([*compiler, *flags, source, "-o", f"{source}.o"], check=True)
        return f"{source}.o"

    with ThreadPoolExecutor(2) as pool:
        subprocess.run(["g++", "-shared", "-Wl,-z,defs", *pool.map(compiled, sources), "-o", library], check=True)


def try_operator(operator, runtimes):
    """For each runtime: True if it gives LiteRT's outputs, None if it runs but LiteRT does not, and otherwise False."""
    if not runtimes:
        return []
    computed, inputs = inputs_for(operator)
    model = write_model(Model([Graph(computed, operator.outputs, [operator])]))
    results = [in_child(runtime, model, inputs, operator.outputs) for runtime in runtimes]
    wanted = in_child(on_litert, model, inputs, operator.outputs) if any(results) else None
    return [got is not None and wanted and all(map(_is_close, got, wanted, operator.outputs)) for got in results]


def _is_close(got, wanted, tensor):
    """The kernels of the two runtimes may round differently."""
    steps = 0 if tensor.quantisation is None else 2 if tensor.dtype.itemsize == 1 else 80
    got, wanted = np.ravel(got).astype(float), np.ravel(wanted).astype(float)
    return got.size == wanted.size and np.allclose(got, wanted, rtol=1e-4, atol=steps + 1e-4, equal_nan=True)
