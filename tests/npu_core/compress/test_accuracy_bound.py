"""By resampling: a candidate whose true drop is over the allowance ships at most one time in five."""

from dataclasses import replace

import numpy as np
import pytest

from npu_core.compress.accuracy_bound import SequentialTest, drop_upper_bound
from npu_core.compress.compressor import Compressor, Problem
from npu_core.compress.distortion_schedule import DistortionSchedule, Outlook
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import DEFAULTS, CompressionParameters
from npu_core.compress.plan.allocate import ModelCosts, Objective
from npu_core.compress.progress import Progress
from npu_core.compress.train.losses import SoftmaxDivergence, temperature_scaling
from npu_core.data import open_dataset
from npu_core.estimate import Judge
from npu_core.evaluate import Evaluator
from npu_core.graph import read_model
from npu_core.support.metrics import MAE, MAP50_95, TOP1
from npu_core.support.threads import serial_algebra
from npu_core.target import resolve_target
from npu_core.tasks import Accuracy, Fidelity
from npu_core.vela import VelaOptions
from tests.support.corpus import corpus_file, corpus_model

START = Accuracy(TOP1, 90, 90, 600, None, 0, 100, 200, Fidelity(100, 93, ""), 600)
ROUNDS = 400
MOST_OFTEN = 0.2 + 2.5 * np.sqrt(0.2 * 0.8 / ROUNDS)


def overrun_share(losses, forecasts, allowed, samples, random):
    """How often a true drop over `allowed` ships. `losses` are each candidate's points lost on each of a population."""
    overruns, start = 0, replace(START, samples=samples)
    for _ in range(ROUNDS):
        drawn, test, shipped = (
            losses[:, random.integers(losses.shape[1], size=samples)],
            SequentialTest(allowed, start),
            0,
        )
        for lost, truth, forecast in zip(drawn, losses.mean(axis=1), forecasts(), strict=True):
            accuracy = replace(start, value=90 - lost.mean(), drop_error=lost.std(ddof=1) / np.sqrt(samples))
            shipped = truth if test.judge(accuracy, forecast)[0] else shipped
        overruns += shipped > allowed
    return overruns / ROUNDS


def population(classes, spread, random, overconfidence=1.0, noises=(0.2, 0.3, 0.4, 0.5, 0.6)):
    """The losses of ever noisier copies of a classifier, and what the forecast says of each."""
    logits = random.normal(0, spread, (40_000, classes)).astype("f")
    labels = (logits / overconfidence + random.gumbel(size=logits.shape)).argmax(axis=1)
    divergence, right = SoftmaxDivergence.fitted(logits, 1, 2), logits.argmax(axis=1) == labels
    copies = [logits + noise * random.standard_normal(logits.shape, "f") for noise in noises]
    losses = np.array([100.0 * right - 100.0 * (copy.argmax(axis=1) == labels) for copy in copies])
    distortions = np.array([divergence.compare([copy], [logits])[0] for copy in copies]) / len(logits)
    return losses, distortions * divergence.points_per_nat(logits)


@pytest.mark.parametrize(("classes", "spread"), [(2, 2), (10, 4), (60, 3)])
def test_the_forecast_is_right_for_a_calibrated_classifier(classes, spread):
    losses, forecasts = population(classes, spread, np.random.default_rng(0), noises=(0.6,))
    assert forecasts[0] == pytest.approx(losses.mean(), rel=0.25)


@pytest.mark.parametrize("overconfidence", [0.6, 1.2])
def test_labels_correct_the_forecast_for_a_miscalibrated_classifier(overconfidence):
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (60_000, 10)).astype("f")
    labels = (logits / overconfidence + random.gumbel(size=logits.shape)).argmax(axis=1)
    divergence, noisy = SoftmaxDivergence.fitted(logits, 1, 2), logits + 0.5 * random.standard_normal(logits.shape, "f")
    drop = 100 * (np.mean(logits.argmax(axis=1) == labels) - np.mean(noisy.argmax(axis=1) == labels))
    distortion = divergence.compare([noisy], [logits])[0] / len(logits)
    plain, scaled = (distortion * divergence.points_per_nat(logits[:2000], y) for y in (None, labels[:2000]))
    assert scaled == pytest.approx(drop, rel=0.25)
    assert (scaled > 1.5 * plain) if overconfidence < 1 else (scaled < plain)


def test_labels_of_another_model_do_not_lower_the_forecast():
    random = np.random.default_rng(0)
    assert temperature_scaling(random.normal(0, 3, (400, 10)), random.integers(10, size=400)) == 1


