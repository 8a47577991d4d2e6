"""What npu-gate 0.1 stored still opens whole: a registry, an output folder and a stage folder."""

import json
import tarfile

import pytest

import npu_gate
from npu_gate import InputError, Report, Settings
from npu_gate.report.html import render_html
from tests.support.command import npu_gate as command
from tests.support.corpus import corpus_file


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(corpus_file("../released-278ecfd.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def holds(whole, part):
    """Whether every value in `part` is in `whole`, which may have more fields."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return len(whole) == len(part) and all(map(holds, whole, part)) if isinstance(part, list) else whole == part


def test_a_report_loses_no_field_and_is_still_a_page(stored):
    for path in stored.rglob("report.json"):
        report = Report.model_validate_json(path.read_bytes())
        assert holds(json.loads(report.to_json()), json.loads(path.read_bytes()))
        assert report.sha256 in render_html(report)


def test_versions_can_be_listed_fetched_and_rolled_back(stored):
    registry = stored / "registry"
    newer, older = npu_gate.versions(registry)
    assert (newer.is_latest, older.is_latest) == (True, False)
    for version in (newer, older):
        manifest = npu_gate.fetch(registry, stored / "fetched", version=version.manifest.version)
        folder = registry / manifest.target / "versions" / manifest.version
        for name, file in manifest.files.items():
            assert (stored / "fetched" / name).read_bytes() == (folder / file.path).read_bytes()
    assert npu_gate.rollback(registry).version == older.manifest.version
    assert not npu_gate.publish(stored / "out", registry)[0].is_new
    assert npu_gate.rollback(registry).version == older.manifest.version


def test_a_version_is_a_baseline_for_its_own_model(stored):
    settings = Settings.of(target="ethos-u55-128", baseline=stored / "registry", publish=stored / "registry")
    outcome = npu_gate.run(stored / "out/original.tflite", stored / "new", settings)
    assert outcome.report.baseline.version and outcome.published


def test_an_output_folder_is_published_and_keeps_its_budget(stored):
    assert npu_gate.publish(stored / "out", stored / "other")[0].is_new
    assert command("gate", stored / "out", "--max-srma", 1).returncode == 2
    report = npu_gate.gate(stored / "out", Settings(), stored / "out")
    assert (report.budgets[0].budget, report.budgets[0].limit) == ("sram_bytes", 65536)


def test_an_output_folder_is_reused_but_an_edit_in_it_is_kept(stored):
    model, settings = stored / "compiled/original.tflite", Settings.of(target="ethos-u55-128", search="off")
    header = stored / "out/firmware/model_data.h"
    header.write_text(text := header.read_text() + "/* mine */\n")
    for _ in range(2):
        with pytest.raises(InputError, match="has changed since"):
            npu_gate.run(model, stored / "out", settings)
    assert header.read_text() == text
    header.unlink()
    assert npu_gate.run(model, stored / "out", settings).passed


def test_a_stage_folder_is_judged(stored):
    report = npu_gate.gate(stored / "compiled", Settings(), stored / "compiled")
    assert report.verification.status == "identical" and report.compiler.arguments and report.schedule
