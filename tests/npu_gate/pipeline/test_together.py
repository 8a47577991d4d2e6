"""Several models on one chip."""

import json

import pytest

import npu_gate
from npu_gate import GateFailed, InputError, Settings
from npu_gate.pipeline.steps import Step
from npu_gate.workspace.branches import plan_branches
from tests.support.builder import GraphBuilder
from tests.support.models import classifier
from tests.support.releases import QUICK


@pytest.fixture
def models(saved):
    return [saved(classifier(size=24), "detector.tflite"), saved(classifier(channels=8), "2nd-stage.tflite")]


@pytest.fixture
def run(models, tmp_path):
    def run(models=models, **settings):
        return npu_gate.run(models, tmp_path / "out", Settings.of(**QUICK | {"together": True} | settings), check=False)

    return run


def test_time_and_flash_add_up_and_the_arena_is_shared(run, tmp_path):
    outcome = run(runs_per_frame="2nd-stage=3", publish=tmp_path / "registry")
    (product,), (first, second) = outcome.products, (report.figures for report in outcome.reports)
    assert product.figures.cycles == first.cycles + 3 * second.cycles
    assert product.figures.flash_bytes == first.flash_bytes + second.flash_bytes
    assert first.sram_bytes < product.figures.sram_bytes == product.arena_bytes < first.sram_bytes + 1024
    names = {file.name for file in (tmp_path / "out/firmware").iterdir()}
    assert {"detector_data.c", "model_2nd_stage_data.c"} <= names
    assert [name for name in names if "resolver" in name] == ["model_resolver.h"]
    assert [entry.model for entry in outcome.published] == ["detector", "2nd-stage", "together"]
    npu_gate.fetch(tmp_path / "registry/together", tmp_path / "fetched")
    assert {file.name for file in (tmp_path / "fetched/firmware").iterdir()} == names


@pytest.mark.parametrize(
    ("setting", "figure"), [("max_sram", "sram_bytes"), ("max_flash", "flash_bytes"), ("max_cycles", "cycles")]
)
def test_models_that_each_fit_fail_if_they_do_not_fit_together(setting, figure, run, tmp_path):
    need = getattr(run().products[0].figures, figure)
    assert run(**{setting: need}).passed
    outcome = run(**{setting: need - 1}, publish=tmp_path / "registry")
    assert [row.passed for row in outcome.matrix.rows] == [True, True, False]
    assert not (tmp_path / "out/firmware").exists() and not (tmp_path / "registry").exists()
    assert 'failures="1"' in (tmp_path / "out/junit.xml").read_text()
    with pytest.raises(GateFailed, match="All together"):
        npu_gate.publish(tmp_path / "out", tmp_path / "registry")
    with pytest.raises(InputError, match="no verdict on them all"):
        npu_gate.publish(tmp_path / "out/detector", tmp_path / "registry")


def test_spare_sram_goes_to_the_weights_that_gain_most_by_it(run, saved):
    def dense(seed):
        builder = GraphBuilder(seed=seed)
        return builder.build(builder.dense(builder.input((1, 256)), 128))

    models = [saved(dense(0), "rare.tflite"), saved(dense(1), "frequent.tflite")]
    outcome = run(models, target="himax-we2-sdk", max_sram="56KiB", runs_per_frame={"frequent": 5})
    assert outcome.passed and [report.target.copies_weights for report in outcome.reports] == [False, True]


def test_an_optional_target_that_the_models_overfill_publishes_none_of_them(run, saved, tmp_path):
    need = run().products[0].figures.flash_bytes
    small = saved(f'npu = "ethos-u55-128"\nsram = "1MiB"\nflash = {need - 1}'.encode(), "small.toml")
    outcome = run(optional_target=small, publish=tmp_path / "registry")
    assert outcome.passed and {entry.target for entry in outcome.published} == {"ethos-u55-128"}
    assert json.loads((tmp_path / "out/together/small/together.json").read_text())["passed"] is False


def test_steps_give_the_same_verdict_and_need_the_settings_for_it(run, models, tmp_path):
    settings, work = Settings.of(**QUICK, together=True), tmp_path / "work"
    branches = tuple(plan_branches([model.stem for model in models], settings))
    Step("quantise", tuple(map(str, models)), f"{work}/quantise", settings).run()
    for branch in branches:
        for before, stage in (("quantise", "compress"), ("compress", "compile"), ("compile", "gate")):
            Step(stage, (f"{work}/{before}",), f"{work}/{stage}", settings, (branch,)).run()
    with pytest.raises(InputError, match="no verdict on them all"):
        Step("verdict", (f"{work}/gate",), f"{work}/out", Settings(), branches).run()
    assert Step("verdict", (f"{work}/gate",), f"{work}/out", settings, branches).run()["passed"]
    assert (work / "out/together.json").read_text() == run().products[0].to_json()


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (1, {}, "two or more"),
        (2, {"runs_per_frame": "detecter=2"}, "detector"),
        (2, {"runs_per_frame": "detector=2", "together": False}, "no effect"),
    ],
)
def test_mistakes_are_named(count, settings, message, run, models):
    with pytest.raises(InputError, match=message):
        run(models[:count], **settings)
