"""Seeded graphs of every operator that can be tiled, and arbitrary plans for them."""

import numpy as np

from npu_core.graph import Operator
from npu_core.graph.options import make_options
from npu_core.schedule.slices import extents
from npu_core.schedule.tiling.plan import Halo, Plan, Segment, Tiling
from tests.support.builder import GraphBuilder

DTYPES = (np.int8, np.uint8, np.int16)


def _pick(random, *options):
    return options[random.integers(len(options))]


def _window(random, x):
    stride = _pick(random, 1, 1, 2, (2, 1), (1, 2), 3) if min(x.shape[1:3]) > 8 else 1
    padding = _pick(random, "SAME", "SAME", "VALID") if min(x.shape[1:3]) > 9 else "SAME"
    return {"kernel": _pick(random, 1, 2, 3, 3, 5, (1, 3), (4, 2)), "stride": stride, "padding": padding}


def _convolution(b, x):
    window = _window(b.random, x)
    dilation = _pick(b.random, 1, 1, 2) if window["stride"] == 1 else 1
    activation = _pick(b.random, "NONE", "RELU", "RELU6")
    if b.random.random() < 0.4:
        return b.depthwise(x, dilation=dilation, activation=activation, **window)
    return b.conv(x, _pick(b.random, 4, 8, 16, 24, 40), dilation=dilation, activation=activation, **window)


def _padded_convolution(b, x):
    widths = [tuple(b.random.integers(0, 4, 2)) for _ in range(2)]
    return b.conv(b.pad(x, [(0, 0), *widths, (0, 0)]), 8, padding="VALID")


def _pad(b, x):
    return b.pad(x, [(0, 0), *(tuple(b.random.integers(0, 3, 2)) for _ in range(3))])


def _pool(b, x):
    return b.pool(_pick(b.random, "MAX_POOL_2D", "AVERAGE_POOL_2D"), x, **_window(b.random, x))


def _residual(b, x):
    branch = b.conv(b.depthwise(b.conv(x, 32, kernel=1), kernel=_pick(b.random, 3, 5)), x.shape[3], kernel=1)
    return b.binary(_pick(b.random, "ADD", "SUB", "MUL"), *_pick(b.random, (x, branch), (branch, x)))


def _silu(b, x):
    return b.binary("MUL", x, b.unary("LOGISTIC", x))


def _unary(b, x):
    return b.unary(_pick(b.random, "RELU", "LEAKY_RELU", "TANH"), x)


def _with_constant(b, x):
    return b.binary("ADD", x, b.constant(_pick(b.random, x.shape, x.shape[3:], (1, x.shape[1], 1, 1), x.shape[2:])))


def _split_and_join(b, x):
    x = b.conv(x, 16, kernel=1)
    halves = [x.derive(side, shape=(*x.shape[:3], 8)) for side in ("left", "right")]
    b.graph.operators.append(Operator("SPLIT", [b.integers(3), x], halves, make_options("Split", numSplits=2)))
    return b.concatenate([*halves, b.conv(halves[1], 8)])


def _crop(b, x):
    return b.conv(b.slice(x, (0, 1, 1, 1), (1, x.shape[1] - 1, x.shape[2] - 1, x.shape[3] - 1)), 8)


