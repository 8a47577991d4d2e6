import re
import shutil
import subprocess

import numpy as np
import pytest

from npu_core.graph import Operator, Tensor, read_model
from npu_core.simulate import Simulator
from npu_gate.firmware import bundle_files
from npu_gate.firmware.c_source import c_bytes
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model, require
from tests.support.models import classifier, with_cpu_operator
from tests.support.reports import AWKWARD, judged, renamed

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wdouble-promotion", "-O2"]


def arrays_in(source):
    found = re.findall(r"(\w+)\[\w*\] = \{(.*?)\};", source, re.DOTALL)
    return {name: bytes.fromhex(re.sub(r"0x|,", "", body)) for name, body in found}


def macros_in(folder):
    return dict(re.findall(r"#define MODEL_(\w+) (.+)", (folder / "firmware/model_data.h").read_text()))


def two_sided():
    """Two inputs, and an integer and a float output."""
    builder = GraphBuilder()
    x = builder.binary("ADD", builder.conv(builder.input((1, 6, 6, 3)), 5), builder.input((1, 6, 6, 5)))
    real = Tensor("real", x.shape, np.dtype(np.float32))
    builder.graph.operators.append(Operator("DEQUANTIZE", [x], [real]))
    return renamed(builder.build(builder.conv(x, 3), real))


@pytest.mark.parametrize("size", [1, 15, 16, 17, 4096])
def test_an_array_holds_its_bytes(size):
    data = np.random.default_rng(size).bytes(size)
    assert arrays_in(f"const uint8_t a[] = {{{c_bytes(data)}}};") == {"a": data}


def test_the_bundle_belongs_to_the_verdict_and_agrees_with_it(tmp_path):
    report = judged(classifier(), tmp_path, target="ethos-u65-256", alignment=64)
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.glob("firmware/**/*.*")} < report.artifacts.keys()
    macros, edge = macros_in(tmp_path), report.inputs[0]
    assert (int(macros["ARENA_SIZE"]), int(macros["CACHE_SIZE"])) == (
        report.memory.arena_bytes,
        report.memory.cache_bytes,
    )
    assert [macros[key] for key in ("NPU_FAMILY", "NPU_MACS", "ARENA_ALIGNMENT")] == ["65", "256", "64"]
    assert (macros["INPUT_0_SHAPE"], macros["INPUT_0_TYPE"]) == ("{1, 16, 16, 3}", "int8_t")
    assert np.float32(macros["INPUT_0_SCALE"][:-1]) == edge.scale
    assert int(macros["INPUT_0_ZERO_POINT"].strip("()")) == edge.zero_point
    model = arrays_in((tmp_path / "firmware/model_data.c").read_text())["model_data"]
    assert model == (tmp_path / "model_vela.tflite").read_bytes()


def test_a_prefix_names_every_file_and_symbol(tmp_path):
    judged(classifier(), tmp_path, symbol_prefix="wake")
    for path in (tmp_path / "firmware").rglob("*.*"):
        assert path.name.startswith("wake_") or path.name in ("CMakeLists.txt", "bundle.json", "module.yml")
        assert not re.search(r"\bmodel_(?!vela)", path.read_text(), re.IGNORECASE)


def test_the_resolver_has_exactly_the_operators_left(tmp_path):
    judged(with_cpu_operator(), tmp_path)
    resolver = (tmp_path / "firmware/model_resolver.h").read_text()
    assert re.findall(r"resolver\.Add(\w+)", resolver) == ["EthosU", "Dequantize", "Floor", "Quantize"]
    assert "MicroMutableOpResolver<4>" in resolver


@pytest.mark.parametrize("with_source", [True, False])
def test_the_golden_output_is_what_the_compiled_model_gives(with_source, tmp_path):
    report = judged(classifier(), tmp_path)
    compiled = (tmp_path / "model_vela.tflite").read_bytes()
    files = bundle_files(compiled, report, classifier() if with_source else None, "kws")
    golden = arrays_in(files["firmware/kws_golden.c"].decode())
    (output,) = Simulator(compiled).run([np.frombuffer(golden["input_0"], np.int8).reshape(1, 1, 16, 16, 3)])
    assert golden["output_0"] == output.tobytes() and len(set(golden["output_0"])) > 3


def test_shared_memory_is_noted_only_where_it_is_shared(tmp_path):
    for model, shared in ((convolutions(2), True), (convolutions(1), False)):
        report = judged(model, tmp_path)
        (given,), (result,) = report.inputs, report.outputs
        spans = [range(e.arena_offset, e.arena_offset + int(np.prod(e.shape))) for e in (given, result)]
        assert bool(set(spans[0]) & set(spans[1])) == shared
        assert (macros_in(tmp_path)["IO_SHARES_MEMORY"] == "1") == any("shares" in n for n in report.notes) == shared


def convolutions(count):
    builder = GraphBuilder()
    x = builder.input((1, 32, 32, 16))
    for _ in range(count):
        x = builder.conv(x, 16)
    return builder.build(x)


