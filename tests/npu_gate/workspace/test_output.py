import json

import pytest

from npu_gate import InputError
from npu_gate.workspace.output import LEDGER, OutputFolder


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
    folder = OutputFolder(tmp_path)
    folder.write({"report.json": b"1", "model.tflite": b"2"})
    folder.clear(tmp_path)
    assert names(tmp_path) == {"model.tflite"}


def test_a_ledger_cannot_point_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "out/link").symlink_to(tmp_path)
    (tmp_path / "out" / LEDGER).write_text(json.dumps(["../precious", str(tmp_path / "precious"), "link/precious"]))
    OutputFolder(tmp_path / "out").clear()
    assert (tmp_path / "precious").exists()
