"""What TFLM's kernels require of an operator besides its types.

Past some of these limits a kernel refuses the model or aborts. Past others it runs, and gives wrong values.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from flatbuffers import flexbuffers

from npu_core.graph import Operator, Tensor
from npu_core.graph.model import ABSENT
from npu_core.graph.operators import (
    CONTROL_FLOW,
    RESHAPES,
    STATEFUL,
    WEIGHTED,
    activation_bounds,
    operands_of,
    source_slot,
)
from npu_core.graph.options import ACTIVATIONS
from npu_gate.firmware.kernels import NEWEST, RESOLVER_METHODS

Test = Callable[[Operator], object]


@dataclass(frozen=True)
class Limit:
    """Something that the kernels of some operators need."""

    labels: frozenset[str]
    need: str
    """Completes "TFLM's kernel needs"."""
    is_met: Test
    lifted: str | None = None
    """The month from which TFLM is known to do without it."""


def _limit(labels: str | Iterable[str], need: str, is_met: Test, lifted: str | None = None) -> Limit:
    return Limit(frozenset(labels.split() if isinstance(labels, str) else labels), need, is_met, lifted)


def _operands(op: Operator) -> list[Tensor]:
    return [tensor for tensor in (*op.inputs, *op.outputs) if tensor is not ABSENT]


def _source(op: Operator) -> Tensor:
    return op.inputs[source_slot(op)]


def _values(op: Operator) -> list[Tensor]:
    """The 8-bit and 16-bit operands that stand for real numbers, other than weights and biases."""
    tensors = [_source(op), op.output] if op.kind in WEIGHTED else _operands(op)
    return [tensor for tensor in tensors if tensor.dtype.name in ("int8", "uint8", "int16")]


def _most_axes(op: Operator) -> int:
    return max(len(tensor.shape) for tensor in _operands(op))


def _rank(labels: str | Iterable[str], most: int, lifted: str | None = None) -> Limit:
    return _limit(labels, f"at most {most} axes", lambda op: _most_axes(op) <= most, lifted)


def _broadcast_rank(labels: str, most: int) -> Limit:
    def is_met(op: Operator) -> bool:
        return _most_axes(op) <= most or len({tensor.shape for tensor in op.inputs}) == 1

    return _limit(labels, f"at most {most} axes to broadcast over", is_met, NEWEST)


def _constant(labels: str, what: str, *positions: int) -> Limit:
    return _limit(labels, f"constant {what}", lambda op: all(op.inputs[at].is_constant for at in positions))


def _output_scale(label: str, scale: str, operands: tuple[str, str], zero_point: int | None = None) -> Limit:
    """`scale` is a fraction, for the operator that takes and gives the two types in `operands`."""

    def is_met(op: Operator) -> bool:
        if (op.inputs[0].dtype.name, op.output.dtype.name) != operands:
            return True
        q = op.output.quantisation
        return q is not None and q.scale == 1 / int(scale[2:]) and zero_point in (None, q.zero_point)

    offset = "" if zero_point is None else f" and the zero point {zero_point}"
    return _limit(label, f"an {operands[1]} output to have the scale {scale}{offset}", is_met)


def _option(op: Operator, name: str, default: int = 0) -> int:
    return int(getattr(op.options, name, default))


def _has_scales(op: Operator) -> bool:
    tensors = [t for t in _operands(op) if t.dtype.kind != "f"] if op.kind == "QUANTIZE" else _values(op)
    return all(t.quantisation and not t.q.per_channel and 0 < t.q.scale < math.inf for t in tensors)


def _int16_is_symmetric(op: Operator) -> bool:
    return _source(op).dtype != np.int16 or not any(t.quantisation and t.q.zero_point for t in _values(op))


def _keeps_scale(op: Operator) -> bool:
    same_type = [tensor for tensor in _operands(op) if tensor.dtype == op.output.dtype and tensor.quantisation]
    return len({tensor.quantisation for tensor in same_type}) <= 1


def _weights_are_symmetric(op: Operator) -> bool:
    weights = operands_of(op).weights
    return _source(op).dtype.kind == "f" or (weights.quantisation is not None and not weights.q.zero_points.any())


def _detections_fit(op: Operator) -> bool:
    options = flexbuffers.Loads(op.custom_options or b"")
    rows = options["max_detections"] * (1 if options.get("use_regular_nms") else options["max_classes_per_detection"])
    return all(tensor.size >= size for tensor, size in zip(op.outputs, (4 * rows, rows, rows, 1), strict=True))


def _is_plain_int8(op: Operator) -> bool:
    return op.inputs[0].dtype == op.inputs[1].dtype == np.int8


def _groups_are_known(op: Operator) -> bool:
    source, weights = op.inputs[:2]
    return source.shape[3] == weights.shape[3] or source.dtype.kind == "f" or _is_plain_int8(op)


def _dense_scales_suit(op: Operator) -> bool:
    """With assertions on, the 2024 kernel aborts on one scale for a layer that it runs as a convolution."""
    weights = op.inputs[1]
    if weights.quantisation and weights.q.per_channel:
        return _is_plain_int8(op)
    return not (_is_plain_int8(op) and len(op.output.shape) > 2 and weights.shape[-1] % 4 == 0)


def _clips_nothing(op: Operator) -> bool:
    """A ReLU changes nothing where the output's range starts at zero, as the converter makes it."""
    if op.output.dtype.kind == "f":
        return True
    limits, ends = np.iinfo(op.output.dtype), op.output.quantise(activation_bounds(op))
    return np.array_equal(ends, [limits.min, limits.max])


