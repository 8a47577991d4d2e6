"""A seeded instance of each operator that TFLM runs on the CPU, in int8, int16 and float."""

import numpy as np
from flatbuffers import flexbuffers

from npu_core.graph import Operator, Quantisation, Tensor, write_model
from npu_core.graph.compare import probe_inputs
from npu_core.graph.model import ABSENT
from npu_core.graph.options import make_options
from tests.support.builder import GraphBuilder
from tests.support.operators import CASES as NPU_CASES
from tests.support.operators import comparison, image, operand, pick, plain, pooling, size

TYPES = ("int8", "int16", "float32")
_COMPOSITE = ("sparse_conv", "clustered_conv", "residual_block", "chain", "concatenation", "gather", "scatter", "tile")
_BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD EQUAL LESS GREATER"
_POSITIVE = ("sqrt", "log", "div", "mod")
CASES = {name: build for name, build in NPU_CASES.items() if name not in _COMPOSITE}


def case(function):
    CASES[function.__name__] = function
    return function


def any_rank(b):
    return b.input(pick(b, (size(b, 1, 40), size(b, 1, 60)), (1, size(b, 1, 300), size(b, 1, 6)), image_shape(b)))


def image_shape(b):
    return 1, size(b, 1, 14), size(b, 1, 14), size(b, 1, 24)


def same(b, kind, inputs, shape, options=None):
    """An operator whose output is quantised like its first quantised input."""
    return b.operator(kind, inputs, shape, options, next(x.q for x in inputs if x.quantisation))


def unary(kind, options=None, quantisation=None):
    def build(b):
        x = any_rank(b)
        return b.operator(kind, [x], x.shape, options, quantisation)

    return build


def binary(kind, broadcasts):
    def build(b):
        x = b.input((1, size(b, 2, 12), size(b, 2, 12), size(b, 2, 24)))
        other = b.input(pick(b, (1,), x.shape[3:], (*x.shape[:3], 1)) if broadcasts else x.shape)
        other.quantisation = x.q if kind in ("MAXIMUM", "MINIMUM") else other.q
        if kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
            return plain(b, kind, [x, other], x.shape, bool)
        options = make_options(kind.title()) if kind in ("ADD", "SUB", "MUL", "DIV") else None
        return b.operator(kind, [x, other], x.shape, options, x.q if kind in ("MAXIMUM", "MINIMUM") else None)

    return build


def conversion(kind, source, result):
    def build(b):
        x = any_rank(b)
        y = b.activation(f"result_{len(b.graph.operators)}", x.shape)
        for tensor, dtype in ((x, source), (y, result)):
            if dtype:
                tensor.dtype = np.dtype(dtype)
                is_quantised = tensor.dtype.kind != "f" and kind != "CAST"
                tensor.quantisation = (
                    Quantisation.of(tensor.q.scale, 128 * (dtype == "uint8")) if is_quantised else None
                )
        if kind == "QUANTIZE" and "uint8" in (source, result) and b.random.integers(2):
            x.quantisation, y.quantisation = (Quantisation.of(x.q.scale, 128 * (t.dtype == np.uint8)) for t in (x, y))
        b.graph.operators.append(Operator(kind, [x], [y]))
        return y

    return build


for kind in ("SQRT", "SQUARE", "SIN", "COS", "LOG", "FLOOR", "CEIL", "ROUND", "NEG", "ZEROS_LIKE"):
    CASES[kind.lower()] = unary(kind)
for kind in _BINARY.split():
    CASES |= {f"plain_{kind.lower()}": binary(kind, False), f"broadcast_{kind.lower()}": binary(kind, True)}
CASES |= {
    "less_equal": comparison("LESS_EQUAL"),
    "l2_pool_2d": pooling("L2_POOL_2D"),
    "log_softmax": unary("LOG_SOFTMAX", None, Quantisation.of(1 / 16, 127)),
    "l2_normalization": unary("L2_NORMALIZATION", make_options("L2Norm"), Quantisation.of(1 / 128, 0)),
    "from_float": conversion("QUANTIZE", "float32", None),
    "to_float": conversion("DEQUANTIZE", None, "float32"),
    "uint8_to_float": conversion("DEQUANTIZE", "uint8", "float32"),
    "from_uint8": conversion("QUANTIZE", "uint8", None),
    "to_uint8": conversion("QUANTIZE", None, "uint8"),
    "to_int8": conversion("QUANTIZE", None, "int8"),
    "to_int16": conversion("QUANTIZE", None, "int16"),
    "cast": conversion("CAST", None, "float32"),
    "cast_from_int32": conversion("CAST", "int32", "float32"),
}


@case
def pointwise(b):
    return b.conv(image(b, 1, 12, 90), size(b, 1, 70), 1, pick(b, 1, 1, 2))


