"""Seeded chains of operators, in which Vela merges neighbours in all the ways that it has."""

import numpy as np

from npu_core.graph import Operator, Quantisation
from npu_core.graph.options import make_options
from tests.support.builder import GraphBuilder
from tests.support.operators import pick, relu, size

LINKS = {}
"""Each takes a builder and an image, and gives an image."""


def link(function):
    LINKS[function.__name__] = function
    return function


def window(b, x, most=3):
    kernel = (min(size(b, 1, most), x.shape[1]), min(size(b, 1, most), x.shape[2]))
    return kernel, (pick(b, 1, 1, 2, 3, 4), pick(b, 1, 1, 2, 3, 4)), pick(b, "SAME", "VALID")


@link
def conv(b, x):
    kernel, stride, padding = window(b, x)
    return b.conv(x, size(b, 1, 20), kernel, stride, 1, padding, relu(b))


@link
def dilated(b, x):
    return pick(b, lambda *a: b.conv(x, 8, *a), lambda *a: b.depthwise(x, *a))(3, 1, (size(b, 1, 6), size(b, 1, 6)))


@link
def depthwise(b, x):
    kernel, stride, padding = window(b, x)
    return b.depthwise(x, kernel, stride, 1, padding, relu(b))


@link
def transpose_conv(b, x):
    return b.transpose_conv(x, size(b, 1, 12), size(b, 2, 4), pick(b, 1, 2), pick(b, "SAME", "VALID"))


@link
def dense(b, x):
    y = b.dense(x, size(b, 1, 20), relu(b))
    return b.reshape(y, (*x.shape[:3], y.shape[1]))


@link
def max_pool(b, x):
    return b.pool("MAX_POOL_2D", x, *window(b, x))


@link
def average_pool(b, x):
    return b.pool("AVERAGE_POOL_2D", x, *window(b, x))


@link
def arithmetic(b, x):
    other = pick(b, b.input, b.constant)(pick(b, x.shape, (x.shape[3],), (1, 1, x.shape[2], 1), (1,)))
    return b.binary(pick(b, "ADD", "SUB", "MUL"), *pick(b, (x, other), (other, x), (x, x)), relu(b))


@link
def maximum(b, x):
    other = b.constant(pick(b, x.shape, (1,)))
    other.quantisation = x.q
    return b.binary(pick(b, "MAXIMUM", "MINIMUM"), x, other)


for name in ("RELU", "RELU6", "LOGISTIC", "TANH", "LEAKY_RELU", "ABS", "QUANTIZE", "SOFTMAX"):
    LINKS[name.lower()] = lambda b, x, kind=name: b.unary(kind, x)


@link
def change_type(b, x):
    """To another integer type and back, as in a graph of mixed precision."""
    wide = b.operator("QUANTIZE", [x], x.shape)
    wide.dtype = np.dtype(np.int16 if x.dtype == np.int8 else np.int8)
    wide.quantisation = Quantisation.of(8 / 256**wide.dtype.itemsize * b.random.uniform(0.5, 2))
    return b.operator("QUANTIZE", [wide], x.shape)


def reduction(kind):
    def build(b, x):
        axes = pick(b, [1], [2], [3], [1, 2], [2, 3], [1, 3], [1, 2, 3])
        shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        q = x.q if "REDUCE" in kind else None
        y = b.operator(kind, [x, b.integers(axes)], shape, make_options("Reducer", keepDims=True), q)
        if kind == "SUM":
            y.quantisation = Quantisation.of(y.q.scale * (x.size / y.size) ** 0.6, y.q.zero_point)
        return y

    return build


LINKS |= {kind.lower(): reduction(kind) for kind in ("MEAN", "SUM", "REDUCE_MAX")}


@link
def reshape(b, x):
    _, height, width, depth = x.shape
    return b.reshape(x, pick(b, (1, width, height, depth), (1, 1, height * width, depth), (1, height, depth, width)))


@link
def transpose(b, x):
    return b.transpose(x, [0, *b.random.permutation([1, 2, 3])])


