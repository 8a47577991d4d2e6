import numpy as np
import pytest
from scipy.stats import binomtest

from npu_core.accuracy import measure_accuracy
from npu_core.support.errors import InputError


def scores(classes, count=4):
    return [np.eye(count, dtype=np.float32)[classes][:, None]]


LABELS = np.arange(300) % 4


def test_top1_its_interval_and_a_drop_of_exactly_one_point():
    before, after = LABELS.copy(), LABELS.copy()
    before[:29], after[:32] = (LABELS[:29] + 1) % 4, (LABELS[:32] + 1) % 4
    accuracy = measure_accuracy(scores(after), scores(before), LABELS)
    assert (accuracy.metric, accuracy.agreement) == ("top1", 99.0)
    assert accuracy.drop == 1
    assert np.array(accuracy.interval) / 100 == pytest.approx(
        binomtest(268, 300).proportion_ci(method="wilson"), abs=1e-6
    )
    assert accuracy.drop_error == pytest.approx(100 * np.sqrt(0.01 * 0.99 / 299))


def test_without_labels_a_classifier_is_held_to_the_original():
    accuracy = measure_accuracy(scores(np.r_[LABELS[:270], (LABELS[270:] + 1) % 4]), scores(LABELS))
    assert (accuracy.metric, accuracy.value, accuracy.drop) == ("agreement", 90, 10)


def test_other_models_are_held_to_their_signal_and_a_small_output_is_not_drowned():
    random = np.random.default_rng(0)
    boxes, confidences = 1000 * random.normal(size=(50, 1, 30, 4)), random.normal(size=(50, 1, 30))
    accuracy = measure_accuracy([boxes * 1.1, confidences * 1.1], [boxes, confidences])
    assert (accuracy.metric, accuracy.snr_db, accuracy.drop) == ("signal", pytest.approx(20), pytest.approx(1))
    assert measure_accuracy([boxes, 0 * confidences], [boxes, confidences]).value == pytest.approx(50)


def test_a_map_of_labels_is_scored_by_position():
    labels = np.random.default_rng(0).integers(0, 3, (5, 4, 4))
    outputs = [np.eye(3)[labels][:, None]]
    labels[:, 0] = (labels[:, 0] + 1) % 3
    assert measure_accuracy(outputs, outputs, labels).value == 75


def test_the_users_metric_is_used_and_may_not_be_nan():
    outputs = scores(LABELS)
    assert measure_accuracy(outputs, outputs, LABELS, lambda out, y: out[0][:, 0, 0] > 0).value == 25
    with pytest.raises(InputError, match="not a number"):
        measure_accuracy(outputs, outputs, LABELS, lambda out, y: float("nan"))


def test_labels_that_do_not_suit_are_refused():
    with pytest.raises(InputError, match="4 classes"):
        measure_accuracy(scores(LABELS), scores(LABELS), LABELS + 1)
