"""The kernels of TensorFlow Lite for Microcontrollers (TFLM), and the types that each one takes.

The list is of what was seen to work, so anything else is refused. Tests run every row on two real runtimes: TFLM of
December 2024 with CMSIS-NN, and TFLM of October 2026 with its reference kernels.
"""

import re
from collections import defaultdict
from functools import cache

from npu_core.graph import Operator, Tensor
from npu_core.graph.model import ABSENT
from npu_core.graph.schema import OPAQUE, TYPE_NAMES
from npu_core.vela.compiled import NPU_OPERATOR

OLDEST, NEWEST = "2024-12", "2026-10"
"""The months of the two runtimes."""

# Each row has kinds; a regular expression for their operands' types, in which "-" is an operand that is left out; the
# types that T may be; and the types that only the newer runtime takes.
_INDEX = "(int32|int64)"
_ROWS: tuple[tuple[str, str, str, str], ...] = (
    ("CEIL COS EXP FLOOR L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE", "T -> T", "float32", ""),
    ("ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX DEPTH_TO_SPACE SPACE_TO_DEPTH", "T -> T", "float32 int8", ""),
    ("ABS LEAKY_RELU LOGISTIC RELU6 SOFTMAX TANH", "T -> T", "float32 int8 int16", ""),
    ("AVERAGE_POOL_2D MAX_POOL_2D", "T -> T", "float32 int8 int16", ""),
    ("RSQRT", "T -> T", "float32 int8", ""),
    ("RELU", "T -> T", "float32 int8", "int16"),
    ("SOFTMAX", "int8 -> T", "int16", ""),
    ("LOGICAL_NOT", "T -> T", "bool", ""),
    ("ZEROS_LIKE", "T -> T", "float32 int8 int32 int64", ""),
    ("CAST", "T -> (int8|int16|int32|uint32|float32)", "float32 int8 int16 int32 uint32 bool", ""),
    ("CAST", "T -> bool", "", "float32 int8 int16 int32 uint32 bool"),
    ("QUANTIZE", "T -> (int8|int16)", "float32 int8 int16 int32", ""),
    ("QUANTIZE", "T -> int32", "int8 int16", ""),
    ("QUANTIZE", "(int8 -> T|T -> int8)", "uint8", ""),
    ("DEQUANTIZE", "T -> float32", "int8 uint8 int16", ""),
    ("ADD MUL SQUARED_DIFFERENCE", "T T -> T", "float32 int8 int16 int32", ""),
    ("SUB", "T T -> T", "float32 int8 int16", "int32"),
    ("DIV", "T T -> T", "float32 int8 int32", ""),
    ("MAXIMUM MINIMUM", "T T -> T", "float32 int8 int16 int32 int64", ""),
    ("FLOOR_DIV FLOOR_MOD", "T T -> T", "float32", ""),
    ("PRELU", "T T -> T", "float32 int8", ""),
    ("PRELU", "T int8 -> T", "", "int16"),
    ("LOGICAL_AND LOGICAL_OR", "T T -> T", "bool", ""),
    ("EQUAL NOT_EQUAL", "T T -> bool", "float32 int8 int32 int64 bool", ""),
    ("GREATER GREATER_EQUAL LESS LESS_EQUAL", "T T -> bool", "float32 int8 int32 int64", ""),
    ("SELECT_V2", "bool T T -> T", "float32 int8 int16", ""),
    ("ADD_N", "T( T)+ -> T", "float32 int8", ""),
    ("CONCATENATION", "T( T)* -> T", "float32 int8 int16 int32 int64 bool", ""),
    ("PACK", "T( T)* -> T", "float32 int8 int32 int64", "int16"),
    ("UNPACK", "T ->( T)+", "float32 int8 int32", "int16"),
    ("SPLIT", "int32 T ->( T)+", "float32 int8 int16 int32", ""),
    ("SPLIT_V", r"T \w+ int32 ->( T)+", "float32 int8 int16 int32", ""),
    ("ARG_MAX ARG_MIN", "T int32 -> int32", "float32 int8", ""),
    ("MEAN SUM", "T int32 -> T", "float32 int8 int16", ""),
    ("CUMSUM REDUCE_MAX", "T int32 -> T", "float32 int8", ""),
    ("REDUCE_MIN", "T int32 -> T", "", "float32 int8"),
    ("REDUCE_ALL", "T int32 -> T", "", "bool"),
    ("REVERSE_V2", "T int32 -> T", "", "float32 int8 uint8 int16 int32 int64 bool"),
    ("RESHAPE SQUEEZE", r"T( \w+)? -> T", "float32 float16 int8 uint8 int16 int32 uint32 int64 bool", ""),
    ("EXPAND_DIMS", "T int32 -> T", "float32 int8 int16", ""),
    ("TRANSPOSE", "T int32 -> T", "float32 int8", "int16"),
    ("PAD PADV2", "T int32( T)? -> T", "float32 int8 int16 int32", ""),
    ("MIRROR_PAD", f"T {_INDEX} -> T", "float32 int8", ""),
    ("SLICE", "T (int32 int32|int64 int64) -> T", "float32 int8 int16 int32 bool", ""),
    ("STRIDED_SLICE", "T int32 int32 int32 -> T", "float32 int8 int16 int32 bool", ""),
    ("GATHER GATHER_ND RESIZE_BILINEAR", "T int32 -> T", "float32 int8", ""),
    ("RESIZE_NEAREST_NEIGHBOR", "T int32 -> T", "float32 int8 int16", ""),
    ("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "T int32 int32 -> T", "float32 int8", ""),
    ("EMBEDDING_LOOKUP", "int32 T -> (T|float32)", "float32 int8", ""),
    ("BROADCAST_TO", f"T {_INDEX} -> T", "float32 float16 int8 uint8 int16 int32 uint32 int64 bool", ""),
    ("BROADCAST_ARGS", "T T -> T", "int32 int64", ""),
    ("FILL", "(int16|int32|int64) T -> T", "float32 int8 int32", ""),
    ("DYNAMIC_UPDATE_SLICE", f"T T {_INDEX} -> T", "", "float32 int8 int16 int32"),
    ("SHAPE", r"\w+ -> T", "int32", ""),
    ("CONV_2D FULLY_CONNECTED", "T T( T)? -> T", "float32", ""),
    ("DEPTHWISE_CONV_2D", "T T T -> T", "float32", ""),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", "T (int8|int4)( int32)? -> T", "int8", ""),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", "T int8( int64)? -> T", "int16", ""),
    ("CONV_2D", "T int8 int32 -> T", "int16", ""),
    ("TRANSPOSE_CONV", "int32 T T( T)? -> T", "float32", ""),
    ("TRANSPOSE_CONV", "int32 T T( int32)? -> T", "int8", ""),
    ("TRANSPOSE_CONV", "int32 int8 T (int16|int64) -> T", "int16", ""),
    ("BATCH_MATMUL", "T T -> T", "float32 int8 int16", ""),
    ("SVDF", "T T T T T -> T", "float32", ""),
    ("SVDF", "T T int16 int32 int16 -> T", "int8", ""),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "T( T){8} - - -( T){4} - - T T -> T", "float32", ""),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "T( int8){8} - - -( int32){4} - - T int16 -> T", "int8", ""),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "T( int8){8} - - -( int64){4} - - T int16 -> T", "int16", ""),
    ("VAR_HANDLE", " ?-> T", "resource", ""),
    ("READ_VARIABLE", r"T -> \w+", "resource", ""),
    ("ASSIGN_VARIABLE", r"T \w+ ->", "resource", ""),
    ("IF", "T .*", "bool", ""),
    (f"CALL_ONCE WHILE {NPU_OPERATOR}", ".*", "any", ""),
    ("TFLM_DECODE", ".*", "", "any"),
    ("CIRCULAR_BUFFER", "T -> T", "int8", ""),
    ("TFLite_Detection_PostProcess", "T T T -> T T T T", "float32", ""),
    ("SignalRfft SignalIrfft", "T -> T", "float32 int16 int32", ""),
    ("SignalOverlapAdd", "T -> T", "float32 int16", ""),
    ("SignalDelay", "T -> T", "int16", ""),
    ("SignalWindow", "T T -> T", "int16", ""),
    ("SignalEnergy", "T -> uint32", "int16", ""),
    ("SignalFftAutoScale", "T -> T int32", "int16", ""),
    ("SignalFramer SignalStacker", "T -> T bool", "int16", ""),
    ("SignalFilterBank", "T( int16){5} -> uint64", "uint32", ""),
    ("SignalFilterBankLog", "T -> int16", "uint32", ""),
    ("SignalFilterBankSpectralSubtraction", "T -> T T", "uint32", ""),
    ("SignalFilterBankSquareRoot", "uint64 int32 -> T", "uint32", ""),
    ("SignalPCAN", "T T int16 -> T", "uint32", ""),
)
_ODD_METHODS = {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    NPU_OPERATOR: "AddEthosU",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    "TFLM_DECODE": "AddDecode",
}