def _ignores_centres(op: Operator) -> bool:
    """The 2024 kernel ignores the option, which changes nothing when each pixel is only repeated."""
    repeats = all(new % old == 0 for new, old in zip(op.output.shape, op.inputs[0].shape, strict=True))
    return not _option(op, "halfPixelCenters") or (repeats and not _option(op, "alignCorners"))


def _is_plain_slice(op: Operator) -> bool:
    has_extras = any(_option(op, name) for name in ("ellipsisMask", "newAxisMask", "offset"))
    return not has_extras and op.inputs[1].size == len(op.inputs[0].shape)


def _axes_adjoin(op: Operator) -> bool:
    axes = np.sort(op.inputs[1].values.ravel() % len(op.inputs[0].shape))
    return bool((np.diff(axes) == 1).all())


_COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
_WEIGHTED, _POOLS = " ".join(WEIGHTED), "AVERAGE_POOL_2D MAX_POOL_2D"
_WINDOWED = f"CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV {_POOLS}"
_ARITHMETIC = f"""
ABS ADD ADD_N BATCH_MATMUL CUMSUM DEQUANTIZE DIV ELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG_SOFTMAX LOGISTIC MEAN
MUL PRELU QUANTIZE RELU RELU6 RSQRT SOFTMAX SQUARED_DIFFERENCE SUB SUM SVDF TANH UNIDIRECTIONAL_SEQUENCE_LSTM
{_COMPARISONS} {_POOLS} {_WEIGHTED}
"""
_SYMMETRIC = (
    f"ABS ADD BATCH_MATMUL CONCATENATION LOGISTIC MUL PAD RELU RSQRT SOFTMAX SQUARED_DIFFERENCE SUB TANH {_WEIGHTED}"
)
_CLAMPS = {ACTIVATIONS[name] for name in ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")}
_ACTIVATION = "fusedActivationFunction"

_SCALES = (
    _limit(_ARITHMETIC, "one scale for each integer input and output", _has_scales),
    _limit(_SYMMETRIC, "int16 tensors to have the zero point 0", _int16_is_symmetric),
    _limit(
        "ADD DIV SUB",
        "int32 tensors to have no scale",
        lambda op: op.output.dtype != np.int32 or not any(t.quantisation for t in op.inputs),
    ),
    _limit(
        f"CONCATENATION PADV2 REDUCE_MAX REDUCE_MIN RELU6 {_POOLS}",
        "its output to keep its inputs' scale",
        _keeps_scale,
    ),
    _limit("ADD_N", "its inputs to share one scale", lambda op: len({t.quantisation for t in op.inputs}) == 1),
    _limit(_WEIGHTED, "integer weights to have a scale, and the zero point 0", _weights_are_symmetric),
    _limit(
        "FULLY_CONNECTED",
        "a scale for each channel only with int8 weights and inputs, and always if those have over 2 axes",
        _dense_scales_suit,
    ),
    _output_scale("SOFTMAX", "1/256", ("int8", "int8"), -128),
    _output_scale("SOFTMAX", "1/65536", ("int8", "int16"), -32768),
    _output_scale("SOFTMAX", "1/32768", ("int16", "int16")),
    _output_scale("LOG_SOFTMAX", "1/16", ("int8", "int8"), 127),
    _output_scale("LOGISTIC", "1/256", ("int8", "int8"), -128),
    _output_scale("LOGISTIC", "1/32768", ("int16", "int16")),
    _output_scale("TANH", "1/128", ("int8", "int8"), 0),
    _output_scale("TANH", "1/32768", ("int16", "int16")),
    _output_scale("L2_NORMALIZATION", "1/128", ("int8", "int8"), 0),
)
_SHAPES = (
    _rank(RESOLVER_METHODS.keys() - RESHAPES - CONTROL_FLOW - STATEFUL | {"EXPAND_DIMS"}, 6),
    _rank("BROADCAST_TO PAD PADV2 SLICE TRANSPOSE", 5),
    _rank("MEAN SUM", 5, NEWEST),
    _rank("BATCH_MATMUL FULLY_CONNECTED L2_NORMALIZATION PRELU STRIDED_SLICE", 4),
    _broadcast_rank("DIV MAXIMUM MINIMUM SELECT_V2", 5),
    _broadcast_rank(f"FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR SQUARED_DIFFERENCE {_COMPARISONS}", 4),
    _limit("L2_NORMALIZATION LOG_SOFTMAX SOFTMAX", "at least 1 axis", lambda op: op.output.shape),
    _limit("BATCH_MATMUL EMBEDDING_LOOKUP FULLY_CONNECTED", "at least 2 axes", lambda op: len(op.output.shape) >= 2),
    _limit("UNIDIRECTIONAL_SEQUENCE_LSTM", "all 24 inputs to be listed", lambda op: len(op.inputs) == 24),
    _limit("DEPTHWISE_CONV_2D", "a bias, or no place for one", lambda op: ABSENT not in op.inputs),
    _limit("CONCATENATION", "at most 10 inputs", lambda op: len(op.inputs) <= 10),
    _limit("GATHER_ND", "indices into at most 5 axes", lambda op: op.inputs[1].shape[-1] <= 5),
    _limit("MEAN SUM", "to reduce at most 2 axes", lambda op: op.inputs[1].size <= 2, NEWEST),
    _limit("REVERSE_V2", "constant axes that adjoin", _axes_adjoin),
    _limit(_POOLS, "a batch of one", lambda op: op.output.dtype.kind == "f" or op.output.shape[0] == 1),
    _limit("DEPTHWISE_CONV_2D", "a batch of one", lambda op: op.output.dtype != np.int8 or op.output.shape[0] == 1),
    _limit(
        _WINDOWED,
        "integer tensors to be under 32,768 along each axis",
        lambda op: all(max(t.shape) < 2**15 for t in _values(op)),
    ),
    _limit("CONV_2D", "int8 or float inputs and weights where there are groups", _groups_are_known),
    _limit("TFLite_Detection_PostProcess", "outputs that are shaped to hold the detections", _detections_fit),
    _constant("PAD PADV2", "paddings", 1),
    _constant("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "sizes", 1),
    _constant("SPLIT", "axes", 0),
    _constant("SPLIT_V", "axes", 2),
    _constant("EXPAND_DIMS TRANSPOSE", "axes", 1),
    _constant("BROADCAST_TO", "shapes", 1),
    _constant("FILL", "shapes", 0),
    _constant("STRIDED_SLICE", "bounds and strides", 1, 2, 3),
)
_OPTIONS = (
    _limit(
        f"ADD DIV L2_POOL_2D MUL SUB {_POOLS} {_WEIGHTED}",
        "a fused activation to be a ReLU",
        lambda op: _option(op, _ACTIVATION) in _CLAMPS,
    ),
    _limit("CONCATENATION L2_NORMALIZATION", "no fused activation", lambda op: not _option(op, _ACTIVATION)),
    _limit("TRANSPOSE_CONV", "no fused activation that clips integers", _clips_nothing, NEWEST),
    _limit(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "tanh as its activation",
        lambda op: _option(op, _ACTIVATION) == ACTIVATIONS["TANH"],
    ),
    _limit(
        "DEPTHWISE_CONV_2D",
        "its depth multiplier to be stated",
        lambda op: _option(op, "depthMultiplier") * op.inputs[0].shape[3] == op.output.shape[3],
    ),
    _limit("FULLY_CONNECTED", "weights that are not shuffled", lambda op: not _option(op, "weightsFormat")),
    _limit(
        "RESIZE_BILINEAR",
        "corners not to be aligned with half-pixel centres",
        lambda op: not (_option(op, "alignCorners") and _option(op, "halfPixelCenters")),
    ),
    _limit("RESIZE_NEAREST_NEIGHBOR", "a whole factor where centres are at half pixels", _ignores_centres, NEWEST),
    _limit(
        "SPACE_TO_BATCH_ND",
        "constant paddings of zero, since it pads with whatever is in the arena",
        lambda op: not op.inputs[2].values.any(),
    ),
    _limit("STRIDED_SLICE", "bounds for each axis, with no ellipsis, new axis or offset", _is_plain_slice),
)
LIMITS = _SCALES + _SHAPES + _OPTIONS


def broken_limits(operator: Operator) -> Iterator[Limit]:
    """Of an operator whose types TFLM takes. One whose options or operands make no sense meets no limit."""
    for limit in LIMITS:
        try:
            if operator.label not in limit.labels or limit.is_met(operator):
                continue
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            pass
        yield limit
