import numpy as np
import pytest

from npu_core.estimate import Judge
from npu_core.graph import Operator, read_model, write_model
from npu_core.graph.compare import interface_difference, same_outputs
from npu_core.graph.options import make_options
from npu_core.schedule.tiling.costs import cpu_operators
from npu_core.schedule.tiling.emit import apply_plan
from npu_core.schedule.tiling.execution_order import execution_order_of
from npu_core.schedule.tiling.plan import Halo, Plan, Segment, Tiling
from npu_core.simulate.verify import verify
from npu_core.target import resolve_target
from npu_core.vela import VelaOptions
from tests.support.builder import GraphBuilder
from tests.support.tilings import DTYPES, random_graph, random_plan


def tiled_whole(model, *tilings, axis=0):
    flow = execution_order_of(model.graph)
    return apply_plan(model, flow, Plan((Segment(0, len(flow.nodes) - 1, tilings, axis),)))


def residual_blocks(count=2):
    b = GraphBuilder()
    x = b.conv(b.input((1, 24, 24, 3)), 16)
    for _ in range(count):
        x = b.binary("ADD", x, b.conv(b.conv(x, 16, activation="RELU"), 16))
    return b.model(b.conv(x, 4, stride=2))


def products(model):
    return sum(op.output.size * op.inputs[1].size for op in model.graph.operators if op.kind == "CONV_2D")


@pytest.mark.parametrize("seed", range(90))
def test_any_tiling_of_any_graph_gives_the_same_bits(seed):
    model = random_graph(seed, DTYPES[seed % 3])
    before, flow = write_model(model), execution_order_of(model.graph)
    tiled = write_model(apply_plan(model, flow, random_plan(flow, seed)))
    assert same_outputs(before, tiled, count=2)
    assert interface_difference(model.graph, read_model(tiled).graph) is None
    assert write_model(model) == before


@pytest.mark.parametrize(
    ("target", "seed"),
    [(name, seed) for seed, name in enumerate(["ethos-u55-256", "ethos-u55-64", "ethos-u85-256"] * 3, 20)],
)
def test_the_npu_computes_the_same_from_tiles(target, seed):
    judge, model = Judge(resolve_target(target)), random_graph(seed, DTYPES[seed // 3 % 3], blocks=3)
    stock = judge.judge(write_model(model))
    flow = execution_order_of(model.graph, cpu_operators(model.graph, stock.build))
    tiled = judge.judge(write_model(apply_plan(model, flow, random_plan(flow, seed))), VelaOptions("Size"))
    expected, found = (verify(None, candidate.build.compiled) for candidate in (stock, tiled))
    assert tiled.figures.cpu_operators == stock.figures.cpu_operators
    assert found.ran
    np.testing.assert_array_equal(found.outputs[0], expected.outputs[0])


@pytest.mark.parametrize("halo", [Halo.WINDOW, Halo.EDGE])
def test_kept_halos_compute_nothing_twice(halo):
    model = residual_blocks()
    assert products(tiled_whole(model, Tiling((2, 12, 4), halo))) == products(model)
    assert products(tiled_whole(model, Tiling((2, 12, 4)))) > 1.5 * products(model)


def test_tiles_share_their_weights():
    model = residual_blocks()
    tiled = tiled_whole(model, Tiling((3, 6, 4)))
    weights = [{op.inputs[1] for op in m.graph.operators if op.kind == "CONV_2D"} for m in (model, tiled)]
    assert weights[0] == weights[1]


def test_edges_need_less_memory_than_windows_and_both_less_than_vela_alone():
    judge, model = Judge(resolve_target("ethos-u55-256")), residual_blocks()
    forms = (
        tiled_whole(model, Tiling((2, 12, 4), Halo.EDGE)),
        tiled_whole(model, Tiling((2, 12, 4), Halo.WINDOW)),
        model,
    )
    edges, windows, stock = (judge.judge(write_model(m), VelaOptions("Size")).figures.tensor_bytes for m in forms)
    assert edges < windows < stock


def test_a_packed_tiling_takes_narrow_tensors_out_of_bricks():
    b = GraphBuilder()
    model = b.model(b.conv(b.depthwise(b.conv(b.input((1, 32, 32, 1)), 4)), 1, stride=2))
    judge = Judge(resolve_target("ethos-u55-256"))
    forms = (tiled_whole(model, Tiling((8, 16, 1), packed=packed)) for packed in (True, False))
    packed, padded = (judge.judge(write_model(form)).figures.tensor_bytes for form in forms)
    assert packed < padded / 2


def test_the_output_of_nonuniform_tiles_is_allocated_after_its_last_part():
    model = residual_blocks(1)
    tiled = tiled_whole(model, *(Tiling((12, width, 4)) for width in (6, 4, 2)), axis=1)
    build = Judge(resolve_target("ethos-u55-256")).judge(write_model(tiled)).build
    output = next(a for a in build.allocations if a.name == model.graph.outputs[0].name)
    assert output.first_time > max(step.time for step in build.steps if step.macs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax_and_matrix_products_split_by_rows(dtype):
    b = GraphBuilder(dtype)
    rows = b.unary("SOFTMAX", b.dense(b.input((12, 8)), 6))
    models = [(b.model(rows), (1, 5, 6))]
    if dtype != np.uint8:  # LiteRT has no such BATCH_MATMUL
        b = GraphBuilder(dtype)
        queries, keys = b.input((1, 2, 12, 8)), b.input((1, 2, 10, 8))
        scores = b.activation("scores", (1, 2, 12, 10))
        b.graph.operators.append(
            Operator("BATCH_MATMUL", [queries, keys], [scores], make_options("BatchMatMul", adjY=True))
        )
        models.append((b.model(b.unary("SOFTMAX", scores)), (1, 5, 10)))
    for model, tile in models:
        tiled = tiled_whole(model, Tiling(tile))
        assert max(op.output.shape[-2] for op in tiled.graph.operators if op.kind == "SOFTMAX") == 5
        assert same_outputs(write_model(model), write_model(tiled))
