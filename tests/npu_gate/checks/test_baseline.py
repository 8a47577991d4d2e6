import pytest

import npu_gate
from npu_gate import InputError, Settings, ToolError
from npu_gate.checks.baseline import compare
from tests.support.models import classifier, labelled_samples
from tests.support.releases import QUICK, judged, latest, small_model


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


def violations(before, after, **settings):
    return {v.budget: v.message for v in compare(before, after, Settings.of(**settings), {})[1]}


def test_a_first_release_must_be_allowed(registry, tmp_path):
    refused = judged(tmp_path / "out", baseline=registry)
    assert not refused.passed and "--allow-first-release" in refused.violations[0].message
    allowed = judged(tmp_path / "out", baseline=registry, allow_first_release=True)
    assert allowed.passed and allowed.baseline.version is None


def test_a_baseline_that_is_missing_or_broken_is_no_first_release(registry, tmp_path):
    judged(tmp_path / "old")
    npu_gate.publish(tmp_path / "old", registry)
    with pytest.raises(ToolError, match="Cannot reach the baseline"):
        judged(None, baseline=tmp_path / "unmounted/registry", allow_first_release=True)
    (pointer,) = registry.rglob("latest.json")
    pointer.write_text("{")
    with pytest.raises(ToolError, match="damaged"):
        judged(None, baseline=registry, allow_first_release=True)
    pointer.unlink()
    assert not judged(None, channels=32, baseline=registry, allow_first_release=True).passed


def test_a_larger_model_fails_the_gate_unless_its_growth_is_allowed(registry, tmp_path):
    judged(tmp_path / "old")
    npu_gate.publish(tmp_path / "old", registry)
    assert judged(tmp_path / "same", baseline=registry).passed
    grown = judged(tmp_path / "new", channels=32, baseline=registry)
    assert not grown.passed and {"flash_bytes", "cycles"} <= {v.budget for v in grown.violations}
    growth = "sram=1MiB,flash=1000%,cycles=1000%"
    assert judged(tmp_path / "new", channels=32, baseline=registry, max_growth=growth).passed


@pytest.mark.parametrize(("name", "figure"), [("sram", "sram_bytes"), ("dram", "dram_bytes"), ("cpu_operators",) * 2])
def test_growth_is_allowed_to_the_unit(name, figure, released):
    before = getattr(released.figures, figure)
    assert not violations(released, changed(released, "figures", **{figure: before + 7}), max_growth=f"{name}=7")
    assert figure in violations(released, changed(released, "figures", **{figure: before + 8}), max_growth=f"{name}=7")


