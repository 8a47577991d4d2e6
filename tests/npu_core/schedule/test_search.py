from itertools import pairwise

import pytest

from npu_core.estimate import Goal, Judge
from npu_core.estimate.goal import Limits
from npu_core.graph import read_model, write_model
from npu_core.graph.compare import same_outputs
from npu_core.schedule.equivalence import Original
from npu_core.schedule.search import REWRITE_NAMES, search
from npu_core.simulate.verify import verify
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaError, VelaOptions
from tests.support.architectures import ARCHITECTURES
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model
from tests.support.models import with_cpu_operator

TARGET = resolve_target("ethos-u55-256")
SMALLEST = Goal(minimise="sram")
MODEST = Goal(Limits(sram_bytes=20_000))


def residual_network():
    b = GraphBuilder()
    x = b.conv(b.input((1, 24, 24, 3)), 32, activation="RELU")
    x = b.binary("ADD", x, b.conv(b.depthwise(x, activation="RELU"), 32, kernel=1))
    return b.build(b.conv(x, 4, stride=2))


MODEL = residual_network()


def names_of(candidate):
    return [rewrite.name for rewrite in candidate.rewrites]


def within_twice_the_cycles(model, judge):
    stock = judge.stock(model, SMALLEST)[0].figures
    return Goal(Limits(cycles=2 * stock.cycles), "sram"), stock


@pytest.fixture(scope="module")
def judge():
    return Judge(TARGET)


@pytest.fixture(scope="module")
def smallest(judge):
    return search(MODEL, judge, within_twice_the_cycles(MODEL, judge)[0])


def test_a_residual_network_shrinks_to_less_than_half(smallest):
    chosen, stock = smallest.chosen.figures, smallest.stock.figures
    assert smallest.floor_bytes <= chosen.tensor_bytes < stock.tensor_bytes / 2
    assert chosen.cycles <= 2 * stock.cycles
    assert same_outputs(MODEL, smallest.chosen.build.model, seed=5)
    assert verify(MODEL, smallest.chosen.build.compiled).identical
    assert smallest.chosen.build.options.allocator == "HillClimb"


def test_the_rewrites_account_for_the_whole_gain(smallest, judge):
    ample, chosen = judge.judge(MODEL).figures, smallest.chosen
    assert chosen.rewrites[-1].name == "tiling"
    assert sum(r.sram_bytes_saved for r in chosen.rewrites) == ample.sram_bytes - chosen.figures.sram_bytes
    assert sum(r.cycles_saved for r in chosen.rewrites) == ample.cycles - chosen.figures.cycles


def test_the_frontier_trades_sram_for_cycles_and_stock_builds_stay_ranked(smallest):
    points = [candidate.figures for candidate in smallest.frontier]
    assert len(points) > 1
    assert all(a.sram_bytes < b.sram_bytes and a.cycles > b.cycles for a, b in pairwise(points))
    assert smallest.chosen is smallest.ranked[0]
    assert any(candidate is smallest.stock for candidate in smallest.ranked)


def test_the_result_is_the_same_on_any_number_of_cores(smallest, monkeypatch):
    monkeypatch.setenv("NPU_GATE_JOBS", "3")
    judge = Judge(TARGET)
    again = search(MODEL, judge, within_twice_the_cycles(MODEL, judge)[0])
    assert again.chosen.build.compiled == smallest.chosen.build.compiled


