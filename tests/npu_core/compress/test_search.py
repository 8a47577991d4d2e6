from dataclasses import replace

import numpy as np
import pytest

from npu_core.accuracy import Accuracy, measure_accuracy
from npu_core.compress.accuracy_bound import Ladder
from npu_core.compress.search import compress
from npu_core.data import open_dataset
from npu_core.estimate import Goal, Judge, Limits
from npu_core.evaluate import Evaluator
from npu_core.graph import read_model
from npu_core.target import resolve_target
from npu_core.weights.codec.volume import is_sparse
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model


@pytest.fixture(scope="module")
def judge():
    return Judge(resolve_target("ethos-u55-256"))


def dense_model():
    builder = GraphBuilder()
    return builder.build(builder.dense(builder.dense(builder.input((1, 48)), 96, "RELU"), 40))


@pytest.fixture
def search(judge, data_for, answers):
    def run(model, goal, mode="max", allowed=1.0, judge=judge, metric=None, fine_tune=False):
        original = answers(model)

        def evaluate(candidate):
            return measure_accuracy([answers(candidate)], [original], user_metric=metric or signal)

        def signal(outputs, _):
            return 100 * (1 - np.mean((outputs[0] - original) ** 2) / np.mean(original**2))

        data, options = data_for(model, 60), {"fine_tune": fine_tune, "build": judge.judge}
        result = compress(model, judge, goal, data, evaluate, mode=mode, allowed_drop_points=allowed, **options)
        assert result.frontier[0].model == model
        assert result.chosen.accepted
        assert evaluate(result.model).drop <= allowed
        return result

    return run


def test_max_spends_the_allowed_drop_and_stops_at_the_first_failure(search):
    result = search(dense_model(), Goal(minimise="flash"))
    assert result.chosen.figures.flash_bytes < result.frontier[0].figures.flash_bytes * 0.65
    assert [point.accepted for point in result.frontier] == [True] * (len(result.frontier) - 1) + [False]
    assert "rate-aware rounding" in result.methods
    assert (result.fine_tuned, result.shortfall) == (False, None)


def test_fit_loses_only_what_the_budget_forces(search, judge):
    model = dense_model()
    size = judge.judge(model).figures.flash_bytes
    assert search(model, Goal(Limits(flash_bytes=size)), "fit").model == model
    chosen = search(model, Goal(Limits(flash_bytes=int(size * 0.8))), "fit", allowed=5).chosen
    assert chosen.fits
    assert chosen.figures.flash_bytes > size * 0.7
    assert chosen.accuracy.drop < 0.3


def test_a_budget_out_of_reach_gets_its_price(search, judge):
    model = dense_model()
    result = search(model, Goal(Limits(flash_bytes=int(judge.judge(model).figures.flash_bytes * 0.45))), "fit", 0.1)
    last = result.frontier[-1]
    assert not result.chosen.fits
    assert last.fits
    assert not last.accepted
    assert f"would cost {last.accuracy.drop:.2f} points" in result.shortfall


def test_a_budget_that_nothing_meets_gets_the_nearest(search):
    assert "No candidate meets" in search(dense_model(), Goal(Limits(flash_bytes=100)), "fit").shortfall


def test_steps_back_to_no_compression(search, answers):
    model = dense_model()
    result = search(
        model, Goal(minimise="flash"), metric=lambda ours, _: 100.0 * np.array_equal(ours[0], answers(model))
    )
    assert (result.model, result.methods) == (model, ())


def test_nothing_to_spare_changes_nothing(search):
    assert len(search(dense_model(), Goal(minimise="flash"), allowed=0).frontier) == 1


def test_fine_tuning_is_reported_and_repeatable(search, monkeypatch):
    monkeypatch.setattr("npu_core.compress.accuracy_bound._WIDE_RUNGS", (0.2,))
    results = []
    for jobs in "12":
        monkeypatch.setenv("NPU_GATE_JOBS", jobs)
        results.append(search(dense_model(), Goal(minimise="flash"), fine_tune=True))
    assert results[0].fine_tuned
    assert results[0].model == results[1].model


