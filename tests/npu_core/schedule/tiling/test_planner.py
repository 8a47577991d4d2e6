from itertools import pairwise, product

import numpy as np
import pytest

from npu_core.estimate import Judge
from npu_core.graph import write_model
from npu_core.schedule.tiling.choices import uniform_choices
from npu_core.schedule.tiling.emit import apply_plan
from npu_core.schedule.tiling.footprint import footprints
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS
from npu_core.schedule.tiling.pareto_sets import Style
from npu_core.schedule.tiling.plan import Halo, Plan, Segment, Tiling
from npu_core.schedule.tiling.variant import GraphVariant
from npu_core.target import resolve_target
from npu_core.vela import VelaOptions
from tests.support.builder import GraphBuilder
from tests.support.tilings import random_graph

PRICE = 100


@pytest.fixture(scope="module")
def judge():
    return Judge(resolve_target("ethos-u55-256"))


def variant_of(model, judge):
    return GraphVariant(model, judge.judge(write_model(model)), judge, PRICE)


def residual_block():
    b = GraphBuilder()
    x = b.conv(b.input((1, 24, 24, 3)), 16)
    return b.model(b.conv(b.binary("ADD", x, b.conv(x, 16)), 8, stride=2))


def partitions(count):
    for cuts in product((False, True), repeat=count - 1):
        yield list(pairwise([0, *(at + 1 for at, cut in enumerate(cuts) if cut), count]))


def cheapest_by_brute_force(options, limit):
    def segment(first, stop):
        each = options[stop - 1]
        return each.cost[(each.ways.first == first) & (each.peak_bytes.astype(int) <= limit)].min(initial=np.inf)

    return min(sum(segment(*span) for span in partition) for partition in partitions(len(options)))


@pytest.mark.parametrize("seed", range(4))
def test_every_point_of_the_frontier_is_the_cheapest_of_all_partitions(judge, seed):
    planner = variant_of(random_graph(seed, blocks=2), judge).planner
    planner.crowding_cycles = 0
    frontier = planner.frontier()
    assert all(a.peak_bytes < b.peak_bytes and planner.cost(a) > planner.cost(b) for a, b in pairwise(frontier))
    for estimate in frontier[:: max(len(frontier) // 4, 1)]:
        assert [at for part in estimate.parts for at in part.segment.positions] == list(range(len(planner.flow.nodes)))
        cheapest = cheapest_by_brute_force(planner.options(frozenset()), estimate.peak_bytes)
        assert planner.cost(estimate) <= cheapest + len(estimate.parts) * (PRICE + 1)


def test_the_plan_is_as_small_as_the_best_row_tiling_that_vela_is_asked_about(judge):
    variant = variant_of(residual_block(), judge)
    tried = []
    for spans, bands in product(partitions(4), (3, 6)):
        tiles = (variant.flow.nodes[stop - 1].output.shape[1:] for _, stop in spans)
        segments = (
            Segment(a, b - 1, (Tiling((h // bands, w, c)),)) for (a, b), (h, w, c) in zip(spans, tiles, strict=True)
        )
        model = apply_plan(variant.model, variant.flow, Plan(tuple(segments)))
        tried.append(judge.judge(write_model(model), VelaOptions("Size")).figures)
    best = min(tried, key=lambda figures: figures.tensor_bytes)
    estimate = next(e for e in variant.estimates if e.cycles <= best.cycles)
    ours = judge.judge(write_model(variant.build(estimate)), VelaOptions(arena_cache_bytes=estimate.arena_bytes))
    assert ours.figures.tensor_bytes <= best.tensor_bytes
    assert ours.figures.cycles <= 1.15 * best.cycles


def test_the_model_is_close_to_vela_and_closer_once_it_has_learnt(judge):
    variant, measured = variant_of(residual_block(), judge), []
    for estimate in [e for e in variant.estimates if e.steps < 150 and e.plan.segments][::2]:
        model = variant.build(estimate)
        result = judge.judge(write_model(model), VelaOptions(arena_cache_bytes=estimate.arena_bytes))
        assert result.figures.tensor_bytes == pytest.approx(estimate.peak_bytes, rel=0.2)
        measured.append((estimate, model, result))
    first_errors = [abs(estimate.cycles / result.figures.cycles - 1) for estimate, _, result in measured]
    assert np.median(first_errors) < 0.1
    assert max(first_errors) < 0.3  # Vela may cascade a pair of layers where that only slows them
    errors = []
    for estimate, model, result in measured:
        variant.learn(estimate, model, result)
        variant.replan()  # a plan that turned out slow leaves the frontier
        again = (e for e in variant.estimates if e.plan == estimate.plan)
        errors += [abs(variant.predict(e).cycles / result.figures.cycles - 1) for e in again]
    assert errors
    assert max(errors) < 0.02


def test_nonuniform_tiles_lower_the_peak_for_the_same_cycles(judge):
    b = GraphBuilder()
    x = b.conv(b.input((1, 32, 32, 3)), 32)
    variant = variant_of(b.model(b.conv(b.conv(b.binary("ADD", x, b.conv(x, 32)), 32, stride=2), 1, stride=2)), judge)
    uniform = variant.estimates
    assert variant.planner.refine(part.segment for e in uniform for part in e.parts if part.style != Style.UNTILED)
    variant.replan()
    cost = variant.planner.cost
    least = [min(e.peak_bytes for e in variant.estimates if cost(e) <= cost(old)) / old.peak_bytes for old in uniform]
    assert max(least) <= 1.02
    assert min(least) < 0.95


def test_keeping_the_halo_of_a_padded_tensor_is_charged_for_its_copy(judge):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 176, 176, 3)), 24, 3, 2, activation="RELU")
    model = builder.model(builder.pool("MAX_POOL_2D", builder.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)]), 3, 2))
    variant = GraphVariant(model, judge.judge(write_model(model)), judge, 150)
    choices = uniform_choices((44, 44, 24), False, DEFAULT_PARAMETERS)
    *_, footprint = footprints(variant.flow, variant.planner.costs, 2, choices)
    tilings = [entry.tiling for entry in choices.entries]
    recomputed, kept = (footprint.cycles[1, tilings.index(Tiling((11, 44, 24), halo))] for halo in list(Halo)[:2])
    assert recomputed < kept
