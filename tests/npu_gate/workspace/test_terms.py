"""A folder that is judged again is held to what it was judged on before."""

import json

import pytest

import npu_gate
from npu_gate import InputError, Settings
from tests.support.command import npu_gate as command
from tests.support.models import labelled_samples
from tests.support.releases import QUICK, judged, small_model

SILENT = Settings.of(verify=False)


def test_a_failed_folder_stays_failed_until_its_budget_is_changed(tmp_path):
    out, registry = tmp_path / "out", tmp_path / "registry"
    assert not judged(out, max_sram=1024).passed
    assert command("gate", out, "--max-srma", "1MiB").returncode == 2
    assert command("gate", out, "--publish", registry).returncode == 3
    assert not npu_gate.gate(out, SILENT, tmp_path / "elsewhere", check=False).passed
    assert not registry.exists()
    assert npu_gate.gate(out, SILENT.changed(max_sram="1MiB"), out).passed
    assert npu_gate.gate(out, SILENT, out).budgets[0].limit == 2**20
    assert npu_gate.gate(out, SILENT.changed(max_sram=None), out).budgets[0].origin == "target"


def test_the_budgets_of_an_earlier_stage_hold_at_the_gate(saved, tmp_path):
    npu_gate.compile_model(saved(small_model()), Settings.of(**QUICK, max_cycles=10)).save(tmp_path / "built")
    assert [v.budget for v in npu_gate.gate(tmp_path / "built", SILENT, check=False).violations] == ["cycles"]


def test_a_failed_proof_does_not_go_away_with_its_setting(tmp_path):
    out = tmp_path / "out"
    assert not judged(out, baseline=tmp_path / "registry").passed
    for _ in range(2):
        assert "--waive baseline" in npu_gate.gate(out, SILENT, out, check=False).violations[0].message
    assert npu_gate.gate(out, SILENT.changed(waive="baseline"), out).passed


def test_the_data_is_kept_while_it_is_there_and_code_never_is(saved, tmp_path):
    data, out = saved(labelled_samples(small_model(), 300)), tmp_path / "out"
    judged(out, evaluation=data, min_accuracy=80)
    assert npu_gate.gate(out, SILENT).figures.accuracy == 100
    metric = saved(b"def score(outputs, labels):\n    return 99.0\n", "mine.py")
    judged(tmp_path / "custom", evaluation=data, min_accuracy=80, metric=f"{metric}:score")
    with pytest.raises(InputError, match=r"--metric\. Give it again"):
        npu_gate.gate(tmp_path / "custom", SILENT)
    data.unlink()
    with pytest.raises(InputError, match="--evaluation"):
        npu_gate.gate(out, SILENT)


def test_the_timing_correction_is_kept_for_the_same_board(saved, tmp_path):
    cycles = {channels: judged(tmp_path / f"{channels}", channels=channels).figures.cycles for channels in (8, 16, 32)}
    rows = "".join(f"{name},{3 * count} cycles\n" for name, count in cycles.items())
    out = tmp_path / "out"
    first = judged(out, measurements=saved(f"model,measured\n{rows}".encode(), "timings.csv"))
    again = npu_gate.gate(out, SILENT, out)
    assert again.figures.cycles == first.figures.cycles == pytest.approx(3 * cycles[8], 0.01)
    assert again.estimate.calibration == first.estimate.calibration
    assert npu_gate.gate(out, SILENT.changed(target="corstone-300")).estimate.calibration is None


@pytest.mark.parametrize("target", ["ethos-u55-128", "himax-we2"])
def test_a_folder_cannot_redefine_a_built_in_target(target, tmp_path):
    first = judged(tmp_path / "out", target=target)
    history = json.loads((tmp_path / "out/stages.json").read_text())
    history["target"]["system"]["clock_hz"] *= 10
    history["target"]["capacities"]["sram_bytes"] *= 10
    history["target"]["cycles_scale"] = 0.1
    (tmp_path / "out/stages.json").write_text(json.dumps(history))
    again = npu_gate.gate(tmp_path / "out", SILENT)
    assert (again.figures, again.budgets) == (first.figures, first.budgets)
