"""The simulation proof, through the commands."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from npu_core.simulate.verify import verify
from npu_gate.workspace.artifact import ModelArtifact
from tests.support import exports
from tests.support.builder import GraphBuilder
from tests.support.command import BIN, npu_gate, read_report
from tests.support.models import classifier
from tests.support.operators import CASES
from tests.support.tampering import set_register

TARGET = ("--target", "ethos-u55-128")


def test_the_gate_takes_no_folders_word(saved, tmp_path):
    npu_gate("compile", saved(classifier()), *TARGET, "--search", "off", "--out", tmp_path / "built", check=True)
    built = ModelArtifact.load(tmp_path / "built")
    assert built.history.verification.status in ("identical", "differs")
    wrong = set_register(built.compiled, "OFM_ZERO_POINT", lambda zero: zero ^ 4, -1)
    replace(built, compiled=wrong).save(tmp_path / "forged")
    assert npu_gate("gate", tmp_path / "forged").returncode == 3
    assert read_report(tmp_path / "forged")["verification"]["status"] == "faulty"


def test_what_cannot_be_simulated_passes_only_if_that_is_waived(saved, tmp_path):
    words = [BIN / "vela", saved(classifier()), "--accelerator-config=ethos-u55-128", "--separate-io-regions"]
    subprocess.run([*words, "--cop-format=COP2"], cwd=tmp_path, capture_output=True, check=True)
    words = ("gate", tmp_path / "output/given_vela.tflite", *TARGET, "--out", tmp_path / "out")
    stopped = npu_gate(*words)
    assert stopped.returncode == 2 and "--waive simulation" in stopped.stderr
    npu_gate(*words, "--waive", "simulation")
    proofs = {proof["name"]: proof["status"] for proof in read_report(tmp_path / "out")["proofs"]}
    assert proofs["simulation"] == "waived"


@pytest.mark.parametrize("search", ["off", "vela", "full"])
def test_compile_goes_round_a_miscompilation_under_every_search(saved, tmp_path, search):
    b = GraphBuilder(np.uint8)
    x = b.transpose(b.conv(b.input((1, 9, 8, 3)), 6), [0, 2, 1, 3])
    model = b.build(b.transpose_conv(b.slice(x, (0, 3, 0, 1), (1, 5, 3, 4)), 3, 4, 1))
    npu_gate("compile", saved(model), *TARGET, "--search", search, "--out", tmp_path / "m.tflite", check=True)
    assert verify(model, (tmp_path / "m.tflite").read_bytes()).identical


def test_the_reports_arguments_keep_an_operator_on_the_cpu(saved, tmp_path):
    b = GraphBuilder(np.uint8)
    y = CASES["prelu"](b)
    done = npu_gate("run", saved(b.build(b.conv(y, 4))), *TARGET, "--max-sram", "100", "--out", tmp_path)
    arguments = read_report(tmp_path)["compiler"]["arguments"]
    assert done.returncode == 3 and arguments[-2:] == ["--ignore-ops", "PRELU"]
    subprocess.run([BIN / "vela", "model.tflite", *arguments], cwd=tmp_path, capture_output=True, check=True)
    assert (tmp_path / "output/model_vela.tflite").read_bytes() == (tmp_path / "model_vela.tflite").read_bytes()


def test_a_build_with_no_way_round_is_not_written(saved, tmp_path):
    done = npu_gate("compile", saved(exports.fused_lstm(clip=0.5)), *TARGET, "--out", tmp_path / "m.tflite")
    assert done.returncode == 2 and "UNIDIRECTIONAL_SEQUENCE_LSTM" in done.stderr
    assert not (tmp_path / "m.tflite").exists()


def test_a_signature_is_chosen_by_its_name(saved, tmp_path):
    model = saved(exports.signatures("small", "large"))
    npu_gate("run", model, *TARGET, "--search", "off", "--signature", "large", "--out", tmp_path / "out", check=True)
    assert read_report(tmp_path / "out")["inputs"][0]["shape"] == [1, 16, 8, 4]
