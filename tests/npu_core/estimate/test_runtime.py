"""The figures that are named here were measured by booting. tests/npu_gate/boot measures others afresh."""

import pytest

from npu_core.estimate import Judge
from npu_core.estimate.runtime import arena_need, overwritten_state, planned_state, shared_arena_bytes
from npu_core.target import resolve_target
from npu_core.vela.compiled import read_compiled
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model
from tests.support.cpu_cases import stateful
from tests.support.models import classifier, with_cpu_operator
from tests.support.reports import judged


def compiled(model):
    return read_compiled(Judge(resolve_target("ethos-u55-128")).judge(model).build.compiled)


@pytest.mark.parametrize(("name", "least"), [("mlperf_kws_int8", 27_360), ("tflm_mnist_lstm_int8", 4_112)])
def test_the_arena_of_a_model_on_the_cpu_is_just_enough(name, least):
    assert least <= arena_need(read_compiled(corpus_model(name))).arena_bytes <= least + 512


def test_a_16_bit_kernel_takes_twice_the_scratch():
    def scratch(dtype):
        builder = GraphBuilder(dtype)
        need = arena_need(read_compiled(builder.build(builder.conv(builder.input((1, 8, 8, 64)), 64))))
        return need.working_bytes - need.tensor_bytes

    assert scratch("int16") == 2 * scratch("int8") == 4 * 3 * 3 * 64 * 2


def test_models_share_the_working_set_and_nothing_else():
    models = [compiled(model) for model in (classifier(size=48), with_cpu_operator(), stateful())]
    largest, *others = map(arena_need, models)
    assert shared_arena_bytes(models[:1]) == largest.arena_bytes
    added = sum(need.lasting_bytes for need in others) + sum(map(len, planned_state(models[2])))
    assert planned_state(models[2]) and abs(shared_arena_bytes(models) - largest.arena_bytes - added) < 48


def test_state_under_a_later_kernels_scratch_does_not_pass():
    assert not list(overwritten_state(compiled(stateful())))
    (violation,) = judged(stateful(then_mean=True), verify=True).violations
    assert violation.budget == "state" and "MEAN's scratch" in violation.blame[0].detail
