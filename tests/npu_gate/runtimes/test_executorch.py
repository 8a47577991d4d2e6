import ctypes
import hashlib
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import npu_gate
from npu_core.executorch.memory import memory_of
from npu_core.executorch.program import KernelCall, Place
from npu_core.executorch.read import read_program
from npu_core.executorch.write import write_program
from npu_core.graph import read_model
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError
from npu_gate import Settings
from npu_gate.cli import main
from npu_gate.pipeline.releases import fetch
from tests.support.executorch_host import FLAGS, host_library
from tests.support.models import classifier, labelled_samples, with_cpu_operator
from tests.support.programs import lowered, two_in_two_out, with_float_edges
from tests.support.reports import judged


def shipped(model, out=None, **settings):
    return judged(model, out, runtime="executorch", verify=True, **settings)


def given(program, out=None, **settings):
    return judged(write_program(program), out, name="given.pte", verify=True, **settings)


def messages(report):
    return " ".join(violation.message for violation in report.violations)


def test_the_verdict_is_on_the_pte_which_is_published_and_fetched(tmp_path):
    report = shipped(with_float_edges(classifier()), tmp_path / "out", publish=str(tmp_path / "registry"))
    pte = (tmp_path / "out/model.pte").read_bytes()
    memory = memory_of(read_program(pte))
    assert (report.passed, report.runtime, report.verification.status) == (True, "executorch", "identical")
    assert (report.sha256, report.figures.flash_bytes) == (hashlib.sha256(pte).hexdigest(), len(pte))
    assert report.figures.sram_bytes == memory.scratch_bytes + memory.planned_bytes + memory.method_bytes
    assert [layer.kind for layer in report.layers if not layer.on_npu] == ["QUANTIZE", "DEQUANTIZE"]
    assert report.inputs[0].name.startswith("real") and report.figures.cpu_operators == 2
    manifest = fetch(tmp_path / "registry", tmp_path / "fetched")
    assert (manifest.file, manifest.version) == ("model.pte", report.sha256)
    assert (tmp_path / "fetched/model.pte").read_bytes() == pte


def test_a_pte_that_was_changed_after_its_verdict_is_not_published(tmp_path):
    shipped(classifier(), tmp_path / "out")
    (tmp_path / "out/model.pte").write_bytes(write_program(lowered(classifier(seed=1))))
    with pytest.raises(InputError, match="not the file that the gate judged"):
        npu_gate.publish(tmp_path / "out", tmp_path / "registry")


def test_the_search_is_held_to_executorchs_memory():
    model = classifier(32, 32)
    loose = shipped(model, search="vela")
    budget = loose.figures.sram_bytes - 1
    tight = shipped(model, search="vela", max_sram=budget)
    assert tight.passed and tight.stages[-1].figures == tight.figures


def test_a_folder_stays_with_executorch_when_it_is_judged_again(tmp_path):
    first = shipped(classifier(), tmp_path / "out")
    assert main(["gate", str(tmp_path / "out"), "--target", "ethos-u55-128"]) == 0
    assert hashlib.sha256((tmp_path / "out/model.pte").read_bytes()).hexdigest() == first.sha256


def test_a_model_that_needs_cpu_operators_is_refused_whatever_is_waived(tmp_path):
    report = shipped(with_cpu_operator(), tmp_path, waive="runtime")
    assert not report.passed and "FLOOR is left on the CPU" in messages(report)
    assert report.violations[0].blame[0].name == "left_in_float" and not (tmp_path / "model.pte").exists()


def test_a_given_pte_is_measured_on_labelled_data_and_kept_byte_for_byte(tmp_path):
    np.savez(tmp_path / "data.npz", **labelled_samples(classifier(), 60))
    report = given(lowered(), tmp_path / "out", evaluation=tmp_path / "data.npz", task="classify", min_accuracy=50)
    assert (report.passed, report.figures.accuracy, report.verification.status) == (True, 100, "checked")
    assert (tmp_path / "out/model.pte").read_bytes() == write_program(lowered())
    assert (
        not list(tmp_path.glob("out/*.tflite"))
        and main(["gate", str(tmp_path / "out"), "--target", "corstone-300"]) == 0
    )


