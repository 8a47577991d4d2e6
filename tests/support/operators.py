"""A seeded instance of each operator that Vela can place on an NPU, with odd shapes and options."""

import numpy as np

from npu_core.graph import Operator, Quantisation, Tensor
from npu_core.graph.options import make_options
from npu_core.graph.schema import TYPE_CODES
from tests.support.builder import GraphBuilder

CASES = {}


def case(function):
    CASES[function.__name__.rstrip("_")] = function
    return function


def pick(b, *choices):
    return choices[b.random.integers(len(choices))]


def size(b, low, high):
    return int(b.random.integers(low, high + 1))


def image(b, least=1, most=14, depth=40):
    return b.input((1, size(b, least, most), size(b, least, most), size(b, 1, depth)))


def relu(b):
    return pick(b, "NONE", "NONE", "RELU", "RELU6")


def plain(b, kind, inputs, shape, dtype, options=None):
    """An operator whose output is not quantised."""
    output = Tensor(f"{kind.lower()}_{len(b.graph.operators)}", tuple(shape), np.dtype(dtype))
    b.graph.operators.append(Operator(kind, inputs, [output], options))
    return output


def window(b, most=4):
    stride = (size(b, 1, 3), size(b, 1, 3))
    dilation = (size(b, 1, 3), size(b, 1, 3)) if stride == (1, 1) else 1
    return (size(b, 1, most), size(b, 1, most)), stride, dilation, pick(b, "SAME", "VALID"), relu(b)


def operand(b, x):
    shape = [pick(b, length, length, 1) for length in x.shape]
    return pick(b, b.input, b.constant)(pick(b, x.shape, shape, (1,)))


@case
def conv(b):
    return b.conv(image(b, 10, 18, 70), size(b, 1, 70), *window(b))


@case
def large_kernel(b):
    x = image(b, 12, 20, 20)
    kernel, stride = (size(b, 1, 12), size(b, 1, 12)), (size(b, 1, 5), size(b, 1, 5))
    return b.conv(x, size(b, 1, 20), kernel, stride, 1, pick(b, "SAME", "VALID"))


@case
def depthwise(b):
    return b.depthwise(image(b, 10, 18, 70), *window(b))


@case
def transpose_conv(b):
    return b.transpose_conv(image(b), size(b, 1, 24), size(b, 2, 5), pick(b, 1, 2, 2, 3), pick(b, "SAME", "VALID"))


@case
def sparse_conv(b):
    y = b.conv(b.input((1, 6, 6, 16 * size(b, 1, 10))), size(b, 8, 80), pick(b, 1, 3))
    weights = b.graph.operators[-1].inputs[1]
    weights.data = np.where(np.arange(weights.shape[3]) % 4 < 2, weights.data, weights.q.zero_point).astype(
        weights.dtype
    )
    return y