def test_pruning_cuts_sram_that_tiling_cannot(search, monkeypatch):
    monkeypatch.setattr("npu_core.compress.accuracy_bound._WIDE_RUNGS", (0.3,))
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 1, 1, 16)), 192, 1, activation="RELU")
    model = builder.build(builder.conv(x, 8, 1))
    result = search(model, Goal(minimise="sram"), allowed=4)
    assert "channel pruning" in result.methods
    assert result.chosen.figures.tensor_bytes < result.frontier[0].figures.tensor_bytes


def test_layers_that_never_wait_keep_their_weights(search, monkeypatch):
    monkeypatch.setattr("npu_core.compress.accuracy_bound._WIDE_RUNGS", (0.05,))
    builder = GraphBuilder()
    x = builder.pool("MAX_POOL_2D", builder.conv(builder.conv(builder.input((1, 24, 24, 8)), 8), 8), 6, 6)
    model = builder.build(builder.dense(builder.reshape(x, (1, x.size)), 48))
    old, new = (read_model(m).graph.operators for m in (model, search(model, Goal(minimise="cycles")).model))
    assert np.array_equal(old[1].inputs[1].values, new[1].inputs[1].values)
    assert not np.array_equal(old[-1].inputs[1].values, new[-1].inputs[1].values)


@pytest.mark.integration
def test_the_u85_gets_sparse_weights(search, monkeypatch):
    monkeypatch.setattr("npu_core.compress.plan.candidates.possible_splits", lambda _: [])
    builder = GraphBuilder()
    model = builder.build(builder.conv(builder.input((1, 16, 16, 64)), 64))
    judge = Judge(resolve_target("ethos-u85-256", memory_mode="Shared_Sram"))  # from DRAM, it would wait for its input
    result = search(model, Goal(minimise="cycles"), allowed=20, judge=judge)  # random weights have none to spare
    assert "2:4 sparsity" in result.methods
    assert is_sparse(read_model(result.model).graph.operators[0].inputs[1].values)
    assert result.chosen.figures.cycles < result.frontier[0].figures.cycles * 0.7


@pytest.mark.integration
def test_keyword_spotting_gets_faster_within_a_point(judge):
    model = corpus_model("mlperf_kws_int8")
    calibration, evaluation = (open_dataset(corpus_file(f"data/kws_{x}.npz")) for x in ("calibration", "evaluation"))
    x = evaluation.arrays(read_model(model).graph.inputs)
    original = Evaluator(model).run(x)

    def evaluate(candidate):
        return measure_accuracy(Evaluator(candidate).run(x), original, evaluation.labels)

    result = compress(model, judge, Goal(), calibration, evaluate, mode="max", allowed_drop_points=1, fine_tune=False)
    assert result.chosen.accuracy.drop <= 1
    assert result.chosen.figures.cycles < result.frontier[0].figures.cycles


def test_the_margin_grows_with_doubt_and_never_excuses_a_measured_drop():
    start = Accuracy("top1", 90, 90, 600, None, 0, 100, 200)
    plain, informed = Ladder(1, start), Ladder(1, start, points_per_nat=30)
    lucky, unlucky = (replace(start, value=value, drop_error=0.8) for value in (90, 88.5))
    assert plain.likely_worst(replace(lucky, drop_error=0.1), 0) < plain.likely_worst(lucky, 0)
    assert informed.likely_worst(lucky, 0.01) < 1 < informed.likely_worst(lucky, 0.06)
    assert informed.likely_worst(unlucky, 0.001) == 1.5
    assert Ladder(1, replace(start, value=89.5)).distortions < plain.distortions


def test_a_signal_that_is_averaged_anyway_loses_resolution(search, monkeypatch):
    monkeypatch.setattr("npu_core.compress.accuracy_bound._WIDE_RUNGS", (0.5,))
    monkeypatch.setattr("npu_core.compress.plan.candidates.find_bundles", lambda *_: [])
    builder = GraphBuilder()
    x = builder.depthwise(builder.input((1, 64, 4, 16)), (3, 1))
    taps = builder.graph.operators[0].inputs[1]
    taps.data = np.broadcast_to(np.array([127, 127, 0], np.int8).reshape(1, 3, 1, 1), taps.shape).copy()
    model = builder.build(builder.mean(builder.conv(x, 64, 1)))
    result = search(model, Goal(minimise="cycles"), allowed=20)
    assert "lower resolution" in result.methods
    assert result.chosen.figures.cycles < 0.8 * result.frontier[0].figures.cycles
