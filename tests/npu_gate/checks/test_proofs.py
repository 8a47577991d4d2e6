import pytest

import npu_gate
from npu_gate import InputError, Settings
from npu_gate.checks.proofs import PROOFS
from npu_gate.pipeline.build import open_context
from npu_gate.stages.compile import prebuild
from tests.support.models import with_cpu_operator
from tests.support.releases import QUICK, judged, small_model


def statuses(report):
    return {proof.name: proof.status for proof in report.proofs}


def test_a_pass_lists_its_proofs():
    report = judged(None, verify=True)
    assert {"target", "simulation", "budgets", "runtime"} <= statuses(report).keys()
    assert set(statuses(report).values()) == {"proved"} and all(proof.evidence for proof in report.proofs)
    assert len({proof.name for proof in PROOFS}) == len(PROOFS)


def test_a_waiver_covers_its_own_proof_alone_and_reaches_the_manifest(saved, tmp_path):
    model, registry = saved(with_cpu_operator()), tmp_path / "registry"
    settings = Settings.of(**QUICK, firmware_operators="ethos-u", publish=registry)
    assert statuses(npu_gate.run(model, tmp_path / "out", settings, check=False).report)["runtime"] == "failed"
    waiving = settings.changed(waive="runtime")
    assert not npu_gate.run(model, tmp_path / "out", waiving.changed(max_cpu_operators=0), check=False).passed
    report = npu_gate.run(model, tmp_path / "out", waiving).report
    assert statuses(report)["runtime"] == statuses(report)["simulation"] == "waived"
    assert set(npu_gate.fetch(registry, tmp_path / "fetched").waived) == {"runtime", "simulation"}


@pytest.mark.parametrize(("name", "message"), [("simulaton", "simulation"), ("budgets", "cannot be waived")])
def test_only_a_proof_that_can_be_waived_is(name, message):
    with pytest.raises(InputError, match=message):
        judged(None, waive=name)


def test_a_compiled_file_refuses_settings_that_would_change_it(saved, tmp_path):
    compiled = saved(npu_gate.compile_model(saved(small_model()), Settings.of(**QUICK)).compiled, "vendor.tflite")
    assert npu_gate.run(compiled, tmp_path / "out", Settings.of(**QUICK)).passed
    with pytest.raises(InputError, match="lowered already, so --sparsity has no effect"):
        npu_gate.run(compiled, tmp_path / "out", Settings.of(**QUICK, sparsity=0.5))


def test_the_compile_stage_takes_the_build_that_compress_found(saved, tmp_path, monkeypatch):
    settings = Settings.of(**QUICK, cache=False)
    with open_context(settings) as context:
        prebuild(npu_gate.quantise(saved(small_model()), settings), context).save(tmp_path / "compressed")
    expected = npu_gate.compile_model(saved(small_model()), settings)
    other = npu_gate.compile_model(tmp_path / "compressed", settings.changed(target="ethos-u65-256"))
    monkeypatch.setattr("npu_core.vela.Compiler.compile", lambda *_: pytest.fail("it compiled again"))
    assert npu_gate.compile_model(tmp_path / "compressed", settings).compiled == expected.compiled != other.compiled


def test_weights_go_to_spare_sram_only_where_the_firmware_can_copy_them(saved, tmp_path):
    model = saved(small_model(channels=64))

    def build(**settings):
        return npu_gate.run(model, tmp_path / "out", Settings.of(**QUICK | settings)).report

    stock, copied = build(target="himax-we2"), build(target="himax-we2-sdk")
    assert (stock.target.copies_weights, copied.target.copies_weights) == (False, True)
    assert copied.figures.cycles < stock.figures.cycles / 1.5
    assert copied.figures.sram_bytes >= copied.memory.arena_bytes + copied.figures.flash_bytes
    assert npu_gate.gate(tmp_path / "out", Settings.of(verify=False)).figures == copied.figures
    assert not npu_gate.gate(
        tmp_path / "out", Settings.of(**QUICK | {"target": "himax-we2"}), check=False
    ).target.copies_weights
    assert not build(target="himax-we2-sdk", max_sram=copied.figures.sram_bytes - 16).target.copies_weights