@case
def square_conv(b):
    return b.conv(image(b, 3, 14, pick(b, 3, 40)), size(b, 1, 48), pick(b, 3, 3, 5), pick(b, 1, 2))


@case
def row_conv(b):
    x = b.input((1, 1, size(b, 9, 60), pick(b, 4, 8, 40, size(b, 1, 50))))
    return b.conv(x, size(b, 1, 40), (1, size(b, 2, 9)), (1, pick(b, 1, 1, 2, 3)), 1, pick(b, "SAME", "VALID"))


@case
def square_depthwise(b):
    return b.depthwise(image(b, 3, 14, 140), pick(b, 3, 3, 5), pick(b, 1, 2))


@case
def dilated_depthwise(b):
    return b.depthwise(image(b, 3, 12, 30), size(b, 2, 4), 1, 2)


@case
def multiplying_depthwise(b):
    multiplier, x = size(b, 2, 12), b.input((1, size(b, 4, 14), size(b, 4, 14), pick(b, 1, 1, 3)))
    y = b.depthwise(b.activation("wide", (*x.shape[:3], x.shape[3] * multiplier)), size(b, 2, 8), pick(b, 1, 2))
    operator = b.graph.operators[-1]
    x.quantisation, operator.inputs[0], operator.options.depthMultiplier = operator.inputs[0].q, x, multiplier
    return y


@case
def deep_transpose_conv(b):
    return b.transpose_conv(b.input((1, size(b, 1, 8), size(b, 1, 8), size(b, 17, 40))), size(b, 1, 16), size(b, 2, 4))


@case
def sequence_dense(b):
    x, units = b.input((1, size(b, 1, 12), 4 * size(b, 1, 30))), size(b, 2, 70)
    constants = b._weights(x, (units, x.shape[2]), axis=0 if b.dtype == np.int8 else None)
    options = make_options("FullyConnected", keepNumDims=True)
    return b.operator("FULLY_CONNECTED", [x, *constants], (*x.shape[:2], units), options)


@case
def any_softmax(b):
    return b.unary("SOFTMAX", any_rank(b))


@case
def any_transpose(b):
    x = any_rank(b)
    return b.transpose(x, b.random.permutation(len(x.shape)))


@case
def any_reshape(b):
    x = any_rank(b)
    return b.reshape(x, (x.size,))


