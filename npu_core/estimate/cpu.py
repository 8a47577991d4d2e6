"""What the operators left on the CPU cost. Vela counts them as nothing.

The model is a fixed cost for each operator and a cost for each unit of work, set from the inner loops of TFLM's
portable kernels on a Cortex-M with a floating-point unit. It is meant to err high; it has not been measured.
"""

from npu_core.graph import Operator
from npu_core.target.target import Cpu

_CALL_CYCLES = 300
_MAC_CYCLES = 12
_WINDOW_ELEMENT_CYCLES = 12
_COPY_CYCLES_PER_BYTE = 1

_FREE = {"VAR_HANDLE", "CALL_ONCE", "SHAPE"}  # CALL_ONCE's subgraph runs before the first inference only
_COPIES = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "READ_VARIABLE", "ASSIGN_VARIABLE"}
_BY_COST = {
    15: "CONCATENATION SPLIT SPLIT_V PACK UNPACK SLICE STRIDED_SLICE GATHER GATHER_ND CAST FILL ZEROS_LIKE NEG ABS "
    "DEQUANTIZE ARG_MAX ARG_MIN LOGICAL_AND LOGICAL_OR LOGICAL_NOT RESIZE_NEAREST_NEIGHBOR",
    30: "TRANSPOSE PAD PADV2 MIRROR_PAD TILE BROADCAST_TO REVERSE_V2 SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND "
    "BATCH_TO_SPACE_ND RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 MAXIMUM MINIMUM SELECT SELECT_V2 FLOOR CEIL ROUND SQUARE",
    60: "QUANTIZE ADD SUB MUL SQUARED_DIFFERENCE LEAKY_RELU PRELU HARD_SWISH MEAN SUM REDUCE_MAX REDUCE_MIN CUMSUM "
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL L2_NORMALIZATION",
    250: "DIV FLOOR_DIV FLOOR_MOD SQRT RSQRT EXP LOG SIN COS TANH LOGISTIC ELU GELU SOFTMAX LOG_SOFTMAX "
    "RESIZE_BILINEAR",
}
_ELEMENT_CYCLES = {kind: cycles for cycles, kinds in _BY_COST.items() for kind in kinds.split()}


def has_helium(cpu: Cpu) -> bool:
    """Whether the core has the M-profile vector extension, for which CMSIS-NN has kernels of their own."""
    return cpu in ("cortex-m55", "cortex-m85")


def cpu_cycles(operator: Operator, cpu: Cpu = "cortex-m55") -> int | None:
    """In cycles of the CPU's clock; None for an operator that has no cost model."""
    work = _work_cycles(operator)
    return None if work is None else _CALL_CYCLES + work


def _work_cycles(operator: Operator) -> int | None:
    kind, touched = operator.kind, (*operator.activations, *operator.outputs)
    if kind in _FREE:
        return 0
    if kind in _COPIES:
        return _COPY_CYCLES_PER_BYTE * max(tensor.nbytes for tensor in touched)
    if kind in _ELEMENT_CYCLES:
        return _ELEMENT_CYCLES[kind] * max(tensor.size for tensor in touched)
    if kind in {"MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"}:
        window = int(operator.options.filterHeight * operator.options.filterWidth)
        return (_WINDOW_ELEMENT_CYCLES * window + _ELEMENT_CYCLES["QUANTIZE"]) * operator.output.size
    macs = operator_macs(operator)
    return None if macs is None else _MAC_CYCLES * macs + _ELEMENT_CYCLES["QUANTIZE"] * operator.output.size


def operator_macs(operator: Operator) -> int | None:
    """The multiply-accumulates of an operator that has them."""
    match operator.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED":
            return operator.output.size * operator.inputs[1].size // max(operator.output.shape[-1], 1)
        case "TRANSPOSE_CONV":
            return operator.inputs[2].size * operator.inputs[1].size // max(operator.inputs[2].shape[-1], 1)
        case "BATCH_MATMUL":
            return (
                operator.output.size
                * operator.inputs[0].shape[-2 if operator.options and operator.options.adjX else -1]
            )
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            units = max(operator.output.shape[-1], 1)
            gates = 5 * units * _ELEMENT_CYCLES["TANH"] // _MAC_CYCLES
            return operator.output.size // units * (sum(tensor.size for tensor in operator.inputs[1:9]) + gates)
    return None
