"""One small operator for every TFLM kernel, in every type, and on each side of each limit that a kernel might have."""

from functools import partial
from itertools import product

import numpy as np
from flatbuffers import flexbuffers

from npu_core.graph import Operator, Quantisation, Tensor
from npu_core.graph.model import ABSENT
from npu_core.graph.options import make_options
from npu_core.graph.schema import OPAQUE, schema

# "raw" integers have no scale, and "offset" ones have a zero point that int16 kernels may not take.
TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "uint32", "bool", "float16")
ODD_TYPES = ("raw int8", "raw int16", "offset int16")
INDICES = ("int32", "int64", "int16")
RANKS = (0, 1, 2, 3, 4, 5, 6, 7)
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
_SCALES = {
    "scaled int32": (2**-16, 0),
    "int8": (1 / 32, -3),
    "uint8": (1 / 32, 125),
    "int16": (1 / 4096, 0),
    "offset int16": (1 / 4096, 900),
}


def tensor(kind, shape, scale=None, zero_point=None):
    quantisation = None
    if kind in _SCALES:
        usual_scale, usual_zero = _SCALES[kind]
        quantisation = Quantisation.of(scale or usual_scale, usual_zero if zero_point is None else zero_point)
    return Tensor("t", tuple(map(int, shape)), np.dtype(kind.split()[-1]), quantisation)


def values_for(like, positive=False):
    """Quantised values over their whole range; others within 3 of zero, or among the small whole numbers."""
    rng = np.random.default_rng([like.size, len(like.name)])
    real = rng.uniform(0.5 if positive or like.dtype.kind == "u" else -3, 3, like.shape)
    if like.dtype == bool:
        return np.asarray(real > 0)
    if like.quantisation:
        limits = np.iinfo(like.dtype)
        return np.asarray(
            rng.integers(like.q.zero_point + 1 if positive else limits.min, limits.max, like.shape), like.dtype
        )
    return np.asarray(real if like.dtype.kind == "f" else np.ceil(real * 3)).astype(like.dtype)


def filled(like):
    like.data = values_for(like, positive=True)
    return like


def index(values, kind="int32", constant=True):
    """An operand that is given at run time keeps its values in `stored_values`."""
    result = Tensor.constant("index", values, kind)
    if not constant:
        result.stored_values, result.data = result.data, None
    return result


def shape_of(rank):
    return (2, 1, 2, 2, 3, 2, 4)[7 - rank :]


def op(kind, inputs, outputs, table=None, **options):
    for position, operand in enumerate(inputs):
        if operand is not ABSENT:
            operand.name += "_" * position
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return Operator(kind, inputs, outputs, make_options(table, **options) if table else None)


def unary(kind, t, rank=4, out=None, scale=None, zero_point=None):
    """Without a scale of its own, the output has the one that the converter gives it."""
    bits = 8 * np.dtype((out or t).split()[-1]).itemsize
    low = {"int8": -128, "uint8": 0}.get(out or t, 0)
    usual = {
        "LOGISTIC": (1 / 256 if bits == 8 else 2**-15, low),
        "SOFTMAX": (1 / 256, low) if bits == 8 else (2**-16, -32768) if t == "int8" else (2**-15, 0),
        "TANH": (1 / 128, low + 128) if bits == 8 else (2**-15, 0),
        "L2_NORMALIZATION": (1 / 128, low + 128) if bits == 8 else (2**-15, 0),
        "LOG_SOFTMAX": (1 / 16, low + 255) if bits == 8 else (2**-11, 0),
    }.get(kind, (None, None))
    result = tensor(out or t, shape_of(rank), scale or usual[0], usual[1] if zero_point is None else zero_point)
    source = tensor(t, shape_of(rank))
    for wide in (end for end in (source, result) if kind == "QUANTIZE" and end.dtype == np.int32):
        wide.quantisation = Quantisation.of(2**-16)
    table, options = {
        "SOFTMAX": ("Softmax", {"beta": 1.0}),
        "LEAKY_RELU": ("LeakyRelu", {"alpha": 0.2}),
        "L2_NORMALIZATION": ("L2Norm", {}),
    }.get(kind, (None, {}))
    return op(kind, [source], result, table, **options)


