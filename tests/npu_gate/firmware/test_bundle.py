import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from npu_core.estimate.timing_correction import read_timings
from npu_core.graph import Operator, Tensor, read_model
from npu_core.simulate import Simulator
from npu_core.support.errors import InputError
from npu_gate.boot.library import COMMON_FLAGS, CXX_FLAGS, INCLUDES
from npu_gate.firmware import BundledModel, bundle_files, joint_bundle_files
from npu_gate.firmware.c_source import c_bytes
from npu_gate.report.model.accuracy import Preprocessing
from tests.support.board import runtime_source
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


def test_the_header_gives_the_preprocessing(tmp_path):
    preprocessing = Preprocessing(resize="letterbox", scale=1 / 255, mean=(0.5, 0.25, 0.125), std=(2.0,))
    report = judged(classifier(), tmp_path).model_copy(update={"preprocessing": preprocessing})
    for name, text in bundle_files((tmp_path / "model_vela.tflite").read_bytes(), report, None).items():
        (tmp_path / name).write_bytes(text)
    macros = macros_in(tmp_path)
    numbers = {key: [float(n) for n in re.findall(r"[\d.e+-]+", macros[f"INPUT_{key}"])] for key in ("MEAN", "STD")}
    assert numbers == {"MEAN": [0.5, 0.25, 0.125], "STD": [2, 2, 2]}
    assert [macros[f"INPUT_{key}"] for key in ("RESIZE_LETTERBOX", "RESIZE_CROP", "PAD_VALUE")] == ["1", "0", "114"]


def test_the_zephyr_module_names_only_files_and_options_that_exist(tmp_path):
    judged(classifier(), tmp_path)
    folder = tmp_path / "firmware"
    build = yaml.safe_load((folder / "zephyr/module.yml").read_text())["build"]
    script, options = (folder / build["cmake"] / "CMakeLists.txt").read_text(), (folder / build["kconfig"]).read_text()
    assert set(re.findall(r"CONFIG_(\w+)", script)) == set(re.findall(r"^config (\w+)", options, re.MULTILINE))
    named = set(re.findall(r"model_\w+\.\w+", script))
    assert {path.name for path in folder.glob("*.c*")} < named <= {path.name for path in folder.iterdir()}


def test_a_joint_bundle_refuses_a_repeated_name_and_another_npu(tmp_path):
    def member(name, **settings):
        report = judged(classifier(), tmp_path, **settings)
        return BundledModel(name, (tmp_path / "model_vela.tflite").read_bytes(), report, None)

    with pytest.raises(InputError, match="their own prefix"):
        joint_bundle_files([member("a"), member("a")], "all")
    with pytest.raises(InputError, match="same NPU"):
        joint_bundle_files([member("a"), member("b", target="ethos-u55-256")], "all")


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
    compiler, sources = require(shutil.which("gcc"), "gcc"), ("main.c", "model_data.c", "model_golden.c")
    subprocess.run([compiler, "-std=c99", *STRICT, "-fsanitize=undefined", *sources], cwd=folder, check=True)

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


@pytest.mark.integration
def test_two_bundles_compile_without_a_warning_into_one_firmware(tmp_path):
    gcc, source = require(shutil.which("arm-none-eabi-gcc"), "arm-none-eabi-gcc"), runtime_source()
    report, folder = judged(two_sided(), tmp_path, memory_mode="Sram_Only"), tmp_path / "firmware"
    compiled = (tmp_path / "model_vela.tflite").read_bytes()
    for name, text in bundle_files(compiled, report, None, "other").items():
        (tmp_path / name).write_bytes(text)
    includes = "".join(f'#include "{path.name}"\n' for path in folder.glob("*.h"))
    (folder / "use.cc").write_text(f'{includes}#include "other_runner.cc"\n')

    def run(*words):
        subprocess.run([gcc, *COMMON_FLAGS, *STRICT, *words], cwd=folder, check=True)

    run("-std=c99", "-c", '-DMODEL_SECTION=".nn_model"', *folder.glob("*.c"))
    run(*CXX_FLAGS, *(f"-isystem{source.root / name}" for name in INCLUDES), "-c", "use.cc")
    run("-r", "-nostdlib", "-o", "all.elf", *folder.glob("*.o"))
    sections = subprocess.check_output([gcc.replace("gcc", "objdump"), "-h", folder / "all.elf"], text=True)
    assert re.search(rf"\.nn_model +0*{len(compiled):x} .* 2\*\*5", sections)


@pytest.mark.integration
def test_the_cmake_target_leaves_out_the_golden_data_and_a_flashed_array(tmp_path):
    cmake = require(shutil.which("cmake"), "cmake")
    judged(classifier(), tmp_path, target="himax-we2")
    project = "cmake_minimum_required(VERSION 3.15)\nproject(app C CXX)\nadd_subdirectory(firmware)\n"
    (tmp_path / "CMakeLists.txt").write_text(project)

    def sources(*options):
        command = [cmake, "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        return {
            Path(entry["file"]).name for entry in json.loads((tmp_path / "build/compile_commands.json").read_text())
        }

    assert "MODEL_ADDRESS" in sources()
    assert sources("-DMODEL_ADDRESS=0x3A400000", "-DMODEL_SELF_TEST=OFF") == {"model_runner.cc"}
    assert sources("-DMODEL_ADDRESS=", "-DMODEL_LINK_ARRAYS=ON") == {"model_runner.cc", "model_data.c"}


TIMED = """
#include "model_runner.h"
#include "model_self_test.h"

static uint32_t ticks = 4294967000u;
static uint8_t input[MODEL_INPUT_0_BYTES];
static uint32_t now(void) { return ticks; }
void *model_input(size_t index) { return input + index; }
const void *model_output(size_t index) { return input + index; }
int model_invoke(void) { static uint32_t run; ticks += ++run == 2 ? 788049 : 400000; return 0; }
int main(void) { return !model_self_test() || model_print_timings("runs/a, b", 3, now, 400000000); }
"""


@pytest.mark.integration
def test_the_timing_run_prints_a_table_of_measurements(tmp_path):
    """A stand-in takes 1.97 ms at its slowest, on a counter that wraps meanwhile."""
    judged(classifier(), tmp_path)
    folder = tmp_path / "firmware"
    (folder / "main.c").write_text(TIMED)
    subprocess.run([require(shutil.which("gcc"), "gcc"), *folder.glob("*.c")], cwd=folder, check=True)
    log = subprocess.check_output([folder / "a.out"], text=True)
    timing, again = read_timings(log + log, tmp_path / "board.csv", 1e9, lambda model: 1)
    assert timing == again and timing.model == str(tmp_path / "runs/a, b/model_vela.tflite")
    assert timing.measured_cycles == pytest.approx(1_970_122)