def test_a_streaming_model_states_its_resource_variables(tmp_path):
    model = corpus_model("mww_okay_nabu_streaming")
    judged(model, tmp_path)
    handles = sum(operator.kind == "VAR_HANDLE" for operator in read_model(model).graph.operators)
    assert int(macros_in(tmp_path)["RESOURCE_VARIABLES"]) == handles > 1


HARNESS = """
#include <stdio.h>
#include "model_data.h"
#include "model_golden.h"

static MODEL_INPUT_0_TYPE a[MODEL_INPUT_0_ELEMENTS];
static MODEL_INPUT_1_TYPE b[MODEL_INPUT_1_ELEMENTS];
static MODEL_OUTPUT_0_TYPE c[MODEL_OUTPUT_0_ELEMENTS];
static MODEL_OUTPUT_1_TYPE d[MODEL_OUTPUT_1_ELEMENTS];

/* Writes the golden inputs, reads outputs, and exits with the number of mismatches. */
int main(int count, char **words)
{
    void *inputs[] = {a, b};
    const void *outputs[] = {c, d};
    (void)words;
    model_golden_load(inputs);
    fwrite(a, sizeof a, 1, stdout);
    fwrite(b, sizeof b, 1, stdout);
    fputs(MODEL_INPUT_0_NAME, stderr);
    if ((uintptr_t)model_data % 16 || !fread(c, sizeof c, 1, stdin) || !fread(d, sizeof d, 1, stdin)) return 255;
    return (int)model_golden_mismatches(outputs, (unsigned)count - 1);
}
"""


@pytest.mark.integration
def test_the_self_test_passes_on_the_simulators_outputs_and_on_no_others(tmp_path):
    report, folder = judged(two_sided(), tmp_path), tmp_path / "firmware"
    (folder / "main.c").write_text(HARNESS)
    compiler = require(shutil.which("gcc"), "gcc")
    subprocess.run([compiler, "-std=c99", *STRICT, "-fsanitize=undefined", *folder.glob("*.c")], cwd=folder, check=True)

    def board(outputs, steps=0):
        sent = b"".join(output.tobytes() for output in outputs)
        return subprocess.run([folder / "a.out", *"x" * steps], input=sent, capture_output=True)

    loaded = board([])
    assert loaded.stderr.decode() == report.inputs[0].name and AWKWARD in report.inputs[0].name
    first, second = np.split(np.frombuffer(loaded.stdout, np.int8), [6 * 6 * 3])
    integers, reals = Simulator((tmp_path / "model_vela.tflite").read_bytes()).run(
        [first.reshape(1, 1, 6, 6, 3), second.reshape(1, 1, 6, 6, 5)]
    )
    assert board([integers, reals]).returncode == 0
    integers.flat[-1] ^= 1
    assert [board([integers, reals], steps).returncode for steps in (0, 1)] == [1, 0]
    reals.flat[:2] = np.nan, reals.flat[1] + 0.5
    assert board([integers, reals], steps=1).returncode == 2


# TFLM's headers are in no package, so this stands in for the class. test_operators.py checks the kernels themselves.
RESOLVER = """
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
namespace tflite {
template <unsigned Count> struct MicroMutableOpResolver { TfLiteStatus AddEthosU(), AddDequantize(); };
}
"""


@pytest.mark.integration
def test_two_bundles_compile_for_cortex_m55_into_one_firmware(tmp_path):
    gcc = require(shutil.which("arm-none-eabi-gcc"), "arm-none-eabi-gcc")
    report, folder = judged(two_sided(), tmp_path), tmp_path / "firmware"
    compiled = (tmp_path / "model_vela.tflite").read_bytes()
    for name, text in bundle_files(compiled, report, None, "other").items():
        (tmp_path / name).write_bytes(text)
    (folder / "tensorflow/lite/micro").mkdir(parents=True)
    (folder / "tensorflow/lite/micro/micro_mutable_op_resolver.h").write_text(f"#pragma once{RESOLVER}")
    includes = "".join(f'#include "{path.name}"\n' for path in folder.glob("*.h"))
    (folder / "use.cc").write_text(f"{includes}const uint8_t *models[] = {{model_data, other_data}};\n")

    def run(*words):
        subprocess.run([gcc, "-mcpu=cortex-m55", "-mfloat-abi=hard", *STRICT, *words], cwd=folder, check=True)

    run("-std=c99", "-c", '-DMODEL_SECTION=".nn_model"', *folder.glob("*.c"))
    run("-std=c++17", "-c", "use.cc")
    run("-r", "-nostdlib", "-o", "all.elf", *folder.glob("*.o"))
    sections = subprocess.check_output([gcc.replace("gcc", "objdump"), "-h", folder / "all.elf"], text=True)
    assert re.search(rf"\.nn_model +0*{len(compiled):x} .* 2\*\*4", sections)