def per_channel_conversion(kind):
    real, stored = tensor("float32", (2, 4)), tensor("int8", (2, 4))
    stored.quantisation = Quantisation.of([0.02, 0.03, 0.05, 0.1], axis=1)
    return op(kind, [real], stored) if kind == "QUANTIZE" else op(kind, [stored], real)


def binary(kind, t, rank=4, broadcast=False, other=None, out=None, activation=NONE, scale=None):
    shape = shape_of(rank)
    second = tuple(1 if axis % 2 else size for axis, size in enumerate(shape)) if broadcast else shape
    second = (1, *second[1:]) if broadcast and rank == 1 else second
    compares = kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    inputs = [tensor(t, shape), tensor(other or t, second, scale)]
    result = tensor("bool" if compares else out or t, shape)
    if kind in ("ADD", "SUB", "MUL", "DIV"):
        return op(kind, inputs, result, kind.title(), fusedActivationFunction=activation)
    return op(kind, inputs, result)


def several(kind, t, rank=4, count=2, scale=None, activation=NONE):
    shape = shape_of(rank)
    inputs = [tensor(t, shape, scale if position else None) for position in range(count)]
    if kind == "PACK":
        return op(kind, inputs, tensor(t, (count, *shape)), "Pack", valuesCount=count, axis=0)
    if kind == "ADD_N":
        return op(kind, inputs, tensor(t, shape))
    result = tensor(t, (*shape[:-1], count * shape[-1]))
    return op(kind, inputs, result, "Concatenation", axis=-1, fusedActivationFunction=activation)


def split(kind, t, rank=4, i="int32", constant=True):
    shape = shape_of(rank)
    if kind == "UNPACK":
        return op(kind, [tensor(t, shape)], [tensor(t, shape[:-1]) for _ in range(4)], "Unpack", num=4, axis=-1)
    halves = [tensor(t, (*shape[:-1], 2)) for _ in range(2)]
    if kind == "SPLIT":
        return op(kind, [index(rank - 1, i, constant), tensor(t, shape)], halves, "Split", numSplits=2)
    inputs = [tensor(t, shape), index([2, 2], i), index(rank - 1, "int32", constant)]
    return op(kind, inputs, halves, "SplitV", numSplits=2)


def reduction(kind, t, rank=4, i="int32", constant=True, axes=(-1,), keep=False, out=None, scale=None):
    shape = shape_of(rank)
    left = np.zeros(shape).sum(tuple(axes), keepdims=keep).shape
    if kind.startswith("ARG"):
        inputs, out = [tensor(t, shape), index(axes[0], i, constant)], out or "int32"
        return op(kind, inputs, tensor(out, left), kind.title().replace("_", ""), outputType=_type_code(out))
    inputs = [tensor(t, shape), index(axes, i, constant)]
    if kind == "CUMSUM":
        return op(kind, inputs, tensor(t, shape), "Cumsum")
    if kind == "REVERSE_V2":
        return op(kind, inputs, tensor(t, shape))
    return op(kind, inputs, tensor(t, left, scale), "Reducer", keepDims=keep)


def _type_code(name):
    return getattr(schema.TensorType, name.upper())