@pytest.mark.parametrize("effort", ["quick", "full"])
def test_a_budget_that_vela_misses_is_met_without_tiling_more_than_it_takes(smallest, judge, effort):
    goal = Goal(Limits(sram_bytes=smallest.stock.figures.sram_bytes * 2 // 3))
    found = search(MODEL, judge, goal, effort=effort)
    assert not goal.fits(found.stock.figures)
    assert goal.fits(found.chosen.figures)
    assert found.chosen.figures.cycles < smallest.chosen.figures.cycles


def test_with_ample_memory_nothing_is_slower_but_the_frontier_shows_what_tiles_would_save(judge):
    found = search(MODEL, judge, Goal())
    assert found.chosen.figures.cycles <= found.stock.figures.cycles
    assert found.frontier[0].figures.sram_bytes < found.stock.figures.sram_bytes / 2


def test_an_impossible_budget_gives_the_nearest_build(judge):
    found = search(MODEL, judge, Goal(Limits(sram_bytes=1000)), effort="quick")
    assert 1000 < found.floor_bytes <= found.chosen.figures.sram_bytes < found.stock.figures.sram_bytes


def test_a_refused_build_gives_way_to_the_next_and_finally_to_stock(judge):
    found = search(MODEL, judge, MODEST, effort="quick", accept=lambda candidate: "the board said no")
    assert found.chosen is found.stock
    assert found.notes
    assert all(note.endswith("the board said no") for note in found.notes)


def test_a_faulty_stock_build_gives_way_to_a_sound_rewritten_one(judge):
    found = search(MODEL, judge, Goal(), accept=lambda c: None if "tiling" in [r.name for r in c.rewrites] else "wrong")
    assert found.chosen.rewrites[-1].name == "tiling"
    assert any(candidate is found.stock for candidate in found.ranked)


def test_builds_that_share_the_untouched_models_fault_are_dropped_unchecked(judge):
    checked = []
    found = search(MODEL, judge, MODEST, accept=lambda candidate: checked.append(candidate) or "wrong")
    assert found.chosen is found.stock
    assert len(checked) <= 4 < int(found.notes[0].split()[0])


def test_a_rule_that_spoils_the_outputs_is_named_and_the_search_goes_on_without_it(judge):
    b = GraphBuilder()
    x = b.pool("MAX_POOL_2D", b.conv(b.input((1, 24, 24, 3)), 32), 9, 1, "SAME")
    model = b.build(b.conv(b.binary("ADD", x, b.conv(x, 32, 1)), 4, stride=2))

    def accept(candidate):
        return "wrong" if "separable_maximum" in names_of(candidate) else None

    goal = Goal(Limits(sram_bytes=30_000))
    assert "separable_maximum" in names_of(search(model, judge, goal).chosen)
    found = search(model, judge, goal, accept=accept)
    assert found.notes == ("A build with separable_maximum was dropped: wrong",)
    assert goal.fits(found.chosen.figures)
    assert "separable_maximum" not in names_of(found.chosen)


def test_rewrites_can_be_switched_off(judge):
    assert not search(MODEL, judge, MODEST, skip=REWRITE_NAMES).chosen.rewrites
    assert "tiling" not in names_of(search(MODEL, judge, MODEST, effort="quick", skip=["tiling"]).chosen)


def test_the_gain_is_the_smaller_of_velas_and_the_count(judge):
    found = search(ARCHITECTURES["prelu_network"](size=32), judge, Goal(), skip=["tiling"])
    counts = judge.counted_cycles(found.stock), judge.counted_cycles(found.chosen)
    assert found.speedup.by_vela == found.stock.figures.cycles / found.chosen.figures.cycles
    assert 1 <= found.speedup.confirmed == counts[0] / counts[1] < found.speedup.by_vela


def test_a_build_that_crashes_vela_is_dropped_and_noted():
    class Truncating(Compiler):
        def compile(self, model, options):
            return super().compile(model[: len(model) // 2] if b"@@t" in model else model, options)

    judge = Judge(TARGET, Truncating(TARGET))
    with pytest.raises(VelaError):
        judge.judge(MODEL + b"@@t")
    found = search(MODEL, judge, MODEST, effort="quick")
    assert "tiling" not in [rewrite.name for rewrite in found.chosen.rewrites]
    assert any("Vela failed" in note for note in found.notes)


def test_verification_sees_one_changed_weight_and_a_changed_interface(smallest):
    def objection(change):
        model = read_model(smallest.chosen.build.model)
        change(model.graph)
        return Original(MODEL).objection(write_model(model))

    def nudge(graph):
        weights = next(op for op in graph.operators if op.kind == "CONV_2D").inputs[1]
        weights.data = weights.values.copy()
        weights.data.flat[0] ^= 16

    assert objection(lambda graph: None) is None
    assert "differs" in objection(nudge)
    assert "outputs became" in objection(lambda graph: graph.outputs.append(graph.inputs[0]))


def test_a_model_that_cannot_be_verified_is_left_alone(judge):
    found = search(with_cpu_operator("CUSTOM", "Mystery"), judge, SMALLEST)
    assert found.chosen is found.stock
    assert "none could be verified" in found.notes[0]


def test_cpu_operators_stay_as_they_are(judge):
    found = search(with_cpu_operator(), judge, SMALLEST)
    assert found.chosen.figures.cpu_operators <= found.stock.figures.cpu_operators
    assert found.chosen.figures.sram_bytes <= found.stock.figures.sram_bytes


def test_a_streaming_model_keeps_its_state(judge):
    found = search(corpus_model("mww_okay_nabu_streaming"), judge, SMALLEST, effort="quick")
    assert not found.notes
    assert found.chosen.figures.sram_bytes <= found.stock.figures.sram_bytes


def test_the_users_own_options_hold():
    judge = Judge(TARGET, base=VelaOptions(alignment_bytes=64), strategy="Size")
    found = search(MODEL, judge, MODEST, effort="quick")
    assert {(c.build.options.strategy, c.build.options.alignment_bytes) for c in found.ranked} == {("Size", 64)}
    assert found.chosen.figures.sram_bytes < found.stock.figures.sram_bytes


def test_with_the_arena_in_dram_tiles_meet_a_dram_budget():
    judge = Judge(resolve_target("ethos-u65-256"), base=VelaOptions(arena_cache_bytes=4096))
    least = min(candidate.figures.dram_bytes for candidate in judge.stock(MODEL, Goal()))
    goal = Goal(Limits(dram_bytes=least * 3 // 4))
    assert goal.fits(search(MODEL, judge, goal, effort="quick").chosen.figures)


def test_with_the_arena_in_dram_tiles_that_fit_the_cache_save_cycles():
    b = GraphBuilder()
    x = b.conv(b.input((1, 48, 48, 3)), 32)
    for _ in range(2):
        x = b.binary("MUL", x, b.unary("LOGISTIC", x))
    judge = Judge(resolve_target("ethos-u65-512"), base=VelaOptions(arena_cache_bytes=60_000))
    found = search(b.build(b.conv(x, 4, stride=2)), judge, Goal(), skip=["staged_input"])
    assert "tiling" in names_of(found.chosen)
    assert found.speedup.confirmed > 1


@pytest.mark.integration
@pytest.mark.parametrize("name", [*ARCHITECTURES, "mlperf_resnet8_int8"])
def test_whole_networks_shrink_and_give_the_same_outputs_on_the_npu(name, judge):
    model = ARCHITECTURES[name]() if name in ARCHITECTURES else corpus_model(name)
    goal, stock = within_twice_the_cycles(model, judge)
    found = search(model, judge, goal)
    expected = verify(None, found.stock.build.compiled).outputs
    assert not found.notes
    assert goal.fits(found.chosen.figures)
    assert found.chosen.figures.tensor_bytes < stock.tensor_bytes / 1.5
    assert verify(None, found.chosen.build.compiled, expected=expected).largest_difference <= 1
