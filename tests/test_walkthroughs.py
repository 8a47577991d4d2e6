"""Runs the manual's walkthroughs as they stand."""

import pytest

import npu_gate
from tests.support.command import read_report
from tests.support.corpus import corpus_file
from tests.support.orchestrators import Airflow
from tests.support.pages import examples, run_example
from tests.support.pytorch import torch_path

pytestmark = pytest.mark.integration


def example(language, word):
    (text,) = [text for text in examples("walkthroughs.md", language) if word in text]
    return text


def test_a_yolo_onto_a_grove_vision_ai_v2(tmp_path):
    (tmp_path / "yolo.tflite").symlink_to(corpus_file("models/yolov8n_192.tflite"))
    for entry in corpus_file("data/coco").iterdir():
        (tmp_path / entry.name).symlink_to(entry)
    run_example(example("sh", "himax-we2"), "sh", tmp_path)
    report = read_report(tmp_path / "yolo")
    assert report["accuracy"]["metric"] == "map50_95" and report["figures"]["accuracy"] > 18


def test_a_keras_regressor_through_airflow(tmp_path):
    airflow = Airflow(tmp_path / "airflow")
    (airflow.home / "dags/sensor.py").write_text(example("python", "keras"))
    done = airflow.test("sensor", SENSOR_WORK=str(tmp_path))
    assert done.returncode == 0, done.stdout[-3000:]
    npu_gate.fetch(tmp_path / "registry", tmp_path / "release")
    accuracy = read_report(tmp_path / "release")["accuracy"]
    assert accuracy["metric"] == "mae" and 0 < accuracy["value"] <= 0.1


def test_a_pytorch_classifier_through_kubeflow(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", torch_path(tmp_path / "torch"))
    run_example(example("python", "torch"), "python", tmp_path)
    (version,) = npu_gate.versions(tmp_path / "registry")
    assert version.manifest.figures["accuracy"] >= 90
