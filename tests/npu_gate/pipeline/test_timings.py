import pytest

from npu_gate import InputError
from tests.support.models import classifier
from tests.support.reports import judged


@pytest.fixture
def table(tmp_path):
    """Of a board on which two models take twice their estimate, and a third 2.2 times. One is a run's folder."""
    lines = ["model,measured"]
    for channels, ratio, name in ((8, 2, "8.tflite"), (24, 2, "24.tflite"), (32, 2.2, "32")):
        (tmp_path / f"{channels}.tflite").write_bytes(classifier(channels))
        lines.append(f"{name},{judged(classifier(channels), tmp_path / str(channels)).figures.latency_ms * ratio} ms")
    (tmp_path / "timings.csv").write_text("\n".join(lines))
    return tmp_path / "timings.csv"


def test_a_model_that_passes_on_the_estimate_fails_on_the_boards_timings(table):
    estimate = judged(classifier()).figures.cycles
    plain, calibrated = (judged(classifier(), max_cycles=int(1.2 * estimate), measurements=m) for m in (None, table))
    assert plain.passed and plain.budgets[-1].within_error
    assert any("--measurements" in advice.text for advice in plain.advice)
    assert not calibrated.passed and not calibrated.budgets[-1].within_error
    assert calibrated.figures.cycles == pytest.approx(estimate * (2 * 2 * 2.2) ** (1 / 3) * 1.1, abs=2)
    assert sum(layer.cycles for layer in calibrated.layers) == pytest.approx(calibrated.figures.cycles, rel=0.01)
    assert calibrated.estimate.known_error_percent == 10 and "leave-one-out" in calibrated.estimate.calibration


def test_timings_from_another_npu_are_refused(table):
    with pytest.raises(InputError, match="compiled for ethos-u55-128"):
        judged(classifier(), target="ethos-u55-256", measurements=table)
