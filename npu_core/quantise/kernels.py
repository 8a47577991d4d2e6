"""Which float operators have an integer kernel, and what each kernel demands of its scales."""

import numpy as np

from npu_core.graph import ABSENT, Graph, Operator, Quantisation, Tensor
from npu_core.graph.operators import CLAMPS, MOVES, RESHAPES, WEIGHTED, operands_of

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

#: Each output value is one of the input values, so clipping the inputs is the same as clipping the outputs.
SELECTIONS = RESHAPES | MOVES | {"MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM", "GATHER_ND"}
#: The kernel cannot rescale: its inputs and outputs share one scale and zero point.
SAME_SCALE = SELECTIONS | {"AVERAGE_POOL_2D", "RESIZE_BILINEAR", "SELECT", "SELECT_V2", "RELU6"}
#: The outputs are indices or truth values.
DECISIONS = {"ARG_MAX", "ARG_MIN", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "SHAPE"}
#: The 8-bit scale and zero point that the kernel fixes for its output. At 16 bits they are 2⁻¹⁵ and 0.
_FIXED_OUTPUTS = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}
#: The kernel gives its output in any scale.
RESCALING = (CLAMPS - SAME_SCALE) | {
    *("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MEAN", "SUM", "BATCH_MATMUL", "PRELU", "LEAKY_RELU", "HARD_SWISH"),
    *("ELU", "GELU", "EXP", "LOG", "RSQRT", "ABS"),
}
#: These have neither a 16-bit kernel on every NPU and in the reference, nor a 16-bit form in `wide_forms`.
_NARROW_ONLY = {
    *("BATCH_MATMUL", "L2_NORMALIZATION", "LOG_SOFTMAX", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", LSTM),
    *(DECISIONS - {"SHAPE"}),
}
#: Vela takes these in 16 bits but TFLM does not, so they are wide only if the user asks for that everywhere.
WIDE_ONLY_ON_THE_NPU = {
    *("REDUCE_MAX", "REDUCE_MIN", "RESIZE_BILINEAR", "MIRROR_PAD", "GATHER", "GATHER_ND"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
}
#: Peepholes, projection and layer normalisation, which the NPU's LSTM lacks.
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)


def is_real(tensor: Tensor) -> bool:
    """Whether the tensor holds real values, as opposed to indices, shapes or truth values."""
    return tensor is not ABSENT and tensor.dtype == np.float32


def real_inputs(operator: Operator) -> list[Tensor]:
    return [tensor for tensor in operator.inputs if is_real(tensor)]


def has_constant_weights(operator: Operator) -> bool:
    return operator.kind in WEIGHTED and operands_of(operator).weights.is_constant


def has_integer_kernel(operator: Operator) -> bool:
    """Whether a float operator can be replaced by an integer one."""
    kind, inputs = operator.kind, real_inputs(operator)
    if kind == LSTM:
        return bool(inputs and operator.optional_input(1)) and not any(map(operator.optional_input, _LSTM_EXTRAS))
    if not inputs or any(tensor.is_variable for tensor in inputs):
        return False
    if kind in WEIGHTED:
        operands = operands_of(operator)
        takes_weights = operands.weights.is_constant or kind == "FULLY_CONNECTED"
        return is_real(operands.weights) and takes_weights and (operands.bias is None or operands.bias.is_constant)
    return kind in SAME_SCALE or kind in DECISIONS or kind in _FIXED_OUTPUTS or kind in RESCALING


def can_be_wide(operator: Operator) -> bool:
    """Whether an operator with an integer kernel can work on 16-bit activations."""
    return has_constant_weights(operator) if operator.kind in WEIGHTED else operator.kind not in _NARROW_ONLY


def keeps_scale(operator: Operator) -> bool:
    """Whether the outputs simply take the scale of the operator's one real input."""
    return operator.kind in SAME_SCALE - CLAMPS and len(real_inputs(operator)) == 1


def fixed_output(kind: str, dtype: np.dtype[np.integer]) -> Quantisation | None:
    if kind not in _FIXED_OUTPUTS:
        return None
    return Quantisation.of(*_FIXED_OUTPUTS[kind]) if dtype == np.int8 else Quantisation.of(2.0**-15)


def integer_operators(graph: Graph, float_inputs: bool = False) -> set[Operator]:
    """The operators to quantise: all that can be, but for those that only move values between float operators.

    With `float_inputs`, the arithmetic with constants that normalises an input stays in float too.
    """
    chosen = {operator for operator in graph.operators if has_integer_kernel(operator)}
    wanted = set(graph.outputs)
    for operator in reversed(graph.operators):
        if operator in chosen and (operator.kind not in SELECTIONS or not wanted.isdisjoint(operator.outputs)):
            wanted.update(operator.inputs)
    in_float = {tensor for tensor in graph.inputs if float_inputs or tensor not in wanted}
    raw = set(graph.inputs) if float_inputs else set()
    for operator in graph.operators:
        sources = [tensor for tensor in operator.activations if is_real(tensor)]
        if operator.kind in SELECTIONS and in_float.issuperset(sources) and wanted.isdisjoint(operator.outputs):
            chosen.discard(operator)
        if operator.kind in RESHAPES | {"ADD", "SUB", "MUL"} and len(sources) == 1 and sources[0] in raw:
            chosen.discard(operator)
            raw.add(operator.output)
        if operator not in chosen:
            in_float.update(operator.outputs)
    return chosen
