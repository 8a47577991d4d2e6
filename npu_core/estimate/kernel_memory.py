"""The arena that each of TFLM's kernels asks for, on a 32-bit core with CMSIS-NN.

The sizes are those of TFLM of December 2024 and CMSIS-NN 7.0. The boot tests compare them with the real kernels.
"""

from dataclasses import dataclass

from flatbuffers import flexbuffers

from npu_core.graph import Operator, Tensor
from npu_core.graph.detection import POSTPROCESS
from npu_core.graph.operators import REDUCTIONS, operands_of
from npu_core.graph.window import window_of
from npu_core.support.integers import ceil_div, round_up
from npu_core.vela.compiled import NPU_OPERATOR

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class KernelMemory:
    """One operator's allocations, in bytes."""

    options_bytes: int
    """Its parsed options."""
    data_bytes: int
    """The kernel's own structure."""
    lasting: Sizes = ()
    """What the kernel keeps besides, such as a multiplier for each channel."""
    scratch: Sizes = ()
    """What it needs only while it runs."""


def _by_label(table: dict[int, str]) -> dict[str, int]:
    return {label: size for size, labels in table.items() for label in labels.split()}


_OPTIONS_BYTES = _by_label(
    {
        4: "ADD ARG_MAX ARG_MIN BATCH_MATMUL CALL_ONCE CAST CUMSUM DEPTH_TO_SPACE DIV L2_NORMALIZATION LEAKY_RELU MEAN "
        "MIRROR_PAD MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SHAPE SOFTMAX "
        "SPACE_TO_DEPTH SPLIT SPLIT_V SUB SUM",
        8: "CONCATENATION FULLY_CONNECTED GATHER IF PACK SVDF UNPACK VAR_HANDLE WHILE",
        16: "TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
        24: "STRIDED_SLICE",
        28: "CONV_2D DEPTHWISE_CONV_2D",
        36: "RESHAPE SQUEEZE",
        40: "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    }
)
_DATA_BYTES = _by_label(
    {
        0: "ARG_MAX ARG_MIN ASSIGN_VARIABLE BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CAST CEIL COS DEPTH_TO_SPACE "
        "DYNAMIC_UPDATE_SLICE EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER GATHER_ND L2_POOL_2D LOG "
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM NEG PACK READ_VARIABLE RESHAPE RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND SHAPE SIN SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUEEZE "
        "TRANSPOSE UNPACK ZEROS_LIKE",
        16: f"{NPU_OPERATOR} CALL_ONCE CIRCULAR_BUFFER EMBEDDING_LOOKUP IF L2_NORMALIZATION LOGISTIC RELU6 SELECT_V2 "
        "SPACE_TO_BATCH_ND TANH VAR_HANDLE WHILE",
        32: "ABS CONCATENATION DEQUANTIZE DIV EQUAL GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL "
        "LOG_SOFTMAX MIRROR_PAD NOT_EQUAL PRELU QUANTIZE RELU RSQRT",
        48: "ADD_N AVERAGE_POOL_2D BATCH_MATMUL CUMSUM MAX_POOL_2D MEAN MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SVDF",
        64: "ADD CONV_2D DEPTHWISE_CONV_2D PAD PADV2 SOFTMAX SUB",
        80: "FULLY_CONNECTED TRANSPOSE_CONV",
        96: "STRIDED_SLICE",
        112: f"SQUARED_DIFFERENCE {POSTPROCESS}",
        256: "ELU",
        912: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }
)
_DATA_ONLY_IF_QUANTISED = frozenset({"ADD_N", "CUMSUM", "LOG_SOFTMAX"})
_OTHER_DATA_BYTES = 256  # allowed for a kernel of the user's own
_COPIES_ITS_SHAPE = frozenset(
    {"DEPTH_TO_SPACE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH"}
)
_DEPTHWISE_BLOCK_CHANNELS = 124
_INT16_TABLE_BYTES = 2 * 513
_WORD = 4


def kernel_memory(operator: Operator, *, has_helium: bool = True) -> KernelMemory:
    """Without Helium, some kernels take other scratch buffers. Each is then given the larger of the two."""
    label = operator.label
    try:
        lasting, scratch = _buffers(operator, has_helium=has_helium)
    except (IndexError, AttributeError, ValueError):  # the operator is malformed, so the runtime will refuse it
        lasting, scratch = (), ()
    data_bytes = _DATA_BYTES.get(label, _OTHER_DATA_BYTES)
    if label in _DATA_ONLY_IF_QUANTISED and not any(tensor.quantisation for tensor in operator.outputs):
        data_bytes = 0
    return KernelMemory(_OPTIONS_BYTES.get(label, 0), data_bytes, lasting, tuple(filter(None, scratch)))


def _buffers(operator: Operator, *, has_helium: bool) -> tuple[Sizes, Sizes]:
    """What the kernel keeps, and its scratch buffers."""
    inputs, label = operator.inputs, operator.label
    is_integer = bool(inputs) and inputs[0].dtype.kind != "f"
    match label:
        case _ if label == NPU_OPERATOR:  # the regions' addresses and sizes
            regions = len(inputs) + len(operator.outputs)
            return (), (8 * regions, _WORD * regions)
        case "CONV_2D" | "DEPTHWISE_CONV_2D" if is_integer:
            scratch = _convolution_scratch if label == "CONV_2D" else _depthwise_scratch
            size = max(scratch(operator, has_helium=helium) for helium in {True, has_helium})
            return _channel_scales(operator), (size, _unpacked_weights(operator))
        case "TRANSPOSE_CONV":
            return _channel_scales(operator), _transposed_scratch(operator)
        case "FULLY_CONNECTED" if is_integer:
            return _dense_buffers(operator)
        case "BATCH_MATMUL":
            return _matmul_buffers(operator)
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            cell, sum_bytes = inputs[19], _WORD * inputs[0].dtype.itemsize
            return (sum_bytes * cell.shape[-1],) * 8 * is_integer, (cell.nbytes,) * (3 if is_integer else 4)
        case "SVDF":
            filters = _WORD * inputs[1].shape[0]
            return (filters,) * is_integer, (filters * inputs[0].shape[0], _WORD * operator.output.size * is_integer)
        case "SOFTMAX" if inputs[0].dtype.name == "int16":
            return (_INT16_TABLE_BYTES, _INT16_TABLE_BYTES), ()
        case "AVERAGE_POOL_2D" if is_integer and not has_helium:
            return (), (_WORD * inputs[0].shape[-1],)
        case _ if label in REDUCTIONS:  # MEAN and SUM take the last two only in later versions
            sums = _WORD * operator.output.size * (is_integer and label in ("MEAN", "SUM"))
            return (), (sums, _WORD * len(inputs[0].shape), _WORD * inputs[1].size)
        case "MIRROR_PAD":
            return (), (_WORD * len(inputs[0].shape),) * 2
        case "ADD_N":
            return (), (_WORD * len(inputs),)
        case _ if label == POSTPROCESS:
            return (), _detection_scratch(operator)
        case _ if label in _COPIES_ITS_SHAPE:
            return (_shape_bytes(operator.output),), ()
        case _ if label.startswith("Signal"):  # a bound on their buffers of samples, twiddle factors and sums
            return (_signal_bytes(operator),), (_WORD * 2 * operator.output.size,)
    return (), ()


def _shape_bytes(tensor: Tensor) -> int:
    return _WORD * (1 + len(tensor.shape))


def _channel_scales(operator: Operator) -> Sizes:
    """A multiplier and a shift for each output channel."""
    return (_WORD * operands_of(operator).channels,) * 2


def _unpacked_weights(operator: Operator) -> int:
    """Room for 4-bit weights as bytes, which the kernels without CMSIS-NN take."""
    weights = operands_of(operator).weights
    return weights.size if weights.dtype.kind not in "iuf" else 0


def _columns_bytes(elements: int, element_bytes: int = 1) -> int:
    """Four columns of the unrolled input, each of whole vectors."""
    return 4 * round_up(elements * element_bytes, 16)


def _convolution_scratch(operator: Operator, *, has_helium: bool) -> int:
    source, window = operator.inputs[0], window_of(operator)
    (height, width), depth, stride = window.kernel, source.shape[3], window.stride[1]
    columns = _columns_bytes(height * width * depth, source.dtype.itemsize)
    if source.dtype.itemsize > 1:
        return columns
    if window.kernel == (1, 1) and window.dilation == (1, 1):
        return 0
    if has_helium and source.shape[1] == height == window.dilation[1] == 1 and stride * depth % 4 == 0:
        left, right = window.padding[1]
        is_uneven = ((operator.output.shape[2] - 1) * stride + width - source.shape[2]) % 2 == 1
        padded_right = ceil_div(max(right, is_uneven), stride)
        if ceil_div(left, stride) + padded_right <= operator.output.shape[2]:
            return depth * max(width + left, width - 1 + (padded_right if is_uneven else left))
    return columns


def _depthwise_scratch(operator: Operator, *, has_helium: bool) -> int:
    source, weights, window = operator.inputs[0], operator.inputs[1], window_of(operator)
    taps = window.kernel[0] * window.kernel[1]
    if source.dtype.itemsize > 1:
        return 0
    if has_helium and source.shape[3] == 1 < weights.shape[3]:  # it runs as a convolution, with its weights turned
        return _convolution_scratch(operator, has_helium=True) + weights.size
    if source.shape[3] != weights.shape[3] or source.shape[0] != 1 or window.dilation != (1, 1):
        return 0
    return 4 * _DEPTHWISE_BLOCK_CHANNELS * taps if has_helium else 2 * weights.size


def runs_reversed(operator: Operator) -> bool:
    """Whether CMSIS-NN runs a transposed convolution as a plain one, with its weights reversed."""
    source, options = operands_of(operator).source, operator.options
    return source.dtype.name == "int8" and max(options.strideH, options.strideW) <= 2 and source.shape[-1] > 16


def _transposed_scratch(operator: Operator) -> Sizes:
    operands, options = operands_of(operator), operator.options
    source, (channels, height, width, depth) = operands.source, operands.weights.shape
    if source.dtype.kind == "f":
        return ()
    if source.dtype.itemsize > 1:  # 64-bit sums for the whole output, and a 16-bit bias widened
        return 8 * operator.output.size, 8 * channels * bool(operands.bias and operands.bias.dtype.itemsize == 2)
    if runs_reversed(operator):
        return _columns_bytes(height * width * depth), operands.weights.size
    row = (source.shape[2] - 1) * options.strideW + max(width, options.strideH)
    return _WORD * row * channels * max(height, options.strideH), 1


def _dense_buffers(operator: Operator) -> tuple[Sizes, Sizes]:
    source, weights = operator.inputs[:2]
    is_per_channel = weights.quantisation is not None and weights.q.per_channel
    scales, sums = _channel_scales(operator) * is_per_channel, _WORD * weights.shape[0]
    if source.dtype.itemsize > 1 or _unpacked_weights(operator):
        return scales, (_unpacked_weights(operator),)
    if len(operator.output.shape) > 2 and weights.shape[-1] % 4 == 0:  # it runs as a 1×1 convolution
        return scales, (0 if is_per_channel else 2 * sums,)
    return ((*scales, sums), ()) if weights.is_constant else (scales, (sums,))


def _matmul_buffers(operator: Operator) -> tuple[Sizes, Sizes]:
    (left, right), options = operator.inputs[:2], operator.options
    transposed = [left] * bool(options and options.adjX) + [right] * (not (options and options.adjY))
    copies = tuple(size for tensor in transposed for size in (12, _shape_bytes(tensor), tensor.nbytes))
    copies += (_shape_bytes(operator.output),)
    if left.dtype.kind == "f":
        return copies, ()
    return (*copies, 28), (_WORD * operator.output.shape[-1] * (left.dtype.itemsize == 1),)


def custom_options(operator: Operator) -> dict[str, object]:
    """The options of a custom operator, by name."""
    options = flexbuffers.Loads(operator.custom_options) if operator.custom_options else {}
    return options if isinstance(options, dict) else {}


def _detection_scratch(operator: Operator) -> Sizes:
    options, boxes = custom_options(operator), operator.inputs[0].shape[1]
    most, classes = (int(str(options.get(name, 0))) for name in ("max_detections", "num_classes"))
    words_for_each_box = (
        4,
        operator.inputs[1].shape[2],
        1,
        1,
        1,
        most,
        most,
        most,
        max(classes, most),
        min(boxes, most),
    )
    return boxes, *(_WORD * boxes * words for words in words_for_each_box)


def _signal_bytes(operator: Operator) -> int:
    options = custom_options(operator)
    lengths = (value for name, value in options.items() if name.endswith("_length") and isinstance(value, int))
    largest = max(tensor.size for tensor in (*operator.activations, *operator.outputs))
    return 16 * (largest + sum(lengths))
