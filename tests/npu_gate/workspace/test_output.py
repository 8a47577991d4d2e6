import json

import pytest

import npu_gate
from npu_gate import InputError, Settings
from npu_gate.stores.files import open_files
from npu_gate.workspace.output import LEDGER, OutputFolder
from tests.support.releases import QUICK, small_model


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} - {LEDGER}


def test_only_our_files_are_replaced_or_removed(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    folder = OutputFolder(tmp_path)
    folder.write({"report.json": b"1", "firmware/model.c": b"2"})
    (tmp_path / "firmware/main.c").write_text("mine")
    folder.write({"report.json": b"3"})
    assert names(tmp_path) == {"notes.txt", "firmware/main.c", "report.json"}
    folder.clear()
    assert names(tmp_path) == {"notes.txt", "firmware/main.c"}


def test_someone_elses_file_of_the_same_name_stops_the_write(tmp_path):
    (tmp_path / "model.tflite").write_text("mine")
    with pytest.raises(InputError, match=r"would replace your model\.tflite"):
        OutputFolder(tmp_path).write({"model.tflite": b"ours"})
    assert (tmp_path / "model.tflite").read_text() == "mine"


def test_clearing_keeps_an_input_but_never_a_verdict(tmp_path):
    OutputFolder(tmp_path).write({"report.json": b"1", "model.tflite": b"2"})
    OutputFolder(tmp_path, [tmp_path]).clear()
    assert names(tmp_path) == {"model.tflite"}


@pytest.mark.parametrize("place", ["{tmp}/out", "memory://edited"])
@pytest.mark.parametrize("name", ["firmware/model.c", "report.html"])
def test_a_file_that_the_user_edited_is_neither_removed_nor_replaced(name, place, tmp_path):
    location = place.format(tmp=tmp_path) + f"/{tmp_path.name}"
    folder = OutputFolder(location)
    folder.write({name: b"ours", "report.json": b"1"})
    open_files(location).write(name, b"edited")
    for change in (folder.clear, lambda: folder.write({name: b"new"}), lambda: folder.write({})):
        with pytest.raises(InputError, match="has changed since npu-gate wrote it"):
            change()
    assert (folder.read(name), folder.read("report.json")) == (b"edited", None)
    open_files(location).remove(name)
    folder.write({name: b"new"})


def test_an_input_may_be_written_again_only_as_it_is(tmp_path):
    OutputFolder(tmp_path).write({"vela.ini": b"1", "other": b"2"})
    folder = OutputFolder(tmp_path, [tmp_path / "vela.ini"])
    folder.clear()
    folder.write({"vela.ini": b"1"})
    with pytest.raises(InputError, match=r"would replace your vela\.ini"):
        folder.write({"vela.ini": b"2"})
    folder.write({})
    assert names(tmp_path) == {"vela.ini"}


def test_a_run_keeps_the_builds_that_its_measurements_name(saved, tmp_path):
    out, settings = tmp_path / "out", Settings.of(**QUICK)
    models = [saved(small_model(channels=channels), f"m{channels}.tflite") for channels in (8, 16, 32)]
    reports = npu_gate.run(models, out, settings).reports
    rows = [f"out/{model.stem},{r.figures.cycles * 2} cycles" for model, r in zip(models, reports, strict=True)]
    settings = settings.changed(measurements=saved("\n".join(["model,measured", *rows]).encode(), "timings.csv"))
    timed = {name for name in names(out) if "/" in name}
    assert npu_gate.run(models[0], out, settings).report.figures.cycles == pytest.approx(
        2 * reports[0].figures.cycles, 0.01
    )
    assert timed <= names(out)
    with pytest.raises(InputError, match=r"would replace your model_vela\.tflite"):
        npu_gate.run(models[0], out / "m16", settings)
    assert (out / "m16/model_vela.tflite").exists()


def test_a_ledger_cannot_point_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "out/link").symlink_to(tmp_path)
    (tmp_path / "out" / LEDGER).write_text(json.dumps(["../precious", str(tmp_path / "precious"), "link/precious"]))
    OutputFolder(tmp_path / "out").clear()
    assert (tmp_path / "precious").exists()
