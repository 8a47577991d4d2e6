import pytest

import npu_gate
from npu_gate import Settings, ToolError
from npu_gate.checks.baseline import compare_with_baseline
from tests.support.models import labelled_samples
from tests.support.releases import judged, small_model


@pytest.fixture
def registry(tmp_path):
    return tmp_path / "registry"


@pytest.fixture
def released(registry, saved, tmp_path):
    report = judged(tmp_path / "old", evaluation=saved(labelled_samples(small_model(), 50)))
    npu_gate.publish(tmp_path / "old", registry)
    return report


def changed(report, part, **values):
    return report.model_copy(update={part: getattr(report, part).model_copy(update=values)})


def violations(report, registry, **settings):
    return {v.budget: v.message for v in compare_with_baseline(Settings.of(baseline=registry, **settings), report)[2]}


def test_a_first_release_must_be_allowed(registry, tmp_path):
    refused = judged(tmp_path / "out", baseline=registry)
    assert not refused.passed and "--allow-first-release" in refused.violations[0].message
    allowed = judged(tmp_path / "out", baseline=registry, allow_first_release=True)
    assert allowed.passed and allowed.baseline.version is None


def test_a_baseline_that_is_missing_or_broken_is_no_first_release(released, registry, tmp_path):
    with pytest.raises(ToolError, match="Cannot reach the baseline"):
        violations(released, tmp_path / "unmounted/registry", allow_first_release=True)
    (pointer,) = registry.rglob("latest.json")
    pointer.write_text("{")
    with pytest.raises(ToolError, match="damaged"):
        violations(released, registry, allow_first_release=True)
    pointer.unlink()
    assert "cycles" in violations(changed(released, "figures", cycles=10**9), registry, allow_first_release=True)


def test_a_larger_model_fails_the_gate_unless_its_growth_is_allowed(registry, tmp_path):
    judged(tmp_path / "old")
    npu_gate.publish(tmp_path / "old", registry)
    assert judged(tmp_path / "same", baseline=registry).passed
    grown = judged(tmp_path / "new", channels=32, baseline=registry)
    assert not grown.passed and {"flash_bytes", "cycles"} <= {v.budget for v in grown.violations}
    growth = "sram=1MiB,flash=1000%,cycles=1000%"
    assert judged(tmp_path / "new", channels=32, baseline=registry, max_growth=growth).passed


@pytest.mark.parametrize(("name", "figure"), [("sram", "sram_bytes"), ("dram", "dram_bytes"), ("cpu_operators",) * 2])
def test_growth_is_allowed_to_the_unit(name, figure, released, registry):
    before = getattr(released.figures, figure)
    assert not violations(changed(released, "figures", **{figure: before + 7}), registry, max_growth=f"{name}=7")
    assert figure in violations(changed(released, "figures", **{figure: before + 8}), registry, max_growth=f"{name}=7")


def test_accuracy_may_drop_only_as_allowed_and_must_be_measured(released, registry):
    worse = changed(released, "figures", accuracy=released.figures.accuracy - 0.3)
    assert not violations(worse, registry, max_baseline_drop=0.3)
    assert "accuracy" in violations(worse, registry, max_baseline_drop=0.29)
    assert "unknown" in violations(changed(released, "figures", accuracy=None), registry)["accuracy"]
    assert "metric differs" in violations(changed(released, "accuracy", metric="agreement"), registry)["accuracy"]
    assert "unknown" in violations(changed(released, "figures", cycles=None), registry)["cycles"]


def test_a_violation_says_what_else_changed(released, registry):
    slower = changed(released, "figures", cycles=released.figures.cycles + 1, accuracy=1.0)
    slower = changed(changed(slower, "compiler", version="9.0.0"), "target", memory_mode="Sram_Only")
    found = violations(changed(slower, "accuracy", data_sha256="f" * 64), registry)
    assert f"Vela differs: {released.compiler.version} in the baseline, 9.0.0 now" in found["cycles"]
    assert "Sram_Only" in found["cycles"] and "evaluation data" not in found["cycles"]
    assert "evaluation data differs" in found["accuracy"]