def move(kind, t, rank=4, i="int32", constant=True, scale=None):
    """The operators whose other operands say where the elements go."""
    shape, at = shape_of(rank), partial(index, kind=i, constant=constant)
    x, y, widths = tensor(t, shape), partial(tensor, t, scale=scale), [(0, 0)] * (rank - 1) + [(1, 2)]
    padded, zeros, ones = (*shape[:-1], 7), [0] * rank, [1] * rank
    match kind:
        case "RESHAPE":
            return op(kind, [x, at([x.size])], y((x.size,)))
        case "EXPAND_DIMS":
            return op(kind, [x, at(0)], y((1, *shape)))
        case "SQUEEZE":
            return op(kind, [tensor(t, (1, *shape))], y(shape), "Squeeze", squeezeDims=[0])
        case "TRANSPOSE":
            return op(kind, [x, at(range(rank)[::-1])], y(shape[::-1]))
        case "PAD":
            return op(kind, [x, at(widths)], y(padded))
        case "PADV2":
            return op(kind, [x, at(widths), filled(tensor(t, ()))], y(padded))
        case "MIRROR_PAD":
            return op(kind, [x, at(widths)], y(padded), "MirrorPad")
        case "SLICE":
            return op(kind, [x, at([*zeros[1:], 1]), index([*shape[:-1], 2], i)], y((*shape[:-1], 2)))
        case "STRIDED_SLICE":
            return op(
                kind, [x, at([*zeros[1:], 1]), at(shape), at([*ones[1:], 2])], y((*shape[:-1], 2)), "StridedSlice"
            )
        case "GATHER":
            return op(kind, [x, at([3, 0])], y((*shape[:-1], 2)), "Gather", axis=rank - 1)
        case "GATHER_ND":
            return op(kind, [x, at([zeros, [size - 1 for size in shape]])], y((2,)))
        case "EMBEDDING_LOOKUP":
            return op(kind, [at([shape[0] - 1, 0]), filled(x)], y((2, *shape[1:])))
        case "BROADCAST_TO":
            return op(kind, [tensor(t, (*shape[:-1], 1)), at(shape)], y(shape))
        case "FILL":
            return op(kind, [at(shape), tensor(t, ())], y(shape))
        case "DYNAMIC_UPDATE_SLICE":
            return op(kind, [x, tensor(t, (*shape[:-1], 2)), at([*zeros[1:], 1])], y(shape))
        case "SHAPE":
            return op(kind, [x], tensor(f"raw {i}", (rank,)), "Shape", outType=_type_code(i))
    raise ValueError(kind)


def masked_slice(mask):
    result = {"ellipsisMask": (2, 3, 1), "newAxisMask": (1, 1, 3, 4), "shrinkAxisMask": (1, 4)}.get(mask, (2, 1, 4))
    inputs = [tensor("float32", (2, 3, 4)), index([1, 1]), index([2, 2]), index([1, 1])]
    if mask in ("beginMask", "shrinkAxisMask"):
        inputs[1:] = [index([1, 1, 0]), index([2, 2, 4]), index([1, 1, 1])]
    if mask == "offset":
        inputs[1:], result = [index([0, 1, 1]), index([2, 1, 2]), index([1, 1, 1])], (2, 1, 2)
    if mask == "too few":
        return op("STRIDED_SLICE", inputs, tensor("float32", (1, 1, 4)), "StridedSlice")
    return op("STRIDED_SLICE", inputs, tensor("float32", result), "StridedSlice", **{mask: 1})


def select(t, rank=4, broadcast=False):
    shape = shape_of(rank)
    condition = tensor("bool", (*shape[:-1], 1) if broadcast else shape)
    return op("SELECT_V2", [condition, tensor(t, shape), tensor(t, shape)], tensor(t, shape))