@link
def reverse(b, x):
    return b.operator("REVERSE_V2", [x, b.integers([size(b, 1, 3)])], x.shape, None, x.q)


@link
def pad(b, x):
    return b.pad(x, [(0, 0), *((size(b, 0, most), size(b, 0, most)) for most in (2, 2, pick(b, 0, 0, 3)))])


@link
def mirror_pad(b, x):
    most = [min(length - 1, pick(b, 0, 2, 2)) for length in x.shape]
    widths = [(size(b, 0, each), size(b, 0, each)) for each in most]
    shape = np.add(x.shape, np.sum(widths, axis=1))
    return b.operator("MIRROR_PAD", [x, b.integers(widths)], shape, make_options("MirrorPad", mode=size(b, 0, 1)), x.q)


@link
def crop(b, x):
    begin = [size(b, 0, length // 2) for length in x.shape]
    return b.slice(x, begin, [size(b, 1, length - start) for start, length in zip(begin, x.shape, strict=True)])


@link
def strided_slice(b, x):
    begin = [size(b, 0, length // 3) for length in x.shape]
    steps = [1, size(b, 1, 3), size(b, 1, 3), pick(b, 1, 1, 1, 2)]
    shape = [len(range(*axis)) for axis in zip(begin, x.shape, steps, strict=True)]
    inputs = [x, *map(b.integers, (begin, x.shape, steps))]
    return b.operator("STRIDED_SLICE", inputs, shape, make_options("StridedSlice"), x.q)


@link
def concatenate(b, x):
    axis = size(b, 1, 3)
    other = b.input([size(b, 1, 17) if index == axis else length for index, length in enumerate(x.shape)])
    other.quantisation = x.q
    return b.concatenate(pick(b, [x, other], [other, x], [x, other, x]), axis)


@link
def tile(b, x):
    repeats = [1, size(b, 1, 2), size(b, 1, 2), size(b, 1, 2)]
    return b.operator("TILE", [x, b.integers(repeats)], np.multiply(x.shape, repeats), None, x.q)


@link
def bilinear(b, x):
    return b.resize(x, pick(b, 2, 2, 4), "BILINEAR", half_pixel=pick(b, True, False))


@link
def nearest(b, x):
    return b.resize(x, pick(b, 2, 2, 4), half_pixel=pick(b, True, False))


@link
def fork(b, x):
    """Two readers of one tensor, joined again."""
    names = ("relu", "tanh", "arithmetic", "reverse", "maximum", "softmax", "quantize")
    left, right = (LINKS[pick(b, *names)](b, x) for _ in range(2))
    return b.binary("ADD", left, x) if size(b, 0, 1) else b.concatenate([left, right, x], size(b, 1, 3))


@link
def split(b, x):
    """Its parts change places, and one is worked on."""
    axis = pick(b, *(axis for axis, length in enumerate(x.shape) if length > 1 or (x.size == 1 and axis == 3)))
    if x.shape[axis] == 1:
        return b.unary("RELU", x)
    first = size(b, 1, x.shape[axis] - 1)
    lengths = [first, x.shape[axis] - first]
    parts = [x.derive(f"part_{n}", shape=(*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in lengths]
    inputs = [x, b.integers(lengths), b.integers(axis)]
    b.graph.operators.append(Operator("SPLIT_V", inputs, parts, make_options("SplitV", numSplits=2)))
    return b.concatenate([parts[1], LINKS[pick(b, "dilated_same", "tanh", "arithmetic")](b, parts[0])], axis)


@link
def dilated_same(b, x):
    return b.depthwise(x, 3, 1, size(b, 1, 3))


def add_chain(b, names):
    x = b.input((1, size(b, 1, 10), size(b, 1, 10), size(b, 1, 20)))
    for name in names:
        x = LINKS[name](b, x)
    return x


def chain_model(names, dtype=np.int8, seed=0):
    b = GraphBuilder(dtype, seed)
    return b.build(add_chain(b, names))
