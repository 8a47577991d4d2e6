"""The work of a CPU operator, in the terms that its instruction count is linear in."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from npu_core.estimate.kernel_memory import custom_options, runs_reversed
from npu_core.graph import Operator, Tensor
from npu_core.graph.detection import POSTPROCESS
from npu_core.graph.model import ABSENT
from npu_core.graph.operators import BINARY, CONVERSIONS, POOLS, RESHAPES, WEIGHTED, operands_of, source_slot
from npu_core.graph.window import window_of
from npu_core.support.integers import round_up

_VECTOR_BYTES = 16
_LONG_SUM = 512  # products, from which a 16-bit convolution needs 64-bit sums
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_COPIES = RESHAPES | {"READ_VARIABLE", "ASSIGN_VARIABLE", "ZEROS_LIKE"}
_JOINS_AND_SPLITS = frozenset({"CONCATENATION", "PACK", "SPLIT", "SPLIT_V", "UNPACK"})


class Amounts(NamedTuple):
    """How often each of a kernel's loops turns. The cost table has a rate for each."""

    calls: int = 1
    outputs: int = 0
    inputs: int = 0
    """Elements that are read, or gathered into columns."""
    rows: int = 0
    """Turns of the loop outside the innermost."""
    runs: int = 0
    """Copies, or turns of the loop outside that."""
    products: int = 0
    """Multiply-accumulates, or the like, with vectors counted as full."""


@dataclass(frozen=True)
class Work:
    kernel: str
    """The operator's label, and the path that its kernel takes where there are several."""
    types: str
    amounts: Amounts


def operator_macs(operator: Operator) -> int | None:
    """The multiply-accumulates of an operator that has them."""
    if operator.kind in WEIGHTED:
        return operands_of(operator).macs
    if operator.kind == "BATCH_MATMUL":
        return operator.output.size * operator.inputs[0].shape[-2 if operator.options and operator.options.adjX else -1]
    if operator.kind == _LSTM:
        return _rows(operator.output) * sum(tensor.size for tensor in operator.inputs[1:9])
    return None


def work_of(operator: Operator, label: str) -> Work:
    """The work of `operator` on the kernel that `label` names, which is its own or one like it."""
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor is not ABSENT]
    if label in _COPIES:
        return Work("RESHAPE", "bytes", Amounts(outputs=max(tensor.nbytes for tensor in tensors)))
    slot = 1 if label == "SELECT_V2" else source_slot(operator)
    source, result = operator.inputs[slot], operator.output
    types = source.dtype.name + (f" to {result.dtype.name}" if label in CONVERSIONS else "")
    if label in WEIGHTED:
        path, amounts = _weighted(operator)
    else:
        path, amounts = _unweighted(operator, label, source)
    return Work(f"{label} {path}".strip(), types, amounts)


def _rows(tensor: Tensor, inner_axes: int = 1) -> int:
    return math.prod(tensor.shape[:-inner_axes])


def _weighted(operator: Operator) -> tuple[str, Amounts]:
    operands = operands_of(operator)
    source, result, depth = operands.source, operands.output, operands.weights.shape[-1]
    pixels, lanes = _rows(result), 1 if source.dtype.kind == "f" else _VECTOR_BYTES // source.dtype.itemsize
    if operator.kind == "FULLY_CONNECTED":
        path = "sequence" if len(result.shape) > 2 and depth % 4 == 0 else ""
        return path, Amounts(
            1, result.size, source.size, pixels, result.shape[-1], result.size * round_up(depth, lanes)
        )
    window = window_of(operator)
    taps = math.prod(window.kernel)
    if operator.kind == "DEPTHWISE_CONV_2D":
        is_plain = source.shape[3] == depth and window.dilation == (1, 1)
        path = "" if is_plain else "of one channel" if source.shape[3] == 1 else "dilated or multiplying"
        padded = pixels * round_up(depth, 4)
        return path, Amounts(1, padded, operands.weights.size, pixels, pixels * taps, padded * taps)
    if operator.kind == "TRANSPOSE_CONV" and not runs_reversed(operator):
        spreads = _rows(source) * taps * operands.channels
        return "", Amounts(
            1, result.size, source.size, _rows(source) * operands.channels, spreads, spreads * round_up(depth, lanes)
        )
    path = "reversed" if operator.kind == "TRANSPOSE_CONV" else "1x1" if taps == 1 else ""
    if source.dtype.name == "int16" and taps * depth >= _LONG_SUM:
        path = "long"
    products = result.size * round_up(taps * depth, lanes)
    gathered = pixels * taps * source.shape[3] + operands.weights.size * (path == "reversed")
    return path, Amounts(1, result.size, gathered, pixels, pixels * taps, products)


def _unweighted(operator: Operator, label: str, source: Tensor) -> tuple[str, Amounts]:
    result, options = operator.output, operator.options
    outputs = sum(tensor.size for tensor in operator.outputs)
    usual = Amounts(
        1, outputs, source.size, _rows(result), _rows(result, 2), max(outputs, source.size) * len(source.shape)
    )
    if label in POOLS:
        taps = math.prod(window_of(operator).kernel)
        vectors = _rows(result) * round_up(result.shape[-1], 4)
        return "", Amounts(1, vectors, 0, _rows(result), _rows(result) * taps, vectors * taps)
    if label in BINARY or label == "SELECT_V2":
        broadcasts = len({tensor.shape for tensor in operator.inputs}) > 1
        return "broadcast" * broadcasts, usual._replace(inputs=0, products=0)
    if label in _JOINS_AND_SPLITS:
        whole = source if label not in ("CONCATENATION", "PACK") else result
        axis = getattr(options, "axis", None)
        if axis is None:
            axis = int(operator.inputs[0 if label == "SPLIT" else 2].values.flat[0])
        parts = len(operator.inputs if whole is result else operator.outputs)
        return "", Amounts(1, outputs, rows=parts, runs=parts * math.prod(whole.shape[:axis]))
    match label:
        case "ADD_N":
            return "", Amounts(1, outputs, outputs * len(operator.inputs))
        case "QUANTIZE" if source.dtype.itemsize == result.dtype.itemsize == 1 and source.dtype != result.dtype:
            only_flips = source.q.scale == result.q.scale and abs(source.q.zero_point - result.q.zero_point) == 128
            return "of the sign" * only_flips, usual
        case "BROADCAST_TO":
            shape = (1,) * (len(result.shape) - len(source.shape)) + source.shape
            last = max((axis for axis, size in enumerate(shape) if size != result.shape[axis]), default=0)
            read = math.prod(shape[: last + 1])
            return "", Amounts(1, outputs, read, read * result.shape[last], math.prod(result.shape[: last + 1]))
        case "GATHER":
            return "", Amounts(1, outputs, runs=operator.inputs[1].size * math.prod(source.shape[: options.axis]))
        case "GATHER_ND":
            return "", Amounts(1, outputs, runs=operator.inputs[1].size)
        case "BATCH_MATMUL":
            read = sum(tensor.size for tensor in operator.inputs)
            return "", usual._replace(inputs=read, products=operator_macs(operator) or 0)
        case _ if label == _LSTM:
            return "", usual._replace(products=operator_macs(operator) or 0)
        case _ if label == POSTPROCESS:
            found, scores = custom_options(operator), operator.inputs[1]
            boxes, passes = scores.shape[1], scores.shape[2] if found.get("use_regular_nms") else 1
            most = max(int(str(found.get(name, 0))) for name in ("max_detections", "detections_per_class"))
            return "", Amounts(1, 0, scores.size, boxes, passes * boxes * most, passes * boxes**2)
    return "", usual
