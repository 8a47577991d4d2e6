import numpy as np
import pytest

import npu_gate
from npu_core.graph import Operator, Tensor
from npu_gate import GateFailed, InputError, Settings
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file
from tests.support.models import classifier, labelled_samples, with_cpu_operator


def judged(model, **settings):
    chosen = Settings.of(**{"target": "ethos-u55-128", "search": "off"} | settings)
    work = npu_gate.quantise(model, chosen)
    return npu_gate.gate(work if work.compiled else npu_gate.compile_model(work, chosen), chosen, check=False)


def broken(report):
    assert report.passed == (not report.violations)
    return [violation.budget for violation in report.violations]


@pytest.mark.parametrize(
    ("setting", "figure"),
    [
        ("max_sram", "sram_bytes"),
        ("max_flash", "flash_bytes"),
        ("max_dram", "dram_bytes"),
        ("max_cycles", "cycles"),
        ("max_cpu_operators", "cpu_operators"),
    ],
)
def test_a_budget_is_met_exactly_and_missed_by_one(saved, setting, figure):
    model, target = saved(with_cpu_operator()), "ethos-u65-256" if setting == "max_dram" else "ethos-u55-128"
    need = getattr(judged(model, target=target).figures, figure)
    assert judged(model, target=target, **{setting: need}).passed
    (violation,) = judged(model, target=target, **{setting: need - 1}).violations
    assert (violation.budget, violation.limit, violation.actual, violation.excess) == (figure, need - 1, need, 1)
    assert violation.blame


def test_a_latency_budget_uses_the_systems_clock(saved):
    model = saved(classifier())
    limit = f"{judged(model).figures.latency_ms}ms"
    assert judged(model, max_latency=limit).passed
    assert broken(judged(model, max_latency=limit, system_config="Ethos_U55_Deep_Embedded")) == ["latency_ms"]


def test_python_callers_get_an_exception_unless_they_ask_not_to(saved, tmp_path):
    with pytest.raises(GateFailed, match=r"SRAM: .* over the budget of 100 B"):
        npu_gate.run(
            saved(classifier()), tmp_path / "out", Settings.of(target="ethos-u55-128", search="off", max_sram=100)
        )
    assert (tmp_path / "out/report.html").exists()


def test_an_operator_without_a_cost_model_fails_a_cycle_budget(saved):
    report = judged(
        saved(with_cpu_operator("CUSTOM", "mystery")),
        max_cycles=10**12,
        firmware_operators="ethos-u,mystery,QUANTIZE,DEQUANTIZE",
    )
    assert (broken(report), report.figures.cycles) == (["cycles"], None)
    assert "mystery" in report.violations[0].message


def test_a_model_with_nothing_on_the_npu_never_passes(saved):
    builder = GraphBuilder()
    x = builder.input((1, 8))
    real = Tensor("real", x.shape, np.dtype(np.float32))
    builder.graph.operators.append(Operator("DEQUANTIZE", [x], [real]))
    try:
        assert broken(judged(saved(builder.build(builder.operator("QUANTIZE", [real], x.shape))))) == ["npu_operators"]
    except InputError as error:
        assert "float" in str(error)


def test_accuracy_budgets(saved):
    samples = labelled_samples(classifier())
    samples["y"][:20] = (samples["y"][:20] + 1) % 10
    model, data = saved(classifier()), saved(samples)
    report = judged(model, evaluation=data, min_accuracy=85, max_accuracy_drop=1)
    assert report.passed
    assert report.accuracy.interval[0] < report.figures.accuracy == pytest.approx(90, abs=0.5)
    assert broken(judged(model, evaluation=data, min_accuracy=95)) == ["accuracy"]


def test_the_users_own_metric(saved):
    metric = saved(b"def score(outputs, labels):\n    return len(outputs[0]) / 10\n", "mine.py")
    report = judged(
        saved(classifier()), evaluation=saved(labelled_samples(classifier())), metric=f"{metric}:score", min_accuracy=21
    )
    assert (report.accuracy.metric, report.figures.accuracy, broken(report)) == ("custom", 20, ["accuracy"])


def test_a_vendors_file_is_judged_on_what_it_shows():
    file = corpus_file("precompiled/tflm_person_detect_vela.tflite")
    report = judged(file, target="ethos-u55-256")
    assert (report.passed, report.memory.tensor_bytes, report.compiler.version) == (True, 74464, "3.11.0")
    assert broken(judged(file, target="ethos-u55-256", max_sram=74464)) == ["sram_bytes"]
    assert broken(judged(file, target="ethos-u55-256", max_cycles=1000)) == ["cycles"]
    assert broken(judged(file, target="ethos-u55-128")) == ["npu"]


def test_a_vendors_file_cannot_show_an_accuracy_drop(saved):
    compiled = npu_gate.compile_model(saved(classifier()), Settings.of(target="ethos-u55-128", search="off")).compiled
    report = judged(
        saved(compiled, "vendor.tflite"), evaluation=saved(labelled_samples(classifier())), max_accuracy_drop=1
    )
    assert report.figures.accuracy > 99
    assert broken(report) == ["accuracy_drop"]


def test_a_folder_whose_model_was_swapped_is_refused(saved, tmp_path):
    npu_gate.compile_model(saved(classifier()), Settings.of(target="ethos-u55-128", search="off")).save(
        tmp_path / "built"
    )
    assert npu_gate.gate(tmp_path / "built", Settings()).target.npu == "ethos-u55-128"
    with (tmp_path / "built/model_vela.tflite").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(InputError, match="has changed"):
        npu_gate.gate(tmp_path / "built", Settings())
