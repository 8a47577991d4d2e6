import pytest

from npu_core.estimate import Judge
from npu_core.estimate.cpu import cpu_cycles, cpu_instructions
from npu_core.graph import read_model
from npu_core.target import resolve_target
from npu_gate.firmware.kernels import RESOLVER_METHODS
from tests.support.corpus import corpus_model
from tests.support.cpu_cases import CASES, cpu_model


def operators_of(name, dtype="int8"):
    return read_model(cpu_model(name, dtype, [0])).graph.operators


def test_keyword_spotting_is_near_its_measured_instructions():
    estimate = sum(map(cpu_instructions, read_model(corpus_model("mlperf_kws_int8")).graph.operators))
    assert 1_813_495 <= estimate < 1.25 * 1_813_495


def test_a_model_that_is_published_at_under_3_ms_on_the_imx93_meets_5_ms():
    figures = Judge(resolve_target("nxp-imx93")).judge(corpus_model("nxp_selfie_segmenter_landscape")).figures
    assert figures.cpu_cycles and 2.69 < figures.latency_ms < 5


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_every_kernel_has_a_cost_in_every_type(dtype):
    operators = [operator for name in CASES for operator in operators_of(name, dtype)]
    assert [op.label for op in operators if op.label in RESOLVER_METHODS and not cpu_cycles(op)] == []


def test_a_core_without_helium_is_slower_at_products_only():
    (convolution,), (conversion,) = operators_of("conv"), operators_of("from_float")
    assert cpu_cycles(convolution, "cortex-m33") > 4 * cpu_cycles(convolution)
    assert cpu_cycles(conversion, "cortex-m33") == cpu_cycles(conversion) > cpu_cycles(conversion, "cortex-a55")
