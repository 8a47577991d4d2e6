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
from npu_core.graph.operators import WEIGHTED, operands_of, source_slot
from npu_core.graph.options import ACTIVATIONS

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


def _rank(labels: str | Iterable[str], most: int, lifted: str | None = None) -> Limit:
    return _limit(labels, f"at most {most} axes", lambda op: max(len(t.shape) for t in _operands(op)) <= most, lifted)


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


def _broadcasts(op: Operator) -> bool:
    return len({tensor.shape for tensor in op.inputs}) > 1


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


_COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
_ARITHMETIC = f"""ABS ADD ADD_N AVERAGE_POOL_2D BATCH_MATMUL CUMSUM DEQUANTIZE DIV ELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU
LOG_SOFTMAX LOGISTIC MAX_POOL_2D MEAN MUL PRELU QUANTIZE RELU RELU6 RSQRT SOFTMAX SQUARED_DIFFERENCE SUB SUM SVDF TANH
UNIDIRECTIONAL_SEQUENCE_LSTM {_COMPARISONS} {" ".join(WEIGHTED)}"""
_CLAMPS = {ACTIVATIONS[name] for name in ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")}

LIMITS = (
    _limit(
        _ARITHMETIC,
        "one scale for each integer input and output",
        lambda op: all(t.quantisation and not t.q.per_channel and 0 < t.q.scale < math.inf for t in _values(op)),
    ),
    _limit(
        f"ABS ADD BATCH_MATMUL CONCATENATION LOGISTIC MUL RSQRT SQUARED_DIFFERENCE SUB TANH SOFTMAX {' '.join(WEIGHTED)}",
        "int16 tensors to have the zero point 0",
        lambda op: _source(op).dtype != np.int16 or not any(t.quantisation and t.q.zero_point for t in _values(op)),
    ),
    _limit(
        "ADD DIV",
        "int32 tensors to have no scale",
        lambda op: op.output.dtype != np.int32 or not any(t.quantisation for t in op.inputs),
    ),
    _limit("CONCATENATION REDUCE_MAX REDUCE_MIN PADV2", "its inputs and its output to share one scale", _keeps_scale),
    _limit("ADD_N", "its inputs to share one scale", lambda op: len({t.quantisation for t in op.inputs}) == 1),
    _limit(WEIGHTED, "integer weights to have a scale, and the zero point 0", _weights_are_symmetric),
    _output_scale("SOFTMAX", "1/256", ("int8", "int8"), -128),
    _output_scale("SOFTMAX", "1/65536", ("int8", "int16"), -32768),
    _output_scale("SOFTMAX", "1/32768", ("int16", "int16")),
    _output_scale("LOG_SOFTMAX", "1/16", ("int8", "int8"), 127),
    _output_scale("LOGISTIC", "1/256", ("int8", "int8"), -128),
    _output_scale("LOGISTIC", "1/32768", ("int16", "int16")),
    _output_scale("TANH", "1/128", ("int8", "int8"), 0),
    _output_scale("TANH", "1/32768", ("int16", "int16")),
    _output_scale("L2_NORMALIZATION", "1/128", ("int8", "int8"), 0),
    _limit(
        f"ADD SUB MUL DIV AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D {' '.join(WEIGHTED)}",
        "its fused activation to be a ReLU",
        lambda op: _option(op, "fusedActivationFunction") in _CLAMPS,
    ),
    _limit(
        "CONCATENATION L2_NORMALIZATION", "no fused activation", lambda op: not _option(op, "fusedActivationFunction")
    ),
    _limit("CONCATENATION", "at most 10 inputs", lambda op: len(op.inputs) <= 10),
    _limit("TFLite_Detection_PostProcess", "outputs that are shaped to hold the detections", _detections_fit),
    _constant("PAD PADV2", "paddings", 1),
    _constant("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "sizes", 1),
    _constant("SPLIT", "axes", 0),
    _constant("SPLIT_V", "axes", 2),
    _constant("TRANSPOSE EXPAND_DIMS", "axes", 1),
    _constant("BROADCAST_TO", "shapes", 1),
    _constant("STRIDED_SLICE", "bounds and strides", 1, 2, 3),
)


def broken_limits(operator: Operator) -> Iterator[Limit]:
    """Of an operator whose types TFLM takes. One whose options or operands make no sense meets no limit."""
    for limit in LIMITS:
        try:
            if operator.label not in limit.labels or limit.is_met(operator):
                continue
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            pass
        yield limit
