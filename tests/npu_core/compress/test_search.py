from dataclasses import replace

import numpy as np
import pytest

from npu_core.compress import compressor
from npu_core.compress.parameters import CompressionParameters, Method
from npu_core.compress.search import Allowance, compress
from npu_core.data import open_dataset
from npu_core.estimate import Goal, Judge, Limits
from npu_core.evaluate import Evaluator
from npu_core.graph import read_model
from npu_core.support.metrics import MAP50_95
from npu_core.target import resolve_target
from npu_core.tasks import TaskOptions, choose_task, measure_accuracy
from npu_core.weights.codec.volume import is_sparse
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model
from tests.support.expectation import expectation


@pytest.fixture(scope="module")
def judge():
    return Judge(resolve_target("ethos-u55-256"))


def dense_model():
    builder = GraphBuilder()
    return builder.build(builder.dense(builder.dense(builder.input((1, 48)), 96, "RELU"), 40))


@pytest.fixture
def search(judge, data_for, answers):
    def run(model, goal, mode="max", allowed=1.0, judge=judge, score=None, checkpoint=None, **parameters):
        original, task = answers(model), choose_task(read_model(model).graph, None, TaskOptions())

        def evaluate(candidate):
            found = answers(candidate)
            value = (score or signal)(found)
            return replace(measure_accuracy(task, [found], [original]), value=value, drop_error=0.0)

        def signal(found):
            return 100 * (1 - float(np.mean((found - original) ** 2) / np.mean(original**2)))

        parameters = CompressionParameters(**{"training_effort": 0} | parameters)
        options = {"mode": mode, "parameters": parameters, "build": judge.judge, "checkpoint": checkpoint}
        result = compress(model, judge, goal, data_for(model, 60), Allowance(allowed, evaluate), **options)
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
    result = search(model, Goal(minimise="flash"), score=lambda found: 100.0 * np.array_equal(found, answers(model)))
    assert (result.model, result.methods) == (model, ())


def test_nothing_to_spare_changes_nothing(search):
    assert len(search(dense_model(), Goal(minimise="flash"), allowed=0).frontier) == 1


def test_fine_tuning_is_reported_and_repeatable(search, monkeypatch):
    results = []
    for jobs in "12":
        monkeypatch.setenv("NPU_GATE_JOBS", jobs)
        results.append(search(dense_model(), Goal(minimise="flash"), training_effort=1, wide_levels=(0.2,)))
    assert results[0].fine_tuned
    assert results[0].model == results[1].model


def test_pruning_cuts_sram_that_tiling_cannot(search):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 1, 1, 16)), 192, 1, activation="RELU")
    model = builder.build(builder.conv(x, 8, 1))
    result = search(model, Goal(minimise="sram"), allowed=4, wide_levels=(0.8,))
    assert "channel pruning" in result.methods
    assert result.chosen.figures.tensor_bytes < result.frontier[0].figures.tensor_bytes


def test_layers_that_never_wait_keep_their_weights(search):
    builder = GraphBuilder()
    x = builder.pool("MAX_POOL_2D", builder.conv(builder.conv(builder.input((1, 24, 24, 8)), 8), 8), 6, 6)
    model = builder.build(builder.dense(builder.reshape(x, (1, x.size)), 48))
    result = search(model, Goal(minimise="cycles"), wide_levels=(0.05,))
    old, new = (read_model(m).graph.operators for m in (model, result.model))
    assert np.array_equal(old[1].inputs[1].values, new[1].inputs[1].values)
    assert not np.array_equal(old[-1].inputs[1].values, new[-1].inputs[1].values)


@pytest.mark.integration
def test_the_u85_gets_sparse_weights(search):
    builder = GraphBuilder()
    model = builder.build(builder.conv(builder.input((1, 16, 16, 64)), 64))
    judge = Judge(resolve_target("ethos-u85-256", memory_mode="Shared_Sram"))  # from DRAM, it would wait for its input
    # Random weights have none to spare.
    result = search(model, Goal(minimise="cycles"), allowed=20, judge=judge, skipped=(Method.LOW_RANK,))
    assert "2:4 sparsity" in result.methods
    assert is_sparse(read_model(result.model).graph.operators[0].inputs[1].values)
    assert result.chosen.figures.cycles < result.frontier[0].figures.cycles * 0.7


@pytest.mark.integration
def test_keyword_spotting_gets_faster_within_a_point(judge):
    model = corpus_model("mlperf_kws_int8")
    calibration, evaluation = (open_dataset(corpus_file(f"data/kws_{x}.npz")) for x in ("calibration", "evaluation"))
    x = evaluation.arrays(read_model(model).graph.inputs)
    graph = read_model(model).graph
    task = choose_task(graph, evaluation, TaskOptions())

    def outputs(candidate):
        return [graph.outputs[0].dequantise(Evaluator(candidate).run(x)[0])]

    original, quick = outputs(model), CompressionParameters(training_effort=0)
    allowance = Allowance(1, lambda candidate: measure_accuracy(task, outputs(candidate), original, evaluation.labels))
    result = compress(model, judge, Goal(), calibration, allowance, mode="max", task=task, parameters=quick)
    assert result.chosen.accuracy.drop <= 1
    assert result.chosen.figures.cycles < result.frontier[0].figures.cycles


