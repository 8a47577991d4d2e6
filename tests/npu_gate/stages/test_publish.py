import json

import pytest

import npu_gate
from npu_gate import GateFailed, InputError, ToolError
from tests.support import releases
from tests.support.pages import examples, run_example
from tests.support.releases import TARGET, judged, latest, small_model


@pytest.fixture
def out(tmp_path):
    judged(tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def registry(tmp_path):
    return tmp_path / "registry"


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_publish_list_fetch_and_roll_back(scheme, registry, tmp_path):
    releases.check_life_cycle(f"{scheme}{registry}", tmp_path)


def test_eight_publishers_at_once(registry, tmp_path):
    releases.check_eight_publishers(registry, tmp_path)


def test_a_publisher_killed_at_any_point(registry, tmp_path):
    releases.check_killed_publisher(registry, tmp_path, stride=11)


@pytest.mark.parametrize("claims", [{}, {"passed": True}, {"passed": True, "violations": []}])
def test_a_failed_verdict_is_refused_whatever_it_claims(claims, out, registry):
    judged(out, max_sram=100)
    edit(out / "report.json", lambda report: report.update(claims))
    with pytest.raises(GateFailed):
        npu_gate.publish(out, registry)
    assert not registry.exists()


def test_every_file_of_the_verdict_is_checked(out, registry):
    for name in json.loads((out / "report.json").read_text())["artifacts"]:
        before = (out / name).read_bytes()
        (out / name).write_bytes(before + b" ")
        with pytest.raises(InputError, match="not the file that the gate judged"):
            npu_gate.publish(out, registry)
        (out / name).write_bytes(before)
    assert not registry.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: report.update(sha256="0" * 64), "not the file that the gate judged"),
        (lambda report: report["target"].update(npu="ethos-u55-256"), "is built for ethos-u55-128"),
        (lambda report: report["artifacts"].update({"../other": "0" * 64}), "outside its folder"),
        (lambda report: report.pop("figures"), "damaged"),
    ],
)
def test_a_report_that_does_not_belong_to_the_model_is_refused(change, message, out, registry):
    edit(out / "report.json", change)
    with pytest.raises(InputError, match=message):
        npu_gate.publish(out, registry)


def test_another_target_and_an_unjudged_folder_are_refused(out, registry):
    with pytest.raises(InputError, match="judged for ethos-u55-128"):
        npu_gate.publish(out, registry, target="ethos-u85-256")
    with pytest.raises(InputError, match=r"no report\.json"):
        npu_gate.publish(out.parent, registry)


def test_a_damaged_version_is_neither_fetched_nor_made_latest(out, registry, tmp_path):
    first = npu_gate.publish(out, registry)[0]
    judged(tmp_path / "second", 1)
    second = npu_gate.publish(tmp_path / "second", registry)[0]
    (registry / TARGET / "versions" / first.version / "model_vela.tflite").write_bytes(b"rotten")
    for action in (
        lambda: npu_gate.fetch(registry, tmp_path / "fetched", version=first.version),
        lambda: npu_gate.rollback(registry),
        lambda: npu_gate.publish(out, registry),
    ):
        with pytest.raises(ToolError, match="does not match its SHA-256"):
            action()
    assert latest(registry) == [second.version] and not (tmp_path / "fetched").exists()


def test_a_manifest_may_gain_fields_but_not_a_format_or_a_way_out(out, registry, tmp_path):
    npu_gate.publish(out, registry)
    (manifest,) = registry.rglob("manifest.json")
    edit(manifest, lambda content: content.update(added_later=1))
    assert npu_gate.fetch(registry, tmp_path / "fetched").format == 1
    edit(manifest, lambda content: content["files"].update({"../escaped": content["files"]["report.json"]}))
    with pytest.raises(ToolError, match="leads out of its folder"):
        npu_gate.fetch(registry, tmp_path / "fetched")
    edit(manifest, lambda content: content.update(format=2))
    with pytest.raises(InputError, match="Upgrade"):
        npu_gate.versions(registry)


def test_a_registry_in_format_1_stays_readable(registry, tmp_path):
    """Written out here, so that a change to the records cannot change the test with it."""
    digest = "9372c470eeadd5ecd9c3c74c2b3cb633f8e2f2fad799250a0f70d652b6b825e4"
    version = registry / "board" / "versions" / digest
    version.mkdir(parents=True)
    (version / "model_vela.tflite").write_bytes(b"model")
    manifest = {"format": 1, "version": digest, "target": "board", "npu": TARGET, "source": "a.tflite"}
    manifest |= {"published_at": "2026-01-01T00:00:00.000000+00:00", "figures": {"cycles": None}, "conditions": {}}
    manifest["files"] = {"model_vela.tflite": {"path": "model_vela.tflite", "sha256": digest, "size_bytes": 5}}
    (version / "manifest.json").write_text(json.dumps(manifest))
    (registry / "board/latest.json").write_text(json.dumps({"format": 1, "version": digest, "earlier": []}))
    assert npu_gate.fetch(registry, tmp_path / "fetched").source == "a.tflite"


@pytest.mark.integration
def test_the_manual(saved, tmp_path):
    saved(small_model(0), "model.tflite")
    saved(small_model(1), "retrained.tflite")
    for language in ("sh", "python"):
        for text in examples("publishing.md", language):
            if "://" not in text:  # the stores' own tests run those
                run_example(text, language, tmp_path)
    assert (tmp_path / "release/model_vela.tflite").is_file()


def test_racing_publishers_forget_no_release(tmp_path):
    releases.check_no_release_is_forgotten(tmp_path / "registry", tmp_path)