def test_a_pilot_gives_a_detector_a_forecast_only_if_its_drop_is_clear():
    start = replace(START, measure=MAP50_95, value=20, original=20, samples=200)
    schedule = DistortionSchedule(1, start, Outlook(is_detection=True), DEFAULTS)
    assert schedule.pilot_level
    assert schedule.forecast_loss(1) is None
    assert replace(schedule, start=replace(start, samples=5000)).pilot_level is None

    def piloted(drop):
        return schedule.with_pilot(10, start, replace(start, value=20 - drop, drop_error=0.8))

    assert piloted(1) == piloted(15) == schedule  # lost in the noise, and near all that there is to lose
    assert 0.5 < piloted(5).forecast_loss(1) < 1.5  # no less than in proportion
    assert piloted(5).forecast_loss(piloted(5).levels[-1]) == pytest.approx(DEFAULTS.piloted_levels[-1])


@pytest.mark.parametrize("samples", [100, 600, 3000])
@pytest.mark.parametrize("witness", ["labels alone", "a doubtful forecast"])
def test_the_allowance_holds_in_the_worst_case(witness, samples):
    random = np.random.default_rng(samples)
    losses, forecasts = population(10, 4, random, overconfidence=1.2)
    truths = losses.mean(axis=1)

    def foretold():
        if witness == "labels alone":
            return [None] * len(truths)
        return truths / max(1 + DEFAULTS.forecast_doubt * random.normal(), 0.05)

    for candidate in (1, 3):  # the worst case is a true drop only just over the allowance
        assert overrun_share(losses, foretold, truths[candidate] * 0.999, samples, random) <= MOST_OFTEN
    assert overrun_share(losses, lambda: forecasts, truths[3] * 0.999, samples, random) <= MOST_OFTEN


def test_answers_that_only_ever_get_worse_do_not_slip_through_few_samples():
    random = np.random.default_rng(0)
    losses = 100.0 * (random.random((1, 50_000)) < 0.0105)
    assert overrun_share(losses, lambda: [None], 1, 100, random) <= MOST_OFTEN


@pytest.mark.integration
def test_the_allowance_holds_for_resnet8():
    model, random = corpus_model("mlperf_resnet8_int8"), np.random.default_rng(0)
    calibration, pool = (open_dataset(corpus_file(f"data/cifar10_{x}.npz")) for x in ("calibration", "evaluation"))
    judge, quick = Judge(resolve_target("ethos-u55-256")), CompressionParameters(training_effort=0)
    problem = Problem(FloatModel(read_model(model)), calibration.subset(400), None, judge, VelaOptions(), False, quick)
    with serial_algebra():
        compressor = Compressor(problem, Progress())
        schedule = DistortionSchedule(2, START, compressor.state.outlook, quick)
        versions = [compressor.version(level, Objective(ModelCosts(1e-5))) for level in schedule.levels[1:]]
    x = pool.arrays(problem.original.graph.inputs)
    original, *others = (
        100.0 * (Evaluator(each).run(x)[0].reshape(len(pool), -1).argmax(axis=1) == pool.labels)
        for each in (model, *(version.model for version in versions))
    )
    losses, forecasts = original - np.array(others), [schedule.forecast_loss(v.distortion) for v in versions]
    shares = [overrun_share(losses, lambda: forecasts, allowed, 600, random) for allowed in (0.5, 1, 1.5, 2)]
    assert max(shares) <= MOST_OFTEN


def test_bad_luck_skips_a_candidate_and_a_failed_bound_ends_the_sequence():
    test, lucky, unlucky = SequentialTest(1, START), *(replace(START, value=v, drop_error=0.8) for v in (90, 88.5))
    assert test.judge(unlucky, 0.1) == (False, 1.5)
    assert test.judge(lucky, 0.3)[0]
    assert not test.judge(lucky, 2)[0]
    assert not test.judge(lucky, 0.3)[0]
    assert drop_upper_bound(replace(lucky, drop_error=0.1), START, None) < drop_upper_bound(lucky, START, None)


def test_training_on_labels_earns_no_credit():
    plain, trained = (DistortionSchedule(1, START, Outlook(30, is_label_trained=x), DEFAULTS) for x in (False, True))
    assert (plain.forecast_loss(0.01), trained.forecast_loss(0.01)) == (pytest.approx(0.3), None)


def test_levels_follow_what_is_left_to_spend_and_not_the_unit():
    def levels(allowed, start):
        return DistortionSchedule(allowed, start, Outlook(), DEFAULTS).levels

    assert levels(1, replace(START, value=89.5)) < levels(1, START)
    metres, millimetres = (levels(0.1 * x, replace(START, measure=MAE, value=x, original=x)) for x in (2, 2000))
    assert metres == pytest.approx(millimetres)