def _method(label: str) -> str:
    name = label.removeprefix("Signal") if label.startswith("Signal") else label.title().replace("_", "")
    return _ODD_METHODS.get(label, f"Add{name}")


RESOLVER_METHODS = {label: _method(label) for row in _ROWS for label in row[0].split()}
"""The MicroMutableOpResolver method that registers each operator, by the operator's label."""


@cache
def _signatures() -> dict[str, list[tuple[str, str]]]:
    """For each label, the patterns that it takes, each with the month from which it does, the oldest first."""
    found: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for labels, pattern, *types in _ROWS:
        for since, names in zip((OLDEST, NEWEST), types, strict=True):
            for label in labels.split():
                found[label] += [(since, pattern.replace("T", name)) for name in names.split()]
    return {label: sorted(patterns) for label, patterns in found.items()}


def type_name(tensor: Tensor) -> str:
    if tensor is ABSENT:
        return "-"
    return TYPE_NAMES[tensor.stored.type] if tensor.dtype == OPAQUE and tensor.stored else tensor.dtype.name


def signature_of(operator: Operator) -> str:
    """The types of the operands, such as "int8 int8 int32 -> int8"."""
    inputs = " ".join(map(type_name, operator.inputs)).rstrip(" -")
    return " ".join([inputs, "->", *map(type_name, operator.outputs)])


def kernel_since(label: str) -> str | None:
    """The month from which TFLM is known to have a kernel for this operator."""
    return next((since for since, _ in _signatures().get(label, ())), None)


def types_since(operator: Operator) -> str | None:
    """The month from which TFLM's kernel is known to take this operator's types."""
    signature, patterns = signature_of(operator), _signatures().get(operator.label, ())
    return next((since for since, pattern in patterns if re.fullmatch(pattern, signature)), None)