def image(kind, t, i="int32", constant=True, scale=None, activation=NONE, batch=1, **options):
    x, y, at = tensor(t, (batch, 4, 4, 4)), partial(tensor, t, scale=scale), partial(index, kind=i, constant=constant)
    table = kind.title().replace("_", "").replace("Nd", "ND")
    match kind:
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            size = options.pop("size", (7, 8))
            return op(kind, [x, at(size)], y((batch, *size, 4)), table, **options)
        case "SPACE_TO_DEPTH":
            return op(kind, [x], y((batch, 2, 2, 16)), table, blockSize=2)
        case "DEPTH_TO_SPACE":
            return op(kind, [x], y((batch, 8, 8, 1)), table, blockSize=2)
        case "SPACE_TO_BATCH_ND":
            pad = options.get("pad", 0)
            return op(kind, [x, at([2, 2]), at([(pad, pad), (0, 0)])], y((4 * batch, 2 + pad, 2, 4)), table)
        case "BATCH_TO_SPACE_ND":
            return op(kind, [tensor(t, (4, 3, 2, 4)), at([2, 2]), at([(1, 1), (0, 0)])], y((1, 4, 4, 4)), table)
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "fusedActivationFunction": activation}
    if width := options.get("width"):
        window |= {"filterWidth": options.get("window", 2)}
        return op(kind, [tensor(t, (1, 2, width, 1))], y((1, 1, (width + 1) // 2, 1)), "Pool2D", **window)
    return op(kind, [x], y((batch, 2, 2, 4)), "Pool2D", **window)


def weights_for(kind, shape, axis=None, zero_point=0):
    rng = np.random.default_rng(1)
    if kind.startswith("float"):
        return Tensor.constant("weights", rng.uniform(-0.4, 0.4, shape), kind)
    scales = 1 / 256 if axis is None else np.linspace(1, 2, shape[axis]) / 512
    quantisation = Quantisation.of(scales, zero_point + 128 * (kind == "uint8"), axis or 0)
    if kind != "int4":
        return Tensor.constant("weights", rng.integers(-100, 100, shape) + 128 * (kind == "uint8"), kind, quantisation)
    stored = schema.TensorT()
    stored.type = schema.TensorType.INT4
    packed = rng.integers(0, 256, np.prod(shape) // 2).astype(np.uint8)
    return Tensor("weights", shape, OPAQUE, quantisation, packed, stored=stored)


def weighted(kind, t, w=None, b=None, out=None, per_channel=None, activation=NONE, **how):
    """Unless they are given, the weights and bias have the types that the converter gives them."""
    base, batch, groups, dilation = t.split()[-1], how.get("batch", 1), how.get("groups", 1), how.get("dilation", 1)
    w = w or (base if base in ("float32", "float16", "uint8") else "int8")
    b = b or {"float32": "float32", "float16": "float16", "int16": "int64"}.get(base, "int32")
    per_channel = kind != "FULLY_CONNECTED" and w != "uint8" if per_channel is None else per_channel
    x, y = tensor(t, (batch, 5, 5, 4)), tensor(out or t, (batch, 5, 5, 4 * how.get("multiplier", 1)))
    shape, axis = (4, 3, 3, 4 // groups), 0
    options = {"strideH": 1, "strideW": 1, "fusedActivationFunction": activation}
    if kind == "FULLY_CONNECTED":
        rows = shape_of(how.get("rank", 2))[:-1]
        x.shape, y.shape, shape = (*rows, 8), (*rows, 4), (4, 8)
        options = {"fusedActivationFunction": activation, "keepNumDims": True, "weightsFormat": how.get("shuffled", 0)}
    elif kind == "TRANSPOSE_CONV":
        stride = how.get("stride", 2)
        y.shape, options = (batch, 5 * stride, 5 * stride, 4), options | {"strideH": stride, "strideW": stride}
    else:
        options |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
    if kind == "DEPTHWISE_CONV_2D":
        shape, axis = (1, 3, 3, y.shape[3]), 3
        options["depthMultiplier"] = how.get("stated_multiplier", y.shape[3] // 4)
    if width := how.get("width"):
        stretch = y.shape[2] // x.shape[2]
        x.shape, y.shape = (1, 1, width, 4), (1, stretch, stretch * width, 4)
    if "step" in how:
        y.shape, options = (1, 2, 2, 4), options | {"strideH": 4, "strideW": 4}
    weights = weights_for(w, shape, axis if per_channel else None, how.get("weights_zero_point", 0))
    if how.get("computed_weights"):
        weights.stored_values, weights.data = weights.data, None
    bias = ABSENT if b == "none" else Tensor.constant("bias", np.arange(y.shape[-1]) * (0.1 if "f" in b else 900), b)
    if bias is not ABSENT and x.quantisation and weights.quantisation:
        bias.quantisation = Quantisation.of(weights.q.scales * x.q.scale)
    inputs = [index(y.shape), weights, x, bias] if kind == "TRANSPOSE_CONV" else [x, weights, bias]
    if bias is ABSENT and (kind == "FULLY_CONNECTED") == how.get("other_spelling", False):
        inputs.pop()
    return op(kind, inputs, y, kind.title().replace("_", "").replace("2d", "2D"), **options)


def matmul(t, rank=3, other=None, constant=False, broadcast=False, **options):
    batches = shape_of(rank)[:-2]
    right = tensor(other or t, (*(() if broadcast else batches), 3, 3))
    inputs = [tensor(t, (*batches, 3, 3)), filled(right) if constant else right]
    return op(
        "BATCH_MATMUL", inputs, tensor(t, (*batches, 3, 3), 2**-10 if "16" in t else 1 / 8), "BatchMatMul", **options
    )


def state(kind, shape, scale=None, zero_point=None):
    result = tensor(kind, shape, scale, zero_point)
    result.is_variable = True
    return result


def svdf(t, w=None, time="int16", bias=True):
    real = t == "float32"
    time = w or t if real else time
    feature, over_time = weights_for(w or ("float32" if real else "int8"), (4, 6)), weights_for(time, (4, 3))
    memory = state("float32" if real else time, (1, 12), zero_point=0)
    offsets = Tensor.constant("bias", np.arange(4), "float32" if real else "int32")
    offsets.quantisation = None if real else Quantisation.of(memory.q.scale * over_time.q.scale)
    inputs = [tensor(t, (1, 6)), feature, over_time, offsets if bias else ABSENT, memory]
    return op("SVDF", inputs, tensor(t, (1, 4)), "SVDF", rank=1, fusedActivationFunction=RELU)


def lstm(t, w=None, extra=None, activation=TANH, listed=24, **options):
    real, w = t == "float32", w or ("float32" if t == "float32" else "int8")
    narrow = (None, None) if real else (2**-15, 0) if t == "int16" else (1 / 128, 0)
    inputs = [tensor(t, (2, 2, 3)), *[ABSENT] * 23]
    inputs[1:9] = [weights_for(w, (4, width)) for width in (3, 3, 3, 3, 4, 4, 4, 4)]
    b = "float32" if real else "int64" if t == "int16" else "int32"
    inputs[12:16] = [
        Tensor.constant("bias", np.ones(4), b, None if real else Quantisation.of(2**-13)) for _ in range(4)
    ]
    inputs[18:20] = [state(t, (2, 4), *narrow), state("float32" if real else "int16", (2, 4), 2**-11)]
    if extra == "coupled gates":
        inputs[1] = inputs[5] = inputs[12] = ABSENT
    elif extra == "projection":
        inputs[16] = weights_for(w, (4, 4))
    elif extra:
        for position in {"peepholes": (9, 10, 11), "layer norm": (20, 21, 22, 23)}[extra]:
            inputs[position] = weights_for(w, (4,))
    kind, result = "UNIDIRECTIONAL_SEQUENCE_LSTM", tensor(t, (2, 2, 4), *narrow)
    operator = op(
        kind, inputs[:listed], result, "UnidirectionalSequenceLSTM", fusedActivationFunction=activation, **options
    )
    operator.intermediates = [] if real else [tensor("int8", (0,), 1 / 128, 0) for _ in range(5)]
    return operator


def custom(code, inputs, outputs, **options):
    return Operator("CUSTOM", inputs, outputs, custom_code=code, custom_options=bytes(flexbuffers.Dumps(options)))


def detection(t, anchors="float32", shaped=True):
    options = {f"{axis}_scale": 10.0 for axis in "xyhw"} | {"nms_iou_threshold": 0.99, "nms_score_threshold": -9.0}
    inputs = [tensor(t, (1, 6, 4)), tensor(t, (1, 6, 3)), filled(tensor(anchors, (6, 4)))]
    outputs = [tensor("float32", shape if shaped else ()) for shape in ((1, 5, 4), (1, 5), (1, 5), (1,))]
    counts = {"max_classes_per_detection": 1, "max_detections": 5, "num_classes": 2}
    return custom("TFLite_Detection_PostProcess", inputs, outputs, **options, **counts)


def circular_buffer(t):
    return custom("CIRCULAR_BUFFER", [tensor(t, (1, 1, 1, 4))], [tensor(t, (1, 3, 1, 4))], cycles_max=1)


def signal(code, inputs, outputs, **options):
    """Operands are (type, shape), without scales."""
    inputs, outputs = ([tensor(f"raw {kind}", shape) for kind, shape in side] for side in (inputs, outputs))
    if "T" in options:
        options["T"] = {"float32": 0, "int32": 2, "int16": 7}[options["T"]]
    return custom(f"Signal{code}", inputs, outputs, **options)


def _signal_examples():
    row, one = (8,), ()
    for t in ("int16", "int32", "float32"):
        yield partial(signal, "Rfft", [(t, row)], [(t, (10,))], T=t, fft_length=8)
        yield partial(signal, "Irfft", [(t, (10,))], [(t, row)], T=t, fft_length=8)
        yield partial(signal, "OverlapAdd", [(t, (1, 8))], [(t, (4,))], T=t, frame_step=4)
        yield partial(signal, "Delay", [(t, row)], [(t, row)], delay_length=2)
        yield partial(signal, "Window", [(t, row), (t, row)], [(t, row)], shift=1)
        yield partial(signal, "Energy", [(t, row)], [("uint32", (4,))], start_index=0, end_index=4)
        yield partial(signal, "FftAutoScale", [(t, row)], [(t, row), ("int32", one)])
        frames = {"frame_size": 8, "frame_step": 8, "prefill": False}
        yield partial(signal, "Framer", [(t, row)], [(t, (1, 8)), ("bool", one)], **frames)
        stack = {"num_channels": 8, "stacker_left_context": 0, "stacker_right_context": 0, "stacker_step": 1}
        yield partial(signal, "Stacker", [(t, row)], [(t, row), ("bool", one)], **stack)
    for t in ("uint32", "int32"):
        yield partial(signal, "FilterBank", [(t, (64,)), *[("int16", (64,))] * 5], [("uint64", (2,))], num_channels=2)
        yield partial(signal, "FilterBankLog", [(t, row)], [("int16", row)], output_scale=64, input_correction_bits=3)
        yield partial(signal, "FilterBankSpectralSubtraction", [(t, row)], [(t, row), (t, row)], num_channels=8)
        yield partial(signal, "FilterBankSquareRoot", [("uint64", row), ("int32", one)], [(t, row)])
        yield partial(signal, "PCAN", [(t, row), (t, row), ("int16", (125,))], [(t, row)], snr_shift=6)


_FAMILIES = {
    unary: "ABS CEIL COS ELU EXP FLOOR HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX LOGICAL_NOT LOGISTIC NEG "
    "RELU RELU6 ROUND RSQRT SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE",
    binary: "ADD DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM "
    "MINIMUM MUL NOT_EQUAL PRELU SQUARED_DIFFERENCE SUB",
    several: "ADD_N CONCATENATION PACK",
    split: "SPLIT SPLIT_V UNPACK",
    reduction: "ARG_MAX ARG_MIN CUMSUM MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN REVERSE_V2 SUM",
    move: "BROADCAST_TO DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER GATHER_ND MIRROR_PAD PAD PADV2 "
    "RESHAPE SHAPE SLICE SQUEEZE STRIDED_SLICE TRANSPOSE",
    image: "AVERAGE_POOL_2D BATCH_TO_SPACE_ND DEPTH_TO_SPACE L2_POOL_2D MAX_POOL_2D RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND SPACE_TO_DEPTH",
    weighted: "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
}
_ACTIVATED = [{"activation": code} for code in (RELU, RELU_N1_TO_1, RELU6)]
_INDEXED = [{"i": "int64"}, {"i": "int16"}, {"constant": False}]
_RANKED = [{"rank": rank} for rank in RANKS[1:] if rank != 4]


def _variations(family, kind):
    """What to try besides the types, one thing at a time."""
    if family is unary:
        return [*_RANKED, {"rank": 0}, {"scale": 0.05}, {"zero_point": 7}, {"out": "int16"}, {"out": "int8"}]
    if family is binary:
        found = [{"rank": rank, "broadcast": wide} for rank in RANKS for wide in (False, True) if rank or not wide]
        found += [{"scale": 0.05}, {"other": "int8"}, {"out": "int32"}]
        return found + (_ACTIVATED if kind in ("ADD", "SUB", "MUL", "DIV") else [])
    if family is several:
        found = [*_RANKED, {"count": 1}, {"count": 10}, {"count": 11}, {"count": 40}, {"scale": 0.05}]
        return found + (_ACTIVATED[:1] if kind == "CONCATENATION" else [])
    if family is reduction and kind.startswith("ARG"):
        return [*_RANKED, *_INDEXED, {"out": "int64"}, {"axes": (0,)}]
    if family is reduction:
        axes = [] if kind == "CUMSUM" else [(1, 2), (1, 2, 3), (0, 1, 2, 3), (0, 2)]
        return [*_RANKED, *_INDEXED, {"scale": 0.05}, *({"axes": a, "keep": k} for a in axes for k in (False, True))]
    if family is image:
        found = [{"scale": 0.05}, {"batch": 2}, *(_ACTIVATED if "POOL" in kind else _INDEXED)]
        corners = [{"alignCorners": a, "halfPixelCenters": h} for a, h in ((1, 0), (0, 1), (1, 1))]
        found += [{"width": 32_767}, {"width": 66_000}, {"width": 600, "window": 300}] if "POOL" in kind else []
        return found + ([*corners, {"halfPixelCenters": 1, "size": (8, 12)}] if "RESIZE" in kind else [])
    if family is weighted:
        found = [{"w": w} for w in ("int8", "int4", "int16", "float16")] + [{"out": "int16"}, {"out": "int32"}]
        found += [{"b": b} for b in ("none", "int16", "int32", "int64")] + _ACTIVATED
        found += [{"per_channel": True}, {"per_channel": False}, {"batch": 2}, {"computed_weights": True}]
        found += [{"per_channel": False, "weights_zero_point": 40}, {"per_channel": True, "w": "int4"}]
        found += [{"per_channel": True, "b": "int32"}]
        own = {
            "CONV_2D": [{"groups": 2}, {"dilation": 2}, {"groups": 2, "w": "int4"}],
            "DEPTHWISE_CONV_2D": [{"multiplier": 2}, {"dilation": 2}, {"multiplier": 2, "stated_multiplier": 0}],
            "FULLY_CONNECTED": [*({"rank": rank} for rank in (1, 3, 4, 5)), {"shuffled": 1}],
            "TRANSPOSE_CONV": [{"stride": 1}, {"stride": 3}],
        }
        found += [] if kind == "FULLY_CONNECTED" else [{"width": 32_767}, {"width": 66_000}]
        return found + own[kind] + ([{"step": 4}] if kind.endswith("2D") else [])
    return [*_RANKED, *_INDEXED, *([{"scale": 0.05}] if family is move else [])]


def examples():
    """Functions that each build one operator."""
    every = (*TYPES, *ODD_TYPES)
    for family, kinds in _FAMILIES.items():
        for kind in kinds.split():
            yield from (partial(family, kind, t) for t in every)
            usual = ["bool"] if "LOGICAL" in kind or kind == "REDUCE_ALL" else ["float32", "int8", "int16"]
            for how in _variations(family, kind):
                yield from (partial(family, kind, t, **how) for t in usual[: 2 if "rank" in how else 3])
    for t in TYPES:
        yield from (partial(binary, kind, t, broadcast=True) for kind in _FAMILIES[binary].split())
        yield partial(select, t, broadcast=True)
    for kind, t, out in product(("CAST", "QUANTIZE", "DEQUANTIZE"), TYPES, TYPES):
        yield partial(unary, kind, f"raw {t}" if kind == "CAST" else t, out=f"raw {out}" if kind == "CAST" else out)
    for how in _RANKED:
        yield partial(unary, "QUANTIZE", "float32", out="int8", **how)
        yield partial(unary, "DEQUANTIZE", "int8", out="float32", **how)
        yield partial(unary, "CAST", "int32", out="float32", **how)
        yield from (partial(select, "float32", broadcast=wide, **how) for wide in (False, True))
    yield partial(unary, "QUANTIZE", "float32", out="raw int8")
    yield from (partial(per_channel_conversion, kind) for kind in ("QUANTIZE", "DEQUANTIZE"))
    masks = ("ellipsisMask", "newAxisMask", "shrinkAxisMask", "beginMask", "offset", "too few")
    yield from (partial(masked_slice, mask) for mask in masks)
    yield from (partial(build, t) for build in (select, matmul, circular_buffer, detection) for t in every)
    products = [{"adjX": True}, {"adjY": True}, {"constant": True}, {"broadcast": True}, {"other": "int8"}]
    products += [{"rank": rank} for rank in (2, 4, 5)] + [{"rank": 4, "broadcast": True}, {"adjX": True, "adjY": True}]
    for t in ("float32", "int8", "int16"):
        yield from (partial(matmul, t, **how) for how in products)
        yield from (partial(svdf, t, **how) for how in ({}, {"w": "int8"}, {"time": "int8"}, {"bias": False}))
        yield from (partial(lstm, t, **how) for how in ({}, {"w": "int8"}, {"timeMajor": True}, {"activation": RELU}))
        yield from (partial(lstm, t, extra=e) for e in ("coupled gates", "projection", "peepholes", "layer norm"))
    yield from (partial(detection, "float32", **how) for how in ({"anchors": "uint8"}, {"shaped": False}))
    for i in INDICES:
        yield partial(
            lambda i: op("BROADCAST_ARGS", [index([2, 1], i, False), index([3], i)], tensor(f"raw {i}", (2,))), i
        )
    yield from (partial(image, "SPACE_TO_BATCH_ND", t, pad=1) for t in ("float32", "int8"))
    yield partial(binary, "ADD", "float32", activation=TANH)
    yield partial(binary, "ADD", "scaled int32")
    yield partial(unary, "SOFTMAX", "int8", out="int16", scale=2**-15)
    yield partial(lstm, "int8", listed=20)
    for kind, t in product(_FAMILIES[weighted].split(), ("float32", "int8", "int16")):
        yield partial(weighted, kind, t, b="none", other_spelling=True)
    yield from _signal_examples()


def name_of(example):
    arguments = [*map(str, example.args), *(f"{key}={value}" for key, value in example.keywords.items())]
    return f"{example.func.__name__}({', '.join(arguments)})"


def inputs_for(operator):
    """Values for the operands that are given at run time, within the domain of the operator."""
    positive = operator.label in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "LOG", "RSQRT", "SQRT", "CAST")
    positive |= operator.label.startswith("Signal")
    computed = [operand for operand in operator.activations if not operand.is_variable]
    values = [x.stored_values if hasattr(x, "stored_values") else values_for(x, positive) for x in computed]
    if operator.kind == "RSQRT" and (q := computed[0].quantisation) and values[0].ndim:
        values[0].flat[:4] = q.zero_point + np.array([1, 9, 40, 100])  # where the function is steepest
    return computed, values
