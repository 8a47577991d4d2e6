"""Several models and targets, in one process and as an orchestrator's steps."""

import json
from xml.etree import ElementTree

import fsspec
import pytest

import npu_gate
from npu_gate import GateFailed, InputError, Settings
from npu_gate.cli import main
from npu_gate.pipeline.steps import Step
from npu_gate.workspace.branches import plan_branches
from tests.support.releases import QUICK, latest, small_model

U55, U65 = "ethos-u55-128", "ethos-u65-256"
NO_DRAM = {"max_dram": 0}  # which only the U65's system needs


@pytest.fixture
def model(saved):
    return saved(small_model())


@pytest.fixture
def run(model, tmp_path):
    def run(models=model, out=tmp_path / "out", **settings):
        return npu_gate.run(models, out, Settings.of(**QUICK | {"publish": tmp_path / "registry"} | settings))

    return run


def test_every_model_is_built_for_every_target(run, model, saved, tmp_path):
    settings = {"target": [U55, U65], "baseline": tmp_path / "registry"}
    models = [model, saved(small_model(1), "other one.tflite")]
    outcome = run(models, allow_first_release=True, **settings)
    folders = [f"{name}/{target}" for name in ("given", "other-one") for target in (U55, U65)]
    assert [row.folder for row in outcome.matrix.rows] == folders
    assert all(f'href="./{folder}/report.html"' in (tmp_path / "out/report.html").read_text() for folder in folders)
    assert latest(tmp_path / "registry/other-one") == [report.sha256 for report in outcome.reports[2:]]
    assert all(report.baseline.version == report.sha256 for report in run(models, **settings).reports)


def test_one_required_failure_stops_all_publishing(run, tmp_path):
    with pytest.raises(GateFailed, match=f"{U65}: DRAM"):
        run(target=[U55, U65], **NO_DRAM)
    summary = tmp_path / "out/summary.json"
    assert [row["passed"] for row in json.loads(summary.read_text())["rows"]] == [True, False]
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("failures") == "1"
    with pytest.raises(GateFailed):
        npu_gate.publish(tmp_path / "out", tmp_path / "registry")
    summary.write_text(summary.read_text().replace('"passed": false', '"passed": true'))
    with pytest.raises(InputError, match="does not match the reports"):
        npu_gate.publish(tmp_path / "out", tmp_path / "registry")
    assert not (tmp_path / "registry").exists()


@pytest.mark.parametrize("trouble", [NO_DRAM, {"baseline": "broken", "allow_first_release": True}])
def test_an_optional_target_cannot_fail_the_run(trouble, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken" / U65).mkdir(parents=True)
    (tmp_path / "broken" / U65 / "latest.json").write_text("{")
    outcome = run(optional_target=U65, **trouble)
    assert [row.passed for row in outcome.matrix.rows] == [True, False] and outcome.matrix.rows[1].reasons
    assert [entry.target for entry in outcome.published] == [U55]
    junit = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    missed = [case for case in junit.iterfind(".//testcase[skipped]") if case.get("name") != "simulation"]
    assert (junit.get("failures"), junit.get("errors"), len(missed)) == ("0", "0", 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optional_target": "ethos-u65-265"}, "Did you mean"),
        ({"optional_target": U55}, "Two targets"),
        ({"target": [U55, "ETHOS_U55_128"]}, "Two targets"),
        ({"target": [], "optional_target": U55}, "Name a target"),
        ({"publish": "nowhere://registry"}, "Cannot open"),
    ],
)
def test_mistakes_stop_the_run_before_it_builds(settings, message, run, tmp_path):
    with pytest.raises(InputError, match=message):
        run(**settings)
    assert not list(tmp_path.rglob("model_vela.tflite"))


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_a_reused_output_shows_no_earlier_pass_and_keeps_other_files(scheme, run, model, tmp_path):
    out = f"{scheme}{tmp_path}/out"
    store, root = fsspec.url_to_fs(out)

    def names():
        return {name.removeprefix(f"{root}/") for name in store.find(root)}

    run(out=out, target=[U55, U65])
    store.pipe_file(f"{root}/{U55}/notes.txt", b"mine")
    assert main(["run", str(model), "--out", out, "--max-srma", "1"]) == 2
    assert not [name for name in names() if "report" in name or "summary" in name or "junit" in name]
    run(out=out)
    assert "report.json" in names() and {name for name in names() if "ethos" in name} == {f"{U55}/notes.txt"}


def test_the_command_prints_one_table(model, tmp_path, capsys):
    words = ["run", str(model), "--out", str(tmp_path / "out"), "--search", "off", "--target", U55, "--target", U65]
    assert main([*words, "--max-dram", "0"]) == 3
    assert "Failed: 1 of 2 required builds passed" in capsys.readouterr().out
    assert main([*words, "--json"]) == 0
    assert [row["target"] for row in json.loads(capsys.readouterr().out)["rows"]] == [U55, U65]


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_steps_give_what_one_run_gives(scheme, run, model, tmp_path):
    (tmp_path / "broken" / U65).mkdir(parents=True)
    (tmp_path / "broken" / U65 / "latest.json").write_text("{")
    given = {"optional_target": U65, "baseline": tmp_path / "broken", "allow_first_release": True}
    given |= {"sparsity": 0.3, "waive": "fidelity"}
    settings, work = Settings.of(**QUICK | given), f"{scheme}{tmp_path}/work"
    branches = plan_branches([""], settings)

    def step(stage, source, *chosen):
        return Step.from_json(Step(stage, (source,), f"{work}/{stage}", settings, chosen).to_json()).run()

    step("quantise", str(model))
    for branch in reversed(branches):
        with pytest.raises(InputError):  # a branch that has not run is not left out
            step("verdict", f"{work}/gate", *branches)
        for before, stage in (("quantise", "compress"), ("compress", "compile"), ("compile", "gate")):
            step(stage, f"{work}/{before}", branch)
    assert step("verdict", f"{work}/gate", *branches) == {"passed": True, "reasons": []}
    outcome = run(**given)
    with fsspec.open(f"{work}/verdict/summary.json") as file:
        assert file.read().decode() == outcome.matrix.to_json()
    assert step("publish", f"{work}/verdict") == {"versions": {U55: outcome.reports[0].sha256[:12]}}
    with pytest.raises(InputError, match="several builds"):
        _ = outcome.report


def test_a_step_for_a_container_holds_no_credentials():
    with pytest.raises(InputError, match="holds credentials") as raised:
        Step("quantise", ("https://me:hidden@127.0.0.1/model.tflite",), "out", Settings()).to_json()
    assert "hidden" not in str(raised.value)
