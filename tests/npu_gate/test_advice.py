import numpy as np
import pytest

from npu_core.graph import Operator, Tensor
from npu_core.vela import Compiler
from npu_gate.advice.context import COMPILES_ON_A_FAILURE
from npu_gate.units import format_bytes
from tests.support.builder import GraphBuilder
from tests.support.models import classifier, computed_shape, dynamic_batch, with_cpu_operator
from tests.support.reports import judged


def advice_on(report, words):
    found = [advice for advice in report.advice if words in advice.text]
    assert len(found) == 1, [advice.text for advice in report.advice]
    return found[0]


def with_float_edges():
    builder = GraphBuilder()
    real, result = (Tensor(name, (1, 32, 32, 8), np.dtype(np.float32)) for name in ("real", "result"))
    builder.graph.inputs.append(real)
    x = builder.conv(builder.operator("QUANTIZE", [real], real.shape), 8)
    builder.graph.operators.append(Operator("DEQUANTIZE", [x], [result]))
    return builder.build(result)


def convolutions(channels, size=32, nchw=False):
    builder = GraphBuilder()
    x = builder.input((1, 4, size, size) if nchw else (1, size, size, 4))
    x = builder.transpose(x, (0, 2, 3, 1)) if nchw else x
    return builder.build(builder.conv(builder.conv(builder.conv(x, channels), channels), 4))


@pytest.fixture
def compiles(monkeypatch):
    seen, real = set(), Compiler.compile

    def counting(self, model, options):
        seen.add((self.target, model, options))
        return real(self, model, options)

    monkeypatch.setattr(Compiler, "compile", counting)
    return seen


def test_a_sound_model_within_its_budgets_gets_none():
    assert judged(classifier(), search="vela", max_sram="1MiB").advice == ()


def test_integer_edges_save_what_the_advice_says():
    before, after = (judged(with_float_edges(), search="vela", max_sram="1MiB", io=io) for io in ("keep", "integer"))
    advice = advice_on(before, "`--io integer` saves")
    assert advice.measured and not after.advice
    assert advice.sram_bytes_saved == before.figures.sram_bytes - after.figures.sram_bytes > 16_000
    assert advice.cycles_saved == before.figures.cycles - after.figures.cycles


def test_a_quick_run_that_passes_compiles_once_and_one_that_fails_a_bounded_number_of_times(compiles):
    assert not advice_on(judged(with_float_edges(), cache=False), "--io integer").measured
    assert len(compiles) == 1
    assert advice_on(judged(with_float_edges(), cache=False, max_cycles=9, max_sram=9), "`--io integer` saves").measured
    assert 1 < len(compiles) <= 1 + COMPILES_ON_A_FAILURE


def test_a_seventeenth_channel_costs_what_a_model_with_sixteen_saves():
    sixteen, seventeen = (judged(convolutions(n), search="vela", max_sram="1MiB") for n in (16, 17))
    advice = advice_on(seventeen, "17 channels")
    assert "padded to 32" in advice.text and advice.measured and not sixteen.advice
    assert advice.sram_bytes_saved == pytest.approx(seventeen.figures.sram_bytes - sixteen.figures.sram_bytes, rel=0.05)
    assert not advice_on(judged(convolutions(17)), "17 channels").measured


def test_a_part_left_in_float_is_named_once():
    (advice,) = judged(with_cpu_operator()).advice
    assert all(words in advice.text for words in ("left in float", "FLOOR", "left_in_float"))


def test_a_cpu_operator_comes_with_velas_reason():
    builder = GraphBuilder()
    model = builder.build(builder.depthwise(builder.conv(builder.input((1, 32, 32, 4)), 8), stride=4))
    assert "stride" in advice_on(judged(model), "is on the CPU").text.lower()


def test_an_nchw_input_costs_what_an_nhwc_export_saves():
    native, exported = (judged(convolutions(16, nchw=nchw), search="vela", max_sram="1MiB") for nchw in (False, True))
    advice = advice_on(exported, "NHWC input")
    assert advice.cycles_saved == pytest.approx(exported.figures.cycles - native.figures.cycles, rel=0.05)


def test_a_dynamic_batch_needs_no_advice():
    builder = GraphBuilder()
    x = dynamic_batch(builder)
    y = builder.transpose_conv(x, 4)
    upsampling = builder.graph.operators.pop()
    upsampling.inputs[0] = computed_shape(builder, x, y.shape[1:])
    builder.graph.operators.append(upsampling)
    model = builder.build(y)
    report = judged(model, max_cpu_operators=0)
    assert report.passed and not report.advice


def test_an_input_over_the_budget_comes_first():
    assert judged(convolutions(16), max_sram=4095).advice[0].text.startswith("The input alone (int8[1, 32, 32, 4])")


def test_a_budget_below_the_floor_names_the_operator_that_sets_it():
    text = judged(with_cpu_operator(), max_sram=2000).advice[0].text
    assert text.startswith("No schedule of this graph fits") and "runs on the CPU" in text


def test_a_budget_equal_to_the_tensors_is_told_of_the_runtime():
    plain = judged(classifier())
    advice = advice_on(judged(classifier(), max_sram=plain.memory.tensor_bytes), "runtime's own")
    assert f"Allow {plain.figures.sram_bytes:,} bytes" in advice.text


def test_the_smallest_npu_that_fits_is_named_and_does_fit():
    limit = judged(convolutions(32), target="ethos-u55-128").figures.cycles
    assert advice_on(judged(convolutions(32), target="ethos-u55-32", max_cycles=limit), "It fits on ethos-u55-128")
    assert not any("fits" in a.text for a in judged(convolutions(32), target="ethos-u55-32", max_cycles=9).advice)


def test_another_memory_mode_is_offered_only_where_it_fits():
    limit = judged(classifier()).figures.sram_bytes
    assert advice_on(judged(classifier(), memory_mode="Sram_Only", max_sram=limit), "`--memory-mode Shared_Sram`")


def test_weights_over_the_flash_budget_get_a_measured_compression():
    size = judged(classifier()).figures.flash_bytes
    advice = advice_on(judged(classifier(), max_flash=size - 500), "--clusters 16")
    assert advice.flash_bytes_saved == size - judged(classifier(), clusters=16, waive="fidelity").figures.flash_bytes


def test_a_remedy_that_is_not_enough_says_how_far_off_it_stays():
    after = judged(with_float_edges(), io="integer", search="vela", minimise="sram").figures.sram_bytes
    report = judged(with_float_edges(), search="vela", max_sram=4096)
    assert "Even as int8 it would take 8.0 KiB" in report.advice[0].text and "--io" not in report.advice[0].text
    assert f"SRAM stays {format_bytes(after - 4096)} over" in advice_on(report, "`--io integer` saves").text


def test_a_failure_that_nothing_mends_says_so():
    assert (
        "`--search full`; compression" in advice_on(judged(classifier(), max_cycles=9), "Nothing that was tried").text
    )