@case
def any_slice(b):
    x = any_rank(b)
    begin = [size(b, 0, length // 2) for length in x.shape]
    return b.slice(x, begin, np.subtract(x.shape, begin))


@case
def join(b):
    x, axis = image(b, depth=16), size(b, 1, 3)
    parts = [x, *(b.input(x.shape) for _ in range(size(b, 1, 4)))]
    for part in parts:
        part.quantisation = x.q
    kind = pick(b, "CONCATENATION", "CONCATENATION", "PACK", "ADD_N")
    if kind == "CONCATENATION":
        return b.concatenate(parts, axis)
    if kind == "ADD_N":
        return b.operator(kind, parts, x.shape)
    shape = (*x.shape[: axis + 1], len(parts), *x.shape[axis + 1 :])
    return same(b, kind, parts, shape, make_options("Pack", valuesCount=len(parts), axis=axis + 1))


@case
def split(b):
    count, axis, shape = size(b, 2, 4), size(b, 1, 3), list(image_shape(b))
    kind = pick(b, "SPLIT", "SPLIT_V", "UNPACK")
    part = shape[:axis] + shape[axis + 1 :] if kind == "UNPACK" else list(shape)
    shape[axis] = count if kind == "UNPACK" else count * shape[axis]
    x = b.input(shape)
    inputs, options = {
        "SPLIT": ([b.integers(axis), x], make_options("Split", numSplits=count)),
        "SPLIT_V": ([x, b.integers([shape[axis] // count] * count), b.integers(axis)], make_options("SplitV")),
        "UNPACK": ([x], make_options("Unpack", num=count, axis=axis)),
    }[kind]
    y = same(b, kind, inputs, part, options)
    b.graph.operators[-1].outputs += [y.derive(str(index)) for index in range(1, count)]
    return y


@case
def gather(b):
    x = any_rank(b)
    axis, count = size(b, 0, len(x.shape) - 1), size(b, 1, 9)
    indices, shape = b.integers(b.random.integers(x.shape[axis], size=count)), list(x.shape)
    shape[axis] = count
    return same(b, "GATHER", [x, indices], shape, make_options("Gather", axis=axis))


@case
def gather_nd(b):
    x, count = b.input((size(b, 1, 20), size(b, 1, 20), size(b, 1, 30))), size(b, 1, 60)
    return same(b, "GATHER_ND", [x, b.integers(b.random.integers(x.shape[:2], size=(count, 2)))], (count, x.shape[2]))


@case
def broadcast_to(b):
    shape = image_shape(b)
    return same(b, "BROADCAST_TO", [b.input([pick(b, length, 1) for length in shape]), b.integers(shape)], shape)


@case
def cumsum(b):
    x = any_rank(b)
    return b.operator("CUMSUM", [x, b.integers(size(b, 0, len(x.shape) - 1))], x.shape, make_options("Cumsum"))


@case
def rearrange(b):
    _, height, width, depth = image_shape(b)
    kind = pick(b, "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
    shapes = [(1, 2 * height, 2 * width, depth), (1, height, width, 4 * depth)]
    shapes[1] = (4, height, width, depth) if "BATCH" in kind else shapes[1]
    source, result = shapes if kind.startswith("SPACE") else shapes[::-1]
    if "BATCH" in kind:
        return same(b, kind, [b.input(source), b.integers([2, 2]), b.integers([(0, 0), (0, 0)])], result)
    return same(b, kind, [b.input(source)], result, make_options(kind.title().replace("_", ""), blockSize=2))


@case
def logic(b):
    x = image(b)
    first, second = (plain(b, "GREATER", [x, operand(b, x)], x.shape, bool) for _ in range(2))
    return plain(b, "LOGICAL_AND", [first, second], x.shape, bool)


@case
def lstm(b):
    steps, depth, units = size(b, 1, 12), size(b, 1, 60), size(b, 1, 60)
    x, narrow = b.input((1, steps, depth)), Quantisation.of(2.0 ** (1 - 8 * b.dtype.itemsize))
    gates = [b._weights(x, (units, width), None) for width in (depth,) * 4 + (units,) * 4]
    hidden, cell = b.activation("hidden", (1, units), narrow), b.activation("cell", (1, units), Quantisation.of(2**-11))
    hidden.is_variable, cell.is_variable, cell.dtype = True, True, np.dtype(np.int16)
    inputs = [x, *(w for w, _ in gates), *[ABSENT] * 3, *(bias for _, bias in gates[:4]), ABSENT, ABSENT, hidden, cell]
    options = make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    y = b.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + [ABSENT] * 4, (1, steps, units), options, narrow)
    b.graph.operators[-1].intermediates = [b.activation(f"gate_{index}", (0,), narrow) for index in range(5)]
    return y


@case
def detection(b):
    """Every box passes the threshold, which is the slowest case."""
    boxes, classes, most = size(b, 20, 500), size(b, 1, 12), size(b, 1, 15)
    inputs = [b.input((1, boxes, 4)), b.input((1, boxes, classes + 1)), b.constant((boxes, 4))]
    inputs[2].data = inputs[2].quantise(b.random.uniform(0.1, 1, (boxes, 4)))
    shapes = ((1, most, 4), (1, most), (1, most), (1,))
    outputs = [Tensor(f"found_{index}", shape, np.dtype(np.float32)) for index, shape in enumerate(shapes)]
    options = {f"{axis}_scale": 10.0 for axis in "xyhw"} | {"nms_iou_threshold": 0.6, "nms_score_threshold": -9.0}
    options |= {"max_classes_per_detection": 1, "max_detections": most, "num_classes": classes}
    options |= {"use_regular_nms": bool(b.random.integers(2)), "detections_per_class": most}
    code, packed = "TFLite_Detection_PostProcess", bytes(flexbuffers.Dumps(options))
    b.graph.operators.append(Operator("CUSTOM", inputs, outputs, custom_code=code, custom_options=packed))
    return outputs[0]


def stateful(then_mean=False):
    """An LSTM that forgets slowly. A float MEAN after it takes a scratch buffer in later versions of TFLM."""
    b = GraphBuilder(seed=3)
    y = lstm(b)
    forget = b.graph.operators[-1].inputs[13]
    forget.data = np.full_like(forget.data, round(4 / forget.q.scale))
    if then_mean:
        real = plain(b, "DEQUANTIZE", [y], y.shape, np.float32)
        y = plain(b, "MEAN", [real, b.integers([2])], y.shape[:2], np.float32, make_options("Reducer"))
    return b.build(y)


def cpu_model(name, dtype, seeds):
    """A branch for each seed. The inputs are constants, so that the firmware need not supply them."""
    b = GraphBuilder(np.int8 if dtype == "float32" else dtype)
    outputs = []
    for seed in seeds:
        b.random = np.random.default_rng([seed, *name.encode()])
        outputs.append(CASES[name](b))
    graph = b.graph
    for tensor, values in zip(graph.inputs, probe_inputs(graph.inputs, count=1), strict=True):
        tensor.data = values[0]
        if name.endswith(_POSITIVE):
            tensor.data = tensor.quantise(np.abs(tensor.dequantise()) + 0.5)
    graph.inputs = []
    if dtype == "float32":
        for tensor in (tensor for tensor in graph.tensors() if tensor.quantisation):
            tensor.data = None if tensor.data is None else tensor.dequantise()
            tensor.dtype, tensor.quantisation = np.dtype(np.float32), None
    return write_model(b.model(*outputs))
