import numpy as np
import pytest
from scipy.special import expit, softmax

from npu_core.support.errors import InputError
from npu_core.tasks import measure_fidelity
from tests.support.tasks import graph_of, measured, task_for


def in_8_bits(values):
    step = np.ptp(values) / 255
    return (values / step).round() * step


def test_one_vector_is_not_therefore_a_classifier(tmp_path):
    values = np.random.default_rng(0).normal(size=(100, 4))
    assert measured(tmp_path, values / 2, values).value == pytest.approx(75, abs=1)
    agreement = measured(tmp_path, softmax(values / 2, axis=1), softmax(values, axis=1), last="SOFTMAX")
    assert (agreement.metric, agreement.value, agreement.percent) == ("agreement", 100, None)


@pytest.mark.parametrize("seed", range(20))
def test_no_part_of_an_output_hides_behind_a_larger_one(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([5, 12, 40], random.integers(1, 4)))
    axis, values = random.integers(len(shape)), random.normal(size=(30, *shape))
    small = np.arange(shape[axis]).reshape((-1,) + (1,) * (len(shape) - 1 - axis)) >= random.integers(1, shape[axis])
    original = np.where(small, values, 300 * values + 500)
    assert measured(tmp_path, in_8_bits(original), original).fidelity.is_ruined
    assert measured(tmp_path, in_8_bits(original), original).value < 50
    assert not measured(tmp_path, in_8_bits(values), values).fidelity.is_ruined


def test_a_large_mean_does_not_hide_the_loss_of_what_varies(tmp_path):
    pressure = 101_300 + np.random.default_rng(0).normal(size=(50, 1))
    assert measured(tmp_path, np.full_like(pressure, 101_300), pressure).fidelity.is_ruined


def test_a_small_output_is_not_drowned_and_is_named(tmp_path):
    boxes, scores = np.random.default_rng(0).normal(size=(2, 50, 1, 30, 4)) * np.reshape([1000, 1], (2, 1, 1, 1, 1))
    fidelity = measure_fidelity(
        task_for(tmp_path, graph_of((1, 30, 4), (1, 30, 4))), [boxes, 0 * scores], [boxes, scores]
    )
    assert fidelity.is_ruined and "output 1" in fidelity.part


def test_rare_classes_and_idle_units_that_round_to_zero_are_no_ruin_but_lost_peaks_are(tmp_path):
    random = np.random.default_rng(0)
    scores = expit(2 * random.normal(size=(40, 200, 30)) - np.linspace(6, 16, 30))
    assert not measured(tmp_path, np.floor(scores * 256) / 256, scores, last="LOGISTIC").fidelity.is_ruined
    assert measured(tmp_path, np.minimum(scores, 0.05), scores, last="LOGISTIC").fidelity.is_ruined
    units = np.maximum(random.normal(size=(100, 64)) - np.linspace(-1, 3.5, 64), 0)
    assert not measured(tmp_path, in_8_bits(units), units).fidelity.is_ruined


def test_constant_outputs_are_no_ruin(tmp_path):
    anchors = np.tile(np.random.default_rng(0).random((1, 20, 4)), (30, 1, 1))
    assert not measured(tmp_path, in_8_bits(anchors), anchors).fidelity.is_ruined
    assert measured(tmp_path, 0 * anchors, anchors).fidelity.is_ruined


def test_near_ties_cost_nothing_and_a_rare_class_cannot_vanish(tmp_path):
    tied = 0.5 + 0.001 * np.random.default_rng(0).normal(size=(200, 1)) * [1, -1]
    assert measured(tmp_path, tied[:, ::-1], tied, last="SOFTMAX").fidelity.value > 95
    wake_word = np.eye(2)[(np.arange(500) % 100 == 0).astype(int)]
    deaf = measured(tmp_path, np.eye(2)[np.zeros(500, int)], wake_word, last="SOFTMAX")
    assert deaf.value == 99 and deaf.fidelity.is_ruined


def test_an_original_with_one_answer_is_doubted(tmp_path):
    assert "class 1 for every sample" in measured(tmp_path, np.tile([0.1, 0.9], (50, 1)), last="SOFTMAX").doubt


def test_outputs_that_were_split_are_joined_again(tmp_path):
    whole, task = np.random.default_rng(0).normal(size=(20, 1, 30, 7)), task_for(tmp_path, graph_of((1, 30, 7)))
    assert measure_fidelity(task, [whole[..., :4], whole[..., 4:]], [whole]).value == 100
    with pytest.raises(InputError, match="cannot be compared"):
        measure_fidelity(task, [whole[..., :4]], [whole])


def test_outputs_that_are_not_numbers_never_pass(tmp_path):
    values = np.ones((20, 1, 3))
    assert measure_fidelity(task_for(tmp_path, graph_of((1, 3))), [values * np.nan], [values]).is_ruined
    with pytest.raises(InputError, match="not a number"):
        measured(tmp_path, values * np.nan, values)


def test_a_spectrum_that_the_samples_hardly_change_is_held_to_its_pattern(tmp_path):
    random = np.random.default_rng(0)
    spectra = random.normal(-30, 6, 200) + random.normal(0, 0.05, (30, 200))
    assert not measured(tmp_path, in_8_bits(spectra), spectra).fidelity.is_ruined
    assert measured(tmp_path, spectra + random.normal(size=200), spectra).fidelity.is_ruined