def test_a_signal_that_is_averaged_anyway_loses_resolution(search):
    builder = GraphBuilder()
    x = builder.depthwise(builder.input((1, 64, 4, 16)), (3, 1))
    taps = builder.graph.operators[0].inputs[1]
    taps.data = np.broadcast_to(np.array([127, 127, 0], np.int8).reshape(1, 3, 1, 1), taps.shape).copy()
    model = builder.build(builder.mean(builder.conv(x, 64, 1)))
    result = search(model, Goal(minimise="cycles"), allowed=20, wide_levels=(0.5,), skipped=(Method.CHANNEL_PRUNING,))
    assert "lower resolution" in result.methods
    assert result.chosen.figures.cycles < 0.8 * result.frontier[0].figures.cycles


@pytest.mark.parametrize("method", [Method.ROUNDING, Method.LOW_RANK, Method.CHANNEL_PRUNING])
def test_one_method_can_be_left_alone_switched_on(search, method):
    others = tuple(other for other in Method if other != method)
    result = search(dense_model(), Goal(minimise="flash"), allowed=20, wide_levels=(0.5,), skipped=others)
    assert result.frontier[-1].methods == (method.label,)


def test_weights_that_came_with_few_bits_do_not_grow(search, judge):
    builder = GraphBuilder()
    x = builder.conv(builder.conv(builder.input((1, 12, 12, 16)), 32, activation="RELU"), 32)
    for operator in builder.graph.operators:
        operator.inputs[1].data = operator.inputs[1].data // 16
    model = builder.build(x)
    result = search(model, Goal(minimise="cycles"), allowed=30, wide_levels=(0.3,), training_effort=0.1)
    assert result.frontier[-1].figures.cycles < result.frontier[0].figures.cycles
    assert result.frontier[-1].figures.flash_bytes < 1.1 * result.frontier[0].figures.flash_bytes


def test_a_detector_is_piloted_on_calibration_data_and_the_pilot_never_ships(judge, data_for, monkeypatch):
    model, piloted = dense_model(), []
    task = choose_task(read_model(model).graph, None, TaskOptions())
    start = measure_accuracy(task, *[[np.arange(80, dtype="f").reshape(2, 1, 40)]] * 2)
    start = replace(start, measure=MAP50_95, value=20, original=20, drop_error=0.3)
    monkeypatch.setattr(compressor, "DetectionDivergence", object)  # so that any outputs count as a detector's

    def on_calibration(candidate):
        piloted.append(candidate)
        return start if candidate == model else replace(start, value=15)

    allowance = Allowance(1, lambda _: start, measure_calibration=on_calibration)
    parameters = CompressionParameters(training_effort=0, pilot_nats=0.1)
    options = {"mode": "max", "parameters": parameters, "build": judge.judge}
    result = compress(model, judge, Goal(minimise="flash"), data_for(model, 60), allowance, **options)
    assert piloted[0] == model != piloted[1]
    assert piloted[1] not in [point.model for point in result.frontier]
    assert 0.3 < result.chosen.forecast_loss < 1


def test_cheaper_operators_are_chosen_where_they_pay(search):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 16, 16, 8)), 16, 1)
    x = builder.conv(builder.binary("MUL", x, builder.unary("LOGISTIC", x)), 16, 1)
    model = builder.build(expectation(builder, x))
    result = search(model, Goal(minimise="cycles"), wide_levels=(0.5,))
    assert {"SiLU as GELU", "softmax expectation"} <= set(result.methods)
    assert result.chosen.figures.cycles < result.frontier[0].figures.cycles / 2
    assert result.chosen.figures.cpu_operators == 0


class Memory:
    def __init__(self, saves_left=np.inf, data=None):
        self.saves_left, self.data = saves_left, data

    def load(self):
        return self.data

    def save(self, data):
        self.data, self.saves_left = data, self.saves_left - 1
        if not self.saves_left:
            raise KeyboardInterrupt


def test_an_interrupted_search_goes_on_to_the_same_bytes(search, monkeypatch, caplog):
    job = dense_model(), Goal(minimise="flash")
    options = {"allowed": 20, "training_effort": 0.2, "wide_levels": (0.1, 0.25, 0.5)}
    whole, interrupted = search(*job, **options), Memory(saves_left=2)
    with pytest.raises(KeyboardInterrupt):
        search(*job, checkpoint=interrupted, **options)
    made, version = [], compressor.Compressor.version
    monkeypatch.setattr(compressor.Compressor, "version", lambda *given: made.append(given[1]) or version(*given))
    with caplog.at_level("INFO"):
        resumed = search(*job, checkpoint=Memory(data=interrupted.data), **options)
    assert made == [pytest.approx(0.1)]
    assert [point.model for point in resumed.frontier] == [point.model for point in whole.frontier]
    assert "after candidate 2" in caplog.text

    other = options | {"allowed": 10}  # it asks for other candidates, so the saved ones are of no use
    assert search(*job, checkpoint=Memory(data=interrupted.data), **other).model == search(*job, **other).model
