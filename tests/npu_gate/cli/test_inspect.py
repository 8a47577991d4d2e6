import json

from npu_core.target.profiles import board_names
from npu_gate.cli import main
from tests.support.models import classifier, labelled_samples, with_cpu_operator


def said(capsys, *words, status=0):
    assert main([*map(str, words), "--quiet"]) == status
    return "".join(capsys.readouterr())


def test_inspect_gives_each_layers_place_reason_and_figures_and_writes_nothing(capsys, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = said(capsys, "inspect", saved(with_cpu_operator()), "--target", "alif-e7-hp", "--max-cpu-operators", 0)
    row = next(line.split() for line in text.splitlines() if line.startswith("left_in_float"))
    assert row[1:3] == ["FLOOR", "CPU"]
    assert all(words in text for words in ("MAC use", "FLOOR left_in_float: It works on float", "3 over", "> Part of"))
    assert [path.name for path in tmp_path.iterdir()] == ["given.tflite"]


def test_inspect_sets_a_model_beside_its_pruned_and_clustered_self(capsys, saved):
    words = "inspect", saved(classifier()), "--target", "ethos-u55-128", "--sparsity", 0.5, "--clusters", 8
    words += "--evaluation", saved(labelled_samples(classifier(), 40))
    found = json.loads(said(capsys, *words, "--json"))
    before, after = found["figures"], found["compressed"]["figures"]
    assert after["flash_bytes"] < 0.7 * before["flash_bytes"] and after["accuracy"] <= before["accuracy"] == 100
    row = [line.split() for line in said(capsys, *words).splitlines() if line.startswith("Cycles")][-1]
    assert row[1:3] == [f"{before['cycles']:,}", f"{after['cycles']:,}"]


def test_targets_lists_every_board_and_shows_one_with_its_source(capsys):
    listing = said(capsys, "targets")
    assert all(name in listing for name in (*board_names(), "ethos-u85-2048", "mlia-ethos-u65-256"))
    assert "ensemble_vela.ini" in said(capsys, "targets", "alif-e7-he")
    assert json.loads(said(capsys, "targets", "nxp-imx93", "--json"))[0]["capacities"]["sram_bytes"] == 393216
    assert "Did you mean 'corstone-300'" in said(capsys, "targets", "corstone300", status=2)
