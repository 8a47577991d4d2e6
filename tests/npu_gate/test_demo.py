import json
from importlib.util import find_spec

from npu_gate.cli import main
from npu_gate.demo import train_digits
from tests.support.corpus import require


def test_the_demo_trains_passes_and_publishes(tmp_path, capsys):
    require(find_spec("sklearn"), "the demo extra")
    assert main(["demo", "--out", str(tmp_path)]) == 0
    report = json.loads((tmp_path / "build/report.json").read_text())
    assert report["passed"]
    assert report["figures"]["accuracy"] > 95
    assert list(tmp_path.glob("registry/*/versions/*/model_vela.tflite"))
    assert "PASSED" in capsys.readouterr().out
    assert train_digits(tmp_path / "again").model.read_bytes() == (tmp_path / "trained/digits.tflite").read_bytes()