@case
def clustered_conv(b):
    y = b.conv(b.input((1, 1, size(b, 1, 2), size(b, 100, 300))), size(b, 60, 200), 1)
    weights = b.graph.operators[-1].inputs[1]
    weights.data = (np.clip(weights.data.astype(int) // 32, -3, 7) * 32).astype(weights.dtype)
    return y


@case
def dense(b):
    return b.dense(b.input((size(b, 1, 9), size(b, 1, 200))), size(b, 1, 70), relu(b))


def pooling(kind):
    def build(b):
        kernel, stride = (size(b, 1, 10), size(b, 1, 10)), (size(b, 1, 4), size(b, 1, 4))
        return b.pool(kind, image(b, 10, 20), kernel, stride, pick(b, "SAME", "VALID"))

    return build


def binary(kind):
    def build(b):
        x = image(b)
        other = operand(b, x)
        if kind in ("MINIMUM", "MAXIMUM") or not size(b, 0, 3):
            other.quantisation = x.q
        return b.binary(kind, *pick(b, (x, other), (other, x)), relu(b))

    return build


def unary(kind):
    return lambda b: b.unary(kind, image(b))


def positive(kind):
    def build(b):
        x = image(b)
        x.quantisation = Quantisation.of(x.q.scale, np.iinfo(b.dtype).min if b.dtype.itemsize == 1 else 0)
        return b.unary(kind, b.operator("RELU", [x], x.shape, None, x.q))

    return build


def reduction(kind):
    def build(b):
        x, axes = image(b), pick(b, [1], [2], [3], [3] if kind == "SUM" else [1, 2])
        shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        options = make_options("Reducer", keepDims=True)
        return b.operator(kind, [x, b.integers(axes)], shape, options, x.q if "REDUCE" in kind else None)

    return build


def comparison(kind):
    def build(b):
        x = image(b)
        return plain(b, kind, [x, operand(b, x)], x.shape, bool)

    return build


def resize(method):
    def build(b):
        x, factor, style = image(b, 1, 9), pick(b, 2, 2, 4, 8), pick(b, "plain", "half", "corners")
        sizes = [(length - 1) * factor + 1 if style == "corners" else length * factor for length in x.shape[1:3]]
        table = "Resize" + method.title().replace("_", "")
        options = make_options(table, halfPixelCenters=style == "half", alignCorners=style == "corners")
        return b.operator(f"RESIZE_{method}", [x, b.integers(sizes)], (1, *sizes, x.shape[3]), options, x.q)

    return build


for make, kinds in (
    (pooling, "MAX_POOL_2D AVERAGE_POOL_2D"),
    (binary, "ADD SUB MUL MINIMUM MAXIMUM"),
    (unary, "RELU RELU6 RELU_N1_TO_1 LOGISTIC TANH SOFTMAX LEAKY_RELU HARD_SWISH ABS EXP ELU QUANTIZE"),
    (positive, "RSQRT"),
    (reduction, "MEAN SUM REDUCE_MAX REDUCE_MIN"),
    (comparison, "EQUAL NOT_EQUAL LESS GREATER_EQUAL"),
    (resize, "BILINEAR NEAREST_NEIGHBOR"),
):
    CASES |= {kind.lower(): make(kind) for kind in kinds.split()}


@case
def prelu(b):
    x = image(b)
    slopes = b.constant((1, 1, x.shape[3]))
    slopes.quantisation = Quantisation.of(slopes.q.scale * pick(b, 1, 0.2), slopes.q.zero_point)
    if b.dtype == np.int16:  # LiteRT's kernel takes 8-bit slopes.
        slopes = slopes.derive("8", data=(slopes.data >> 8).astype(np.int8), quantisation=Quantisation.of(1 / 128))
    return b.operator("PRELU", [x, slopes], x.shape)


@case
def squared_difference(b):
    x = image(b)
    return b.operator("SQUARED_DIFFERENCE", [x, operand(b, x)], x.shape)


@case
def batch_matmul(b):
    batch, rows, depth, columns = (size(b, 1, most) for most in (3, 12, 40, 12))
    inputs = [b.input((batch, rows, depth)), b.input((batch, depth, columns))]
    y = b.operator("BATCH_MATMUL", inputs, (batch, rows, columns), make_options("BatchMatMul"))
    y.quantisation = Quantisation.of(y.q.scale * 10, y.q.zero_point)
    return y


@case
def arg_max(b, x=None, dtype=np.int32):
    x = x or image(b)
    options = make_options("ArgMax", outputType=TYPE_CODES[np.dtype(dtype)])
    return plain(b, "ARG_MAX", [x, b.integers(3)], x.shape[:3], dtype, options)


@case
def transpose(b):
    return b.transpose(b.unary("RELU", image(b)), [0, *b.random.permutation([1, 2, 3])])


@case
def reverse(b):
    x = image(b)
    return b.operator("REVERSE_V2", [x, b.integers([size(b, 1, 3)])], x.shape, None, x.q)


@case
def pad(b):
    return b.pad(image(b), [(0, 0), *((size(b, 0, 3), size(b, 0, 3)) for _ in range(3))])


@case
def mirror_pad(b):
    x, widths = image(b, 4), [(0, 0), *((size(b, 0, 3), size(b, 0, 3)) for _ in range(2)), (0, 0)]
    shape = np.add(x.shape, np.sum(widths, axis=1))
    return b.operator("MIRROR_PAD", [x, b.integers(widths)], shape, make_options("MirrorPad", mode=size(b, 0, 1)), x.q)


@case
def strided_slice(b):
    x = image(b, 5)
    begin, steps = [0, size(b, 0, 3), size(b, 0, 3), size(b, 0, x.shape[3] - 1)], [1, size(b, 1, 3), size(b, 1, 3), 1]
    shape = [len(range(*axis)) for axis in zip(begin, x.shape, steps, strict=True)]
    inputs = [x, *map(b.integers, (begin, x.shape, steps))]
    return b.operator("STRIDED_SLICE", inputs, shape, make_options("StridedSlice"), x.q)


@case
def concatenation(b):
    x = image(b)
    return b.concatenate([b.depthwise(x), x, b.conv(x, x.shape[3], 1)], size(b, 1, 3))


@case
def tile(b):
    x, repeats = image(b, 1, 5), [1, size(b, 1, 3), size(b, 1, 3), size(b, 1, 3)]
    return b.operator("TILE", [x, b.integers(repeats)], np.multiply(x.shape, repeats), None, x.q)


@case
def gather(b):
    x = b.input((size(b, 2, 20), size(b, 1, 30)))
    indices = Tensor(f"indices_{len(b.graph.inputs)}", (size(b, 1, 9),), np.dtype(pick(b, np.int32, np.int64)))
    b.graph.inputs.append(indices)
    return b.operator("GATHER", [x, indices], (*indices.shape, x.shape[1]), make_options("Gather"), x.q)


@case
def scatter(b):
    rows, x = size(b, 6, 12), b.input((size(b, 1, 6), size(b, 1, 20)))
    inputs = [b.integers(b.random.permutation(rows)[: x.shape[0], None]), x, b.integers([rows, x.shape[1]])]
    return b.operator("SCATTER_ND", inputs, (rows, x.shape[1]), None, x.q)


@case
def select(b):
    x = image(b)
    y = b.input(x.shape)
    y.quantisation = x.q
    condition = plain(b, "LOGICAL_NOT", [plain(b, "GREATER", [x, y], x.shape, bool)], x.shape, bool)
    return b.operator("SELECT_V2", [condition, x, y], x.shape, None, x.q)


@case
def integer_arithmetic(b):
    x = image(b)
    wide = plain(b, "CAST", [x], x.shape, np.int32)
    product = plain(b, "MUL", [wide, b.integers([size(b, 2, 900)])], x.shape, np.int32, make_options("Mul"))
    return plain(b, "DIV", [product, b.integers([pick(b, -7, 13)])], x.shape, np.int32, make_options("Div"))


@case
def residual_block(b):
    """Long enough for U85 to chain operations, and for the others to fuse a table."""
    x = image(b, 4)
    y = b.unary(pick(b, "RELU", "LEAKY_RELU", "TANH"), b.conv(x, x.shape[3], pick(b, 1, 3)))
    y = b.binary("MUL", b.binary("ADD", y, x), b.constant((x.shape[3],)))
    return b.binary("SUB", b.unary("LOGISTIC", y), x)


@case
def chain(b):
    """Under the Size strategy, a cascade with rolling buffers."""
    x = b.conv(b.input((1, size(b, 24, 48), size(b, 12, 32), size(b, 1, 4))), size(b, 8, 40), 3)
    for _ in range(size(b, 2, 4)):
        kernel = (min(size(b, 1, 5), x.shape[1]), min(size(b, 1, 3), x.shape[2]))
        stride, padding = pick(b, 1, 1, 2), pick(b, "SAME", "VALID")
        kind = pick(b, "conv", "conv", "depthwise", "MAX_POOL_2D", "AVERAGE_POOL_2D", "resize")
        if kind == "conv":
            x = b.conv(x, size(b, 8, 40), kernel, stride, 1, padding, relu(b))
        elif kind == "depthwise":
            x = b.depthwise(x, kernel, stride, 1, padding, relu(b))
        elif kind == "resize":
            x = b.resize(x) if x.size < 30_000 else x
        else:
            x = b.pool(kind, x, kernel, stride, padding)
    return b.conv(x, 2, 1)


def build_cases(names, dtype=np.int8, seed=0):
    """One model with a separate branch for each name, since it is starting the compiler that takes the time."""
    b = GraphBuilder(dtype, seed)
    return b.build(*(CASES[name](b) for name in names))
