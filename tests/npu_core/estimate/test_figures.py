import pytest

from npu_core.estimate import Goal, Judge, Limits
from npu_core.target import resolve_target
from tests.support.corpus import corpus_model
from tests.support.models import classifier, with_cpu_operator


def judged(model, npu="ethos-u55-128", mode=None, **options):
    return Judge(resolve_target(npu, memory_mode=mode), **options).judge(model)


def test_shared_sram_holds_the_tensors_and_the_runtime():
    candidate = judged(classifier())
    figures = candidate.figures
    assert figures.tensor_bytes == candidate.build.peak_bytes["Sram"]
    assert 500 < figures.reserve_bytes < 2048
    assert (figures.sram_bytes, figures.dram_bytes) == (figures.tensor_bytes + figures.reserve_bytes, 0)
    assert figures.flash_bytes == len(candidate.build.compiled) > candidate.build.constant_bytes


def test_sram_only_holds_the_whole_file_too():
    figures = judged(classifier(), mode="Sram_Only").figures
    assert figures.sram_bytes == figures.arena_bytes + figures.flash_bytes


@pytest.mark.parametrize("npu", ["ethos-u65-256", "ethos-u85-256"])
def test_dedicated_sram_is_only_the_cache(npu):
    candidate = judged(classifier(), npu)
    figures = candidate.figures
    assert figures.sram_bytes == figures.cache_bytes == candidate.build.peak_bytes["Sram"] > 0
    assert figures.dram_bytes == figures.arena_bytes + figures.flash_bytes > candidate.build.peak_bytes["Dram"]


def test_the_reserve_can_be_set():
    figures = judged(classifier(), reserve_bytes=5000).figures
    assert figures.sram_bytes == figures.tensor_bytes + 5000


def test_state_outside_the_compilers_plan_is_counted():
    candidate = judged(corpus_model("mww_okay_nabu_streaming"))
    assert candidate.figures.tensor_bytes > candidate.build.peak_bytes["Sram"] + 2000


def test_cpu_operators_cost_cycles():
    candidate = judged(with_cpu_operator())
    assert candidate.figures.cpu_operators == 3
    assert candidate.figures.cycles > candidate.build.cycles + 3 * 8 * 8 * 8


def test_an_operator_without_a_cost_model_meets_no_cycle_budget():
    figures = judged(with_cpu_operator("CUSTOM", "mystery")).figures
    assert figures.uncosted == ("mystery",)
    assert Goal(Limits(sram_bytes=2**20)).fits(figures)
    assert not Goal(Limits(cycles=10**12)).fits(figures)
    assert not Goal(Limits(latency_ms=1e6)).fits(figures)


def test_an_sram_budget_between_velas_strategies_gets_a_build_between_them():
    model, judge = corpus_model("mlperf_vww_int8"), Judge(resolve_target("ethos-u55-256"))
    fastest, smallest = (judge.stock(model, Goal(minimise=what))[0].figures for what in ("cycles", "sram"))
    limit = (fastest.sram_bytes + smallest.sram_bytes) // 2
    best = judge.stock(model, Goal(Limits(sram_bytes=limit)))[0].figures
    assert best.sram_bytes <= limit
    assert best.cycles < smallest.cycles
