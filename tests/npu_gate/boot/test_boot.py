"""Boots real bundles on QEMU, with the real TFLM, CMSIS-NN and Ethos-U driver."""

import json
import re

import numpy as np
import pytest

from npu_gate.boot.folder import read_bundle
from npu_gate.firmware import BundledModel, joint_bundle_files
from tests.support.board import LIBRARY_CACHE, boot, runtime_source
from tests.support.builder import GraphBuilder
from tests.support.command import npu_gate, read_report
from tests.support.cpu_cases import detection, stateful
from tests.support.models import classifier, with_cpu_operator
from tests.support.operators import plain
from tests.support.reports import judged

pytestmark = pytest.mark.integration


@pytest.fixture
def source(monkeypatch):
    """The option that names the runtime's sources, with the cache that holds their library."""
    monkeypatch.setenv("NPU_GATE_CACHE", str(LIBRARY_CACHE.folder))
    return "--runtime-source", runtime_source().root


def bundle_of(model, folder, **settings):
    report = judged(model, folder, **{"verify": True} | settings)
    assert report.passed, report.violations
    return read_bundle(folder)


def edited(files, name, pattern, replacement):
    text, count = re.subn(pattern, replacement, files[f"firmware/{name}"].decode(), count=1)
    assert count
    return files | {f"firmware/{name}": text.encode()}


def assert_tight(result):
    assert result.passed, result.summary
    assert 0 <= result.arena_bytes - result.least_arena_bytes <= 512


def test_the_command_boots_a_folder_and_fails_once_its_arena_is_too_small(source, tmp_path):
    out = tmp_path / "it's a $folder"
    report = judged(with_cpu_operator(), out, verify=True, symbol_prefix="wake")
    done = npu_gate("boot", out, *source, "--json")
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["inferences"] == 3
    assert 0 <= report.memory.arena_bytes - result["least_arena_bytes"] <= 512
    assert [op["kind"] for op in result["operators"]] == ["ethos-u", "DEQUANTIZE", "FLOOR", "QUANTIZE", "ethos-u"]
    counted = sum(op["instructions"] for op in result["operators"][1:-1])
    assert counted < report.estimate.cpu_cycles < 2 * counted

    header, least = out / "firmware/wake_data.h", result["least_arena_bytes"]
    header.write_text(re.sub(r"ARENA_SIZE \d+", f"ARENA_SIZE {least - 16}", header.read_text()))
    done = npu_gate("boot", out, *source)
    assert done.returncode == 3 and f"They need {least:,}" in done.stdout


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "ethos-u65-512", "alignment": 64},
        {"target": "ethos-u85-256", "memory_mode": "Sram_Only"},
        {"target": "himax-we2"},
    ],
    ids=["a cache", "a copy in SRAM", "a flashed file"],
)
def test_each_npu_and_memory_mode_boots(settings, tmp_path):
    files = bundle_of(classifier(), tmp_path, **settings)
    if settings["target"] == "himax-we2":
        del files["firmware/model_data.c"]
    assert_tight(boot(files))


def test_the_drivers_default_regions_are_refused_where_they_are_wrong(tmp_path):
    files = bundle_of(classifier(), tmp_path, memory_mode="Sram_Only")
    result = boot(files | {"firmware/model_npu_config.h": b""})
    assert not result.passed and "through port 1, but model is behind port 0" in result.summary


def test_state_that_is_lost_fails_at_the_second_inference(tmp_path):
    files = bundle_of(stateful(), tmp_path)
    result = boot(
        edited(files, "model_runner.cc", r"const TfLiteStatus status =", r"model_interpreter().Reset(); \g<0>")
    )
    assert not result.passed and re.search(r"inference 2 gave \d+ wrong values", result.summary)


def test_a_detector_is_compared_only_as_far_as_its_count(tmp_path):
    b = GraphBuilder(seed=1)
    detection(b)
    operator = b.graph.operators.pop()
    real = [plain(b, "DEQUANTIZE", [b.unary("TANH", x)], x.shape, np.float32) for x in operator.inputs[:2]]
    anchors = operator.inputs[2].derive("real", data=np.ones(operator.inputs[2].shape, np.float32), quantisation=None)
    b.graph.operators.append(operator.like([*real, anchors], operator.outputs))
    files = bundle_of(b.build(*operator.outputs), tmp_path)
    assert int(re.search(rb"defined_0\[\] = \{(\d+)", files["firmware/model_golden.c"])[1]) < operator.output.nbytes
    assert_tight(boot(files))


@pytest.mark.parametrize(
    ("statement", "said"),
    [('for (;;) __asm volatile("wfi");', "still running after 2 s"), ("*(volatile int *)model_data = 0;", "crashed")],
)
def test_firmware_that_hangs_or_writes_to_flash_fails(statement, said, tmp_path):
    files = bundle_of(classifier(), tmp_path)
    files = edited(files, "model_self_test.c", r"int model_self_test\(void\)\n\{", rf"\g<0> {statement}")
    result = boot(files, time_limit_s=2 if "wfi" in statement else 300)
    assert not result.passed and said in result.summary


def test_a_resolver_that_does_not_compile_fails(tmp_path):
    result = boot(edited(bundle_of(classifier(), tmp_path), "model_resolver.h", "AddEthosU", "AddNothing"))
    assert not result.passed and "does not build" in result.summary and "AddNothing" in result.summary


def test_models_with_state_and_with_weights_in_different_memories_share_an_arena(tmp_path):
    members, files = [], {}
    for name, model, mode in (("memory", stateful(), "Shared_Sram"), ("eye", classifier(size=32), "Sram_Only")):
        report = judged(model, tmp_path / name, verify=True, memory_mode=mode)
        files[name] = (tmp_path / name / "model_vela.tflite").read_bytes()
        members.append(BundledModel(name, files[name], report, model, name))
    result = boot(files | joint_bundle_files(members, "product"))
    assert_tight(result)
    assert result.inferences == 8 and result.arena_bytes < sum(m.report.memory.arena_bytes for m in members)


def test_booting_is_a_proof_of_each_model_and_of_the_product(source, saved, tmp_path):
    models = saved(classifier(), "first.tflite"), saved(with_cpu_operator(), "second.tflite")
    out = tmp_path / "out"
    done = npu_gate("run", *models, "--together", "--target", "ethos-u55-128", "--search", "off", "--out", out, *source)
    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = [json.loads(path.read_text()) for path in out.rglob("*.json")]
    boots = [verdict for verdict in verdicts if isinstance(verdict, dict) and verdict.get("boot")]
    assert sorted(len({op["model"] for op in verdict["boot"]["operators"]}) for verdict in boots) == [1, 1, 2]
    assert all({"name": "boot", "status": "proved"}.items() <= verdict["proofs"][-1].items() for verdict in boots)


def test_a_build_that_does_not_boot_is_not_passed(source, saved, tmp_path):
    words = ("--target", "ethos-u55-128", "--search", "off", "--runtime-reserve", "64", "--out", tmp_path / "out")
    done = npu_gate("run", saved(classifier()), *words, *source)
    assert done.returncode == 3 and not (tmp_path / "out/firmware").exists()
    assert [violation["budget"] for violation in read_report(tmp_path / "out")["violations"]] == ["boot"]
