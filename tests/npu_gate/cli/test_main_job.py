import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest

from npu_core.graph import read_model
from tests.support.command import BIN, npu_gate, read_report
from tests.support.corpus import corpus_file
from tests.support.models import classifier, labelled_samples

QUICK = ["--target", "ethos-u55-128", "--search", "off"]


def vela_gives_the_same_bytes(out, scratch):
    arguments = read_report(out)["compiler"]["arguments"]
    subprocess.run(
        [BIN / "vela", out / "model.tflite", "--output-dir", scratch, *arguments],
        check=True,
        cwd=out,
        capture_output=True,
    )
    return (scratch / "model_vela.tflite").read_bytes() == (out / "model_vela.tflite").read_bytes()


@pytest.mark.integration
def test_a_keras_model_is_quantised_compressed_gated_and_published(tmp_path):
    def run(max_sram, name):
        return npu_gate(
            "run", corpus_file("keras/pretrainedResnet.h5"), "--target", "ethos-u55-128",
            "--calibration", corpus_file("data/cifar10_calibration.npz"),
            "--evaluation", corpus_file("data/cifar10_evaluation.npz"),
            "--sparsity", 0.3, "--clusters", 32,
            "--max-sram", max_sram, "--max-cycles", 250000, "--max-accuracy-drop", 2,
            "--out", tmp_path / name, "--publish", tmp_path / f"{name}-registry",
        )  # fmt: skip

    assert run("64KiB", "fits").returncode == 0
    report, compiled = read_report(tmp_path / "fits"), (tmp_path / "fits/model_vela.tflite").read_bytes()
    assert report["sha256"] == hashlib.sha256(compiled).hexdigest()
    assert report["figures"]["accuracy"] > 85
    assert [file.read_bytes() for file in (tmp_path / "fits-registry").rglob("model_vela.tflite")] == [compiled]
    assert vela_gives_the_same_bytes(tmp_path / "fits", tmp_path)
    assert all(layer["sparsity"] >= 0.3 and layer["distinct_values"] <= 32 for layer in report["compression"]["layers"])
    before, after = (stage["figures"] for stage in report["stages"][:2])
    assert after["flash_bytes"] < 0.8 * before["flash_bytes"]

    assert run("2KiB", "too-big").returncode == 3
    assert [violation["budget"] for violation in read_report(tmp_path / "too-big")["violations"]] == ["sram_bytes"]
    assert not (tmp_path / "too-big-registry").exists()


def test_the_stages_one_by_one_give_what_run_gives(saved, tmp_path):
    model, data = saved(classifier(), "my model.tflite"), saved(labelled_samples(classifier()))
    shrink = ["--calibration", data, "--sparsity", "0.5", "--clusters", "16"]
    judge = ["--evaluation", data, "--max-accuracy-drop", "90"]
    for words in (
        ["quantise", model, "--out", tmp_path / "1"],
        ["compress", tmp_path / "1", "--out", tmp_path / "2", *shrink],
        ["compile", tmp_path / "2", "--out", tmp_path / "3", *QUICK],
        ["gate", tmp_path / "3", *judge],
        ["publish", tmp_path / "3", "--to", tmp_path / "registry"],
        ["run", model, "--out", tmp_path / "all", *shrink, *judge, *QUICK],
    ):
        done = npu_gate(*words)
        assert done.returncode == 0, done.stderr
    staged, whole = read_report(tmp_path / "3"), read_report(tmp_path / "all")
    assert (staged["sha256"], staged["figures"]) == (whole["sha256"], whole["figures"])
    assert staged["accuracy"]["original"] == 100 > staged["accuracy"]["value"]
    for operator in read_model((tmp_path / "all/model.tflite").read_bytes()).graph.operators:
        if operator.kind != "RESHAPE":
            weights = operator.inputs[1].values
            assert len(np.unique(weights)) <= 16
            assert 0.5 <= np.mean(weights == 0) < 1


def test_the_reported_arguments_rebuild_a_model_for_the_users_own_system(saved, tmp_path):
    ini = saved(
        b"\xef\xbb\xbf[System_Config.Mine]\r\ninherit=System_Config.Ethos_U55_Deep_Embedded\r\ncore_clock=100e6\r\n",
        "my board.ini",
    )
    done = npu_gate(
        "run", saved(classifier()), *QUICK, "--vela-config", ini, "--alignment", 64, "--out", tmp_path / "out", "--json"
    )
    report = json.loads(done.stdout)
    assert report == read_report(tmp_path / "out")
    assert report["figures"]["latency_ms"] == pytest.approx(report["figures"]["cycles"] / 100e3)
    assert vela_gives_the_same_bytes(tmp_path / "out", tmp_path)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--max-srma", "2KiB"], 2, "Did you mean '--max-sram'"),
        (["--max-sram", "2KiB", "--max-sram", "2MiB"], 2, "given twice"),
        (["--max-sram", "2", "KiB"], 2, "quotes"),
        (["--max-sram"], 2, "expected one argument"),
        (["--max-sram", ""], 2, "not a number"),
        (["--min-accuracy", "80"], 2, "--evaluation"),
        (["--compile-timeout", "0.001", "--no-cache"], 1, "Vela did not finish"),
        (["--max-sram", "2KiB"], 3, "over the budget"),
    ],
)
def test_a_reused_folder_never_shows_an_earlier_pass(saved, tmp_path, words, status, message):
    command = ["run", saved(classifier()), *QUICK, "--out", tmp_path / "out"]
    assert npu_gate(*command).returncode == 0
    (tmp_path / "out/notes.txt").write_text("mine")
    done = npu_gate(*command, *words)
    assert done.returncode == status
    assert message in " ".join((done.stderr + done.stdout).split())
    assert (tmp_path / "out/report.json").exists() == (status == 3)
    assert status != 3 or not read_report(tmp_path / "out")["passed"]
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_the_users_model_is_not_replaced_by_ours(saved, tmp_path):
    model = saved(classifier(), "model.tflite")
    done = npu_gate("run", model, *QUICK, "--sparsity", "0.5", "--out", tmp_path)
    assert (done.returncode, model.read_bytes()) == (2, classifier())


def test_a_quantised_model_needs_none_of_the_heavy_libraries(saved, tmp_path):
    script = (
        "import sys, npu_gate.cli as c; assert c.main(sys.argv[1:]) == 0; "
        "assert not {'tensorflow', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, "run", saved(classifier()), *QUICK, "--out", tmp_path / "out"], check=True
    )