def test_a_pte_is_simulated_from_the_command_line(tmp_path):
    (tmp_path / "a.pte").write_bytes(write_program(lowered()))
    (inputs,) = probes_for(read_model(classifier()).graph, 2)
    np.savez(tmp_path / "in.npz", input_0=inputs)
    assert (
        main(
            [
                "simulate",
                *(
                    f"{flag}{tmp_path / name}"
                    for flag, name in (("", "a.pte"), ("--input=", "in.npz"), ("--output=", "out.npz"))
                ),
            ]
        )
        == 0
    )
    assert np.array_equal(np.load(tmp_path / "out.npz")["output_0"], ReferenceRunner(classifier()).run([inputs])[0])


@pytest.mark.parametrize("settings", [{"runtime": "tflm"}, {"target": "himax-we2"}, {"target": "nxp-imx93"}])
def test_a_pte_does_not_pass_for_firmware_with_another_runtime(settings):
    with pytest.raises(InputError, match="give --runtime executorch"):
        given(lowered(), **settings)


def test_a_pte_for_another_npu_or_memory_mode_fails():
    assert "compiled for ethos-u55-128" in messages(given(lowered(), target="ethos-u55-256"))
    dedicated = lowered(classifier(), "ethos-u85-256")
    assert given(dedicated, target="ethos-u85-256").memory.cache_bytes > 0
    assert "dedicated SRAM" in messages(given(dedicated, target="ethos-u85-256", memory_mode="Shared_Sram"))


def test_a_kernel_must_be_known_or_listed():
    program = lowered(with_float_edges(classifier()))
    assert "not among" in messages(given(program, firmware_operators="quantized_decomposed::quantize_per_tensor.out"))
    (real,) = program.outputs
    result = replace(real, place=Place(1, program.buffer_bytes[0]))
    calls = (*program.instructions, KernelCall("mine::filter.out", (real, result, result)))
    odd = replace(program, outputs=(result,), instructions=calls, buffer_bytes=(program.buffer_bytes[0] + 64,))
    report = given(odd, max_latency="1s")
    assert "calls mine::filter.out" in messages(report) and report.figures.cycles is None
    assert "calls mine" not in messages(given(odd, firmware_operators="stock,mine::filter.out"))


def test_a_damaged_pte_is_refused():
    for damaged in (write_program(lowered())[:900], b"", b"\0" * 64):
        with pytest.raises(InputError, match="damaged"):
            judged(damaged, name="given.pte")


def test_a_runtime_must_suit_the_cpu():
    with pytest.raises(InputError, match="does not suit the cortex-m55"):
        judged(classifier(), runtime="litert")
    assert Settings.of(runtime="ExecuTorch").runtime == "executorch"


def unplanned(program):
    (call,) = program.instructions
    own = {tensor: replace(tensor, place=None) for tensor in call.inputs + call.outputs}
    call = replace(call, inputs=[own[t] for t in call.inputs], outputs=[own[t] for t in call.outputs])
    inputs, outputs = (tuple(own[t] for t in side) for side in (program.inputs, program.outputs))
    return replace(program, inputs=inputs, outputs=outputs, instructions=(call,), buffer_bytes=())


@pytest.mark.integration
@pytest.mark.parametrize("case", ["shared", "dedicated", "unplanned"])
def test_the_bundle_builds_and_passes_its_golden_test_on_executorch(case, tmp_path):
    host_library()
    if case == "unplanned":
        report = given(unplanned(lowered(two_in_two_out())), tmp_path, symbol_prefix=case, memory_mode="Sram_Only")
    else:
        target = "ethos-u55-128" if case == "shared" else "ethos-u85-256"
        report = shipped(with_float_edges(two_in_two_out()), tmp_path, symbol_prefix=case, target=target)
    assert report.passed
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.15)
        project(application C CXX)
        add_compile_options(-Wall -Werror {" ".join(FLAGS)})
        add_subdirectory(firmware)
        add_library(application SHARED application.c)
        target_link_libraries(application PRIVATE {case}_bundle)""")
    (tmp_path / "application.c").write_text(
        """
        #include "X_golden.h"
        #include "X_runner.h"
        int self_test(void) {
            int wrong = X_init();
            for (int run = 0; run != 2 && !wrong; ++run) {
                void *inputs[] = {X_input(0), X_input(1)};
                const void *outputs[] = {X_output(0), X_output(1)};
                X_golden_load(inputs);
                wrong = X_invoke() || X_golden_mismatches(outputs, 0);
            }
            return wrong;
        }""".replace("X", case)
    )
    for command in (["-S", ".", "-B", "build"], ["--build", "build"]):
        subprocess.run(["cmake", *command], cwd=tmp_path, check=True)
    assert ctypes.CDLL(str(tmp_path / "build/libapplication.so")).self_test() == 0
