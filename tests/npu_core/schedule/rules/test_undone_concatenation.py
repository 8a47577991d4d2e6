import pytest

from npu_core.graph import Operator
from npu_core.graph.options import make_options
from npu_core.schedule.rules.undone_concatenation import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import between, on_npu, pick, refusal, seeded_cases


def head(b, widths, planar, sizes=(8, 4)):
    """Boxes and scores of each scale, joined as Ultralytics' exports do: with channels last, or first."""
    scales = []
    for size in sizes:
        x = b.input((1, size, size, 8))
        parts = [b.conv(x, width, 1) for width in widths]
        for part in parts if pick(b, False, True) else ():
            part.quantisation = parts[0].q
        joined = b.concatenate(parts)
        if planar:
            scales.append(b.reshape(b.transpose(joined, (0, 3, 1, 2)), (1, sum(widths), size * size)))
        else:
            scales.append(b.reshape(joined, (1, size * size, sum(widths))))
    return b.concatenate(scales, 2 if planar else 1)


def channels(b, x, axis, start, count):
    begin, size = [0, 0, 0], list(x.shape)
    begin[axis], size[axis] = start, count
    return b.slice(x, begin, size)


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8))
def test_boxes_and_scores_are_never_joined(seed, dtype, target):
    b = GraphBuilder(dtype, seed)
    widths, planar = [between(b, 1, 40) for _ in range(3)], seed % 2
    cells, axis, first = head(b, widths, planar), 2 - planar, sum(widths[: between(b, 1, 2)])
    outputs = channels(b, cells, axis, 0, first), channels(b, cells, axis, first, sum(widths) - first)
    assert "SLICE" not in on_npu(RULE, b.build(*outputs), target).kinds


def test_a_split_saves_cycles_and_memory():
    b = GraphBuilder()
    cells = head(b, [32, 32], planar=False, sizes=(24, 12))
    halves = [b.activation(name, (1, 720, 32), cells.q) for name in ("boxes", "scores")]
    b.graph.operators.append(Operator("SPLIT", [b.integers(2), cells], halves, make_options("Split", numSplits=2)))
    outcome = on_npu(RULE, b.build(halves[0], b.unary("LOGISTIC", halves[1])))
    assert outcome.speedup > 1.1
    assert outcome.after.tensor_bytes < outcome.before.tensor_bytes


def test_a_cut_through_a_part_is_left():
    b = GraphBuilder()
    assert "cuts through" in refusal(RULE, b.build(channels(b, head(b, [16, 16], planar=False), 2, 0, 20)))


def test_a_head_that_is_also_read_whole_is_left():
    b = GraphBuilder()
    cells = head(b, [16, 16], planar=False)
    assert "needed too" in refusal(RULE, b.build(channels(b, cells, 2, 0, 16), b.unary("RELU", cells)))
