"""The kernels of TensorFlow Lite for Microcontrollers (TFLM), as of October 2026."""

from npu_core.graph import Operator
from npu_core.vela.compiled import NPU_OPERATOR

_BUILTINS = """
ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS
BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV
DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER
GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOG_SOFTMAX
LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2
PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
VAR_HANDLE WHILE ZEROS_LIKE
"""
_SIGNAL = """
Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer Irfft
OverlapAdd PCAN Rfft Stacker Window
"""
# The MicroMutableOpResolver method that registers each operator, by the operator's label.
RESOLVER_METHODS = (
    {kind: "Add" + kind.title().replace("_", "") for kind in _BUILTINS.split()}
    | {f"Signal{name}": f"Add{name}" for name in _SIGNAL.split()}
    | {
        "BATCH_MATMUL": "AddBatchMatMul",
        "CUMSUM": "AddCumSum",
        "PADV2": "AddPadV2",
        "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
        NPU_OPERATOR: "AddEthosU",
        "CIRCULAR_BUFFER": "AddCircularBuffer",
        "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
        "TFLM_DECODE": "AddDecode",
    }
)

_INT8_AT_MOST = "ARG_MAX ELU EQUAL EXP GATHER GREATER_EQUAL HARD_SWISH LESS MIRROR_PAD NOT_EQUAL RESIZE_BILINEAR"
_SIGNED_ONLY = """
ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D MAXIMUM
MEAN MINIMUM MUL PAD PRELU REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_NEAREST_NEIGHBOR SOFTMAX SQUARED_DIFFERENCE
STRIDED_SLICE SUB SUM TANH TRANSPOSE_CONV
"""
# Input types that LiteRT takes and TFLM was seen to refuse. There may be more.
REFUSED_TYPES = {
    "uint8": frozenset(f"{_INT8_AT_MOST} {_SIGNED_ONLY}".split()),
    "int16": frozenset(_INT8_AT_MOST.split()),
    "int8": frozenset({"EXP"}),
    "hybrid": frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}),
}


def refused_type(operator: Operator) -> str | None:
    """The type of the operator's input, if TFLM's kernel lacks it. "hybrid" is float inputs with integer weights."""
    position = 2 if operator.kind == "TRANSPOSE_CONV" else 0
    data, weights = operator.optional_input(position), operator.optional_input(1)
    if data is None:
        return None
    is_hybrid = data.dtype.kind == "f" and weights is not None and weights.dtype.kind in "iu"
    name = "hybrid" if is_hybrid else data.dtype.name
    return name if operator.kind in REFUSED_TYPES.get(name, ()) else None