def test_a_retrained_model_passes_by_default_and_a_larger_one_does_not(released):
    flash, cycles = released.figures.flash_bytes, released.figures.cycles
    assert not violations(released, changed(released, "figures", flash_bytes=flash + 32, cycles=cycles + 5))
    larger = changed(released, "figures", flash_bytes=flash + 1024, cycles=cycles * 102 // 100, cpu_operators=1)
    assert violations(released, larger).keys() == {"flash_bytes", "cycles", "cpu_operators"}


def test_accuracy_may_drop_only_as_allowed_and_must_be_measured(released, registry, saved):
    worse = changed(
        changed(released, "figures", accuracy=released.figures.accuracy - 0.3),
        "accuracy",
        value=released.accuracy.value - 0.3,
    )
    assert not violations(released, worse, max_baseline_drop=0.3)
    assert "accuracy" in violations(released, worse, max_baseline_drop=0.29)
    assert "unknown" in judged(None, baseline=registry).violations[0].message
    assert "unknown" in violations(released, changed(released, "figures", cycles=None))["cycles"]


def test_a_limit_needs_the_baselines_figure(released, registry, saved, tmp_path):
    unknown = changed(released, "figures", cycles=None, latency_ms=None)
    assert "no figure for cycles" in violations(unknown, released, max_growth="cycles=5%")["baseline"]
    judged(tmp_path / "unmeasured", seed=1)
    npu_gate.publish(tmp_path / "unmeasured", registry)
    data = saved(labelled_samples(small_model(), 50))
    report = judged(None, baseline=registry, evaluation=data, max_baseline_drop=1, max_growth="flash=10%")
    assert "not measured against labels" in report.violations[0].message


def test_a_baseline_with_another_interface_stops_the_run_until_it_is_waived(released, registry, saved, tmp_path):
    other = saved(classifier(channels=4, size=6))
    settings = Settings.of(**QUICK, baseline=registry, publish=registry)
    refused = npu_gate.run(other, tmp_path / "new", settings, check=False).report
    assert "int8[1, 8, 8, 3], but this model's inputs are int8[1, 6, 6, 3]" in refused.violations[0].message
    report = npu_gate.run(other, tmp_path / "new", settings.changed(waive="baseline")).report
    assert {proof.name: proof.status for proof in report.proofs}["baseline"] == "waived"
    assert "baseline" in npu_gate.fetch(registry, tmp_path / "fetched").waived


@pytest.mark.parametrize(
    "setting", [{"max_growth": "sram=5%"}, {"max_baseline_drop": 0}, {"allow_first_release": True}]
)
def test_a_limit_without_a_baseline_is_an_error(setting):
    with pytest.raises(InputError, match="no effect without --baseline"):
        judged(None, **setting)


def test_a_violation_says_what_else_changed(registry, tmp_path):
    judged(tmp_path / "old", memory_mode="Sram_Only")
    npu_gate.publish(tmp_path / "old", registry)
    messages = {v.budget: v.message for v in judged(None, channels=32, baseline=registry).violations}
    assert "The system differs" in messages["cycles"] and "Sram_Only" in messages["cycles"]


def test_a_build_is_not_published_over_a_version_that_it_was_not_compared_with(registry, tmp_path):
    judged(tmp_path / "first")
    npu_gate.publish(tmp_path / "first", registry)
    growth = {"baseline": registry, "max_growth": "flash=10%,cycles=10%"}
    quick, slow = judged(tmp_path / "quick", seed=1, **growth), judged(tmp_path / "slow", seed=2, **growth)
    assert quick.passed and slow.passed
    npu_gate.publish(tmp_path / "quick", registry)
    with pytest.raises(InputError, match="since this build was compared"):
        npu_gate.publish(tmp_path / "slow", registry)
    assert latest(registry) == [quick.sha256]


def test_two_profiles_with_one_file_name_do_not_share_a_latest(registry, saved, tmp_path):
    def release(folder, text):
        (tmp_path / folder).mkdir(exist_ok=True)
        profile = saved(text.encode(), f"{folder}/board.toml")
        settings = Settings.of(**QUICK | {"target": profile}, publish=registry)
        return npu_gate.run(saved(small_model(len(text))), tmp_path / folder / "out", settings).report

    first = release("a", 'base = "alif-e7-hp"\nsram = "1MiB"')
    for text in ('base = "alif-e7-hp"\nsram = "64KiB"', 'base = "alif-e7-he"\nname = "board"'):
        with pytest.raises(InputError, match="called board"):
            release("b", text)
    assert latest(registry) == [first.sha256]
    second = release("b", 'base = "alif-e7-he"\nname = "other"')
    assert latest(registry) == [first.sha256, second.sha256]


def test_on_other_samples_the_published_model_is_measured_again(registry, saved, tmp_path):
    hard, easy = labelled_samples(small_model(), 200), labelled_samples(small_model(), 200, seed=1)
    hard["y"][:80] = (hard["y"][:80] + 1) % 10
    assert judged(tmp_path / "old", evaluation=saved(hard, "hard.npz")).figures.accuracy == 60
    npu_gate.publish(tmp_path / "old", registry)
    report = judged(None, evaluation=saved(easy, "easy.npz"), baseline=registry)
    assert [round(budget.limit) for budget in report.budgets if budget.budget == "accuracy"] == [100]


def test_closeness_is_not_compared(released):
    close = changed(released, "accuracy", metric="agreement", against_labels=False)
    assert "unknown" in violations(released, close)["accuracy"]
    assert "not measured against labels" in violations(close, close, max_baseline_drop=1)["baseline"]
