from dataclasses import replace

import pytest

import npu_gate
from npu_core.compress.compressor import Compressor
from npu_gate import InputError, Settings
from npu_gate.stages.compile import compile_model
from npu_gate.workspace.accuracy import AccuracyEvaluator
from tests.support.builder import GraphBuilder
from tests.support.models import labelled_samples
from tests.support.releases import QUICK


@pytest.fixture
def model():
    """Not a classifier: its accuracy is the signal left in its output."""
    builder = GraphBuilder()
    return builder.build(builder.conv(builder.conv(builder.input((1, 2, 2, 32)), 64, 1, activation="RELU"), 32, 1))


@pytest.fixture
def run(model, saved, tmp_path):
    data = {
        name: saved({"x": labelled_samples(model, 64, seed)["x"]}, f"{name}.npz")
        for seed, name in enumerate(("calibration", "evaluation"))
    }

    def run(**settings):
        work = npu_gate.compress(saved(model), chosen := Settings.of(**QUICK | data | {"fine_tune": False} | settings))
        return work, npu_gate.gate(npu_gate.compile_model(work, chosen), chosen, check=False)

    return run


def test_fit_leaves_a_model_that_fits(run, model):
    work, verdict = run(max_accuracy_drop=1)
    assert (work.uncompiled, verdict.passed, verdict.compression) == (model, True, None)


def test_fit_meets_a_budget(run):
    budget = int(run()[1].figures.flash_bytes * 0.88)
    assert not run(max_flash=budget)[1].passed
    verdict = run(max_flash=budget, max_accuracy_drop=1)[1]
    assert verdict.passed
    assert verdict.accuracy.metric == "signal"
    assert 0 < verdict.accuracy.drop < 1
    assert [point.figures.flash_bytes for point in verdict.compression.frontier if point.chosen] == [
        verdict.figures.flash_bytes
    ]


def test_a_missed_budget_fails_on_size_and_never_on_accuracy(run):
    verdict = run(max_flash=int(run()[1].figures.flash_bytes * 0.7), max_accuracy_drop=0.1)[1]
    assert [violation.budget for violation in verdict.violations] == ["flash_bytes"]
    assert "would cost" in verdict.compression.shortfall


def test_steps_back_if_the_compiled_file_loses_more(run, monkeypatch):
    settings = {"compress": "max", "minimise": "flash", "max_accuracy_drop": 1, "verify": True}
    bold = run(**settings)[0]
    measure = AccuracyEvaluator.measure

    def differing(work, context):
        built = compile_model(work, context)
        if work.uncompiled != bold.uncompiled:
            return built
        verification = built.history.verification.model_copy(update={"status": "differs"})
        return replace(built, history=built.history.model_copy(update={"verification": verification}))

    def worse_when_compiled(self, model, *, compiled=False):
        found = measure(self, model, compiled=compiled)
        return replace(found, value=found.value - compiled)

    monkeypatch.setattr("npu_gate.stages.compress.compile_model", differing)
    monkeypatch.setattr(AccuracyEvaluator, "measure", worse_when_compiled)
    work, verdict = run(**settings, skip_methods="gelu")  # a harmless change, so that the first result is not reused
    assert verdict.passed
    assert verdict.compression.methods
    assert work.uncompiled != bold.uncompiled


def test_samples_that_shaped_the_weights_never_judge_them(run, saved, model, monkeypatch):
    x, judged = labelled_samples(model, 128, 7)["x"], []
    same = {"calibration": saved({"x": x}, "one.npz"), "evaluation": saved({"x": x[::-1]}, "other.npz")}
    measure = AccuracyEvaluator.measure

    def differing(work, context):
        built = compile_model(work, context)
        verification = built.history.verification.model_copy(update={"status": "differs"})
        return replace(built, history=built.history.model_copy(update={"verification": verification}))

    def worse_on_unseen_samples(self, model, *, compiled=False):
        found = measure(self, model, compiled=compiled)
        judged.append(len(self.data))
        return replace(found, value=found.value - 50 * (compiled and len(self.data) < len(x)))

    monkeypatch.setattr("npu_gate.stages.compress.compile_model", differing)
    monkeypatch.setattr(AccuracyEvaluator, "measure", worse_on_unseen_samples)
    work, verdict = run(**same, compress="max", minimise="flash", max_accuracy_drop=1, verify=True)
    assert set(judged) == {64, 128}
    assert len(verdict.compression.frontier) > 2
    assert work.uncompiled == model
    assert any("judged on the other 64" in note for note in work.history.notes)


def test_a_search_that_was_killed_resumes(run, monkeypatch, caplog):
    settings = {"compress": "max", "minimise": "flash", "max_accuracy_drop": 2, "skip_methods": "low_rank"}
    version = Compressor.version

    def evicted(self, *request):
        if len(self.state.finished) == 2:
            raise KeyboardInterrupt
        return version(self, *request)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Compressor, "version", evicted)
        run(**settings)
    with caplog.at_level("INFO"):
        work, verdict = run(**settings)
    assert "Resuming the compression search after candidate 2" in caplog.text
    assert work.prebuilt
    assert verdict.accuracy.drop <= verdict.compression.drop_upper_bound <= 2
    assert not any("low-rank" in point.label for point in verdict.compression.frontier)


def test_fixed_targets_are_reported_by_layer(run):
    layers = run(sparsity=0.5, clusters=16)[1].compression.layers
    assert [(layer.sparsity >= 0.5, layer.distinct_values <= 16) for layer in layers] == [(True, True)] * 2


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"compress": "max"}, "--max-accuracy-drop"),
        ({"compress": "max", "max_accuracy_drop": 1, "calibration": None}, "--calibration"),
        ({"compress": "max", "sparsity": 0.5}, "contradicts"),
        ({"layers": ["conv"]}, "--layers"),
        ({"training_effort": 2}, "--no-fine-tune"),
        ({"skip_methods": "low-rnak"}, "low-rank"),
        ({"skip_methods": "gelu", "sparsity": 0.5}, "steer the search"),
    ],
)
def test_contradictions_are_refused(run, settings, said):
    with pytest.raises(InputError, match=said):
        run(**settings)
