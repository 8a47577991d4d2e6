"""The ways in which Ethos-U users have learnt, on the board, that a model does not work."""

import numpy as np
import pytest

import npu_gate
from npu_core.graph import read_model
from npu_gate import Settings
from tests.support.builder import GraphBuilder
from tests.support.models import classifier, computed_shape, dynamic_batch, labelled_samples, with_cpu_operator


@pytest.fixture
def run(saved, tmp_path):
    def run_model(model, **settings):
        chosen = Settings.of(**{"target": "ethos-u55-128", "search": "off"} | settings)
        return npu_gate.run(saved(model), tmp_path / "out", chosen, check=False).report

    return run_model


def test_a_model_ten_times_the_boards_arena_fails_without_any_budget(run):
    builder = GraphBuilder()
    model = builder.build(builder.pool("MAX_POOL_2D", builder.input((1, 1024, 1024, 16))))
    (violation,) = run(model, target="himax-we2", verify=False).violations
    assert (violation.budget, violation.blame[0].name) == ("sram_bytes", "input_0")
    assert violation.actual > 10 * violation.limit
    assert not run(model, target="himax-we2", verify=False, max_sram="1GiB").passed


def test_a_budget_equal_to_the_tensors_peak_leaves_no_room_for_the_runtime(run):
    memory = run(classifier()).memory
    (violation,) = run(classifier(), max_sram=memory.tensor_bytes).violations
    assert violation.excess == memory.reserve_bytes > 0


def test_a_seventeenth_channel_doubles_a_tensor(run):
    sixteen, seventeen = (
        run(classifier(channels, size=32), search="vela", strategy="Performance", arena_cache_size="1MiB")
        for channels in (16, 17)
    )
    assert [report.memory.peak_tensors[0].size_bytes for report in (sixteen, seventeen)] == [16384, 32768]
    assert any("17 channels" in advice.text for advice in seventeen.advice)


@pytest.mark.parametrize(
    ("declared", "missing"), [("ethos-u,QUANTIZE,DEQUANTIZE", "FLOOR"), ("FLOOR,QUANTIZE,DEQUANTIZE", "ethos")]
)
def test_an_operator_missing_from_the_firmware_fails(run, declared, missing):
    (violation,) = run(with_cpu_operator(), firmware_operators=declared).violations
    assert missing.lower() in violation.message.lower()


def test_a_part_left_in_float_is_named_and_costed(run):
    report = run(with_cpu_operator(), max_cpu_operators=0)
    (layer,) = (layer for layer in report.layers if layer.name == "left_in_float")
    assert not report.passed
    assert "float" in layer.cpu_reason
    assert report.figures.cycles > report.estimate.npu_cycles + layer.cycles


def test_nchw_transposes_between_layers_cost_nothing(run):
    def network(transposing):
        builder = GraphBuilder()
        x = builder.input((1, 16, 16, 8))
        for _ in range(3):
            x = builder.conv(x, 16)
            if transposing:
                x = builder.transpose(builder.unary("RELU", builder.transpose(x, (0, 3, 1, 2))), (0, 2, 3, 1))
            else:
                x = builder.unary("RELU", x)
        return builder.build(x)

    exported, native = (run(network(transposing), search="full") for transposing in (True, False))
    assert exported.figures.cycles <= 1.05 * native.figures.cycles < exported.schedule.stock.cycles


def test_a_dynamic_batch_leaves_nothing_on_the_cpu(run):
    builder = GraphBuilder()
    x = dynamic_batch(builder)
    wanted = computed_shape(builder, x, [512])
    model = builder.build(builder.dense(builder.operator("RESHAPE", [x, wanted], (1, 512), None, x.q), 4))
    report = run(model, search="full", max_cpu_operators=0)
    assert (report.passed, report.verification.status != "not simulated") == (True, True)


def test_heavy_pruning_empties_no_layer_and_clusters_reach_the_final_file(run, saved, tmp_path):
    run(
        classifier(channels=2),
        sparsity=0.99,
        clusters=4,
        calibration=saved(labelled_samples(classifier(channels=2))),
        search="full",
    )
    operators = read_model((tmp_path / "out/model.tflite").read_bytes()).graph.operators
    weights = [
        op.inputs[1].values for op in operators if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    ]
    assert weights
    assert all(values.any() and len(np.unique(values)) <= 4 for values in weights)