def _every_other_row(b, x):
    bounds = map(b.integers, ((0, 1, 0, 0), x.shape, (1, 2, 1, 1)))
    shape = (1, x.shape[1] // 2, *x.shape[2:])
    return b.conv(b.operator("STRIDED_SLICE", [x, *bounds], shape, make_options("StridedSlice"), x.q), 8, kernel=1)


def _resize(b, x):
    method, way = _pick(b.random, "NEAREST_NEIGHBOR", "BILINEAR"), _pick(b.random, "plain", "centres", "corners")
    if way != "corners":
        return b.resize(x, 2, method, half_pixel=way == "centres")
    size = [2 * length - 1 for length in x.shape[1:3]]
    options = make_options("Resize" + method.title().replace("_", ""), alignCorners=True)
    return b.operator(f"RESIZE_{method}", [x, b.integers(size)], (1, *size, x.shape[3]), options, x.q)


def _transposed(b, x):
    return b.transpose_conv(x, 8, _pick(b.random, 2, 3, 4), 2, _pick(b.random, "SAME", "VALID"))


def _regroup(b, x):
    _, rows, columns, channels = x.shape
    shapes = (1, rows, columns // 2, 2 * channels), (1, 2 * rows, columns // 2, channels)
    return b.conv(b.reshape(x, _pick(b.random, *shapes)), 8) if columns % 2 == 0 and columns > 7 else x


def _softmax(b, x):
    return b.unary("SOFTMAX", x)


def _excite(b, x):
    pooled = b.pool("AVERAGE_POOL_2D", x, x.shape[1:3], 1)
    return b.binary("MUL", x, b.unary("LOGISTIC", b.conv(pooled, x.shape[3], kernel=1)))


_BLOCKS = (
    _convolution,
    _convolution,
    _convolution,
    _residual,
    _residual,
    _pool,
    _padded_convolution,
    _pad,
    _silu,
    _unary,
)
_BLOCKS += (_with_constant, _split_and_join, _regroup, _softmax, _excite)
_SHRINKING = (_crop, _every_other_row)
_GROWING = (_resize, _resize, _transposed)


def random_graph(seed, dtype=np.int8, blocks=4):
    b = GraphBuilder(dtype, seed)
    x = b.input((1, *b.random.integers(9, 22, 2), _pick(b.random, 3, 8, 16)))
    for _ in range(blocks):
        suitable = _BLOCKS + _SHRINKING * (min(x.shape[1:3]) > 7) + _GROWING * (max(x.shape[1:3]) < 16)
        x = _pick(b.random, *suitable)(b, x)
    return b.model(b.conv(x, _pick(b.random, 8, 36), kernel=1))


def random_plan(flow, seed):
    random, segments, last = np.random.default_rng(seed), [], len(flow.nodes) - 1
    while last >= 0:
        first = last
        if flow.nodes[last].accesses:
            while first and random.random() < 0.9 and _may_join(flow, first - 1, last):
                first -= 1
            segments += filter(None, [_random_segment(random, first, last, extents(flow.nodes[last].output))])
        last = first - 1
    packed = frozenset(flow.nodes[segment.last].output for segment in segments if random.random() < 0.3)
    return Plan(tuple(segments[::-1]), packed)


def _may_join(flow, position, last):
    node = flow.nodes[position]
    return node.accesses and flow.readers[node.output][-1] <= last


def _random_segment(random, first, last, sizes):
    def tiling():
        rows, columns = (int(random.integers(max(size // 6, 1), size + 1)) for size in sizes[:2])
        tile = (rows, _pick(random, columns, sizes[1]), _pick(random, sizes[2], sizes[2], min(16, sizes[2])))
        return Tiling(tile, _pick(random, *Halo), *(bool(flag) for flag in random.random(3) < 0.4))

    if random.random() < 0.6:
        uniform = tiling()
        return Segment(first, last, (uniform,)) if uniform.tile != sizes else None
    axis, tilings = int(random.integers(2)), []
    while sum(t.tile[axis] for t in tilings) < sizes[axis]:
        rows, columns = (int(random.integers(max(size // 6, 1), size // 2 + 2)) for size in sizes[:2])
        like = tilings[0] if tilings and axis == 0 else tiling()
        tile = (min(rows, sizes[0]), min(columns, sizes[1]) if axis else sizes[1], sizes[2])
        tilings.append(Tiling(tile, like.halo, like.recompute_cheap_halos, like.cascaded, like.packed))
    return Segment(first, last, tuple(tilings), axis) if len(tilings) > 1 else None
