"""The table of operators: each kind's traits, and where it keeps its input, weights and bias.

A new operator is a row here. Passes select operators by the named sets at the end, and list no kinds of their own.
"""

from dataclasses import dataclass
from enum import Flag, auto

import numpy as np

from npu_core.graph.model import Operator, Tensor
from npu_core.graph.options import ACTIVATIONS


class Trait(Flag):
    """A property that several kinds of operator share."""

    UNARY = auto()
    """Each output element is a function of the input element in the same place."""
    BINARY = auto()
    """Each output element is a function of one element of each of two inputs, which broadcast."""
    CLAMP = auto()
    """It only limits real values to a range."""
    CONVERSION = auto()
    """It keeps real values, and changes how they are stored."""
    CONVOLUTION = auto()
    POOL = auto()
    RESIZE = auto()
    REDUCTION = auto()
    RESHAPE = auto()
    """It keeps the bytes and their order."""
    SLICE = auto()
    MOVE = auto()
    """Each output element is a copy of an input element, or is padding. Reshapes are not counted."""
    CONTROL_FLOW = auto()
    """It runs other subgraphs."""
    STATE = auto()
    """It keeps state between inferences: in a resource variable, a table or a random generator."""
    ON_NPU = auto()
    """Vela can place it on every Ethos-U, where its types and shapes allow."""
    COMPOSITE = auto()
    """A binary operator that takes the NPU several elementwise operations."""


@dataclass(frozen=True)
class WeightSlots:
    """The positions of a weighted operator's tensors among its inputs."""

    source: int = 0
    weights: int = 1
    bias: int = 2
    channel_axis: int = 0
    """The axis of the weights that runs over the output channels."""
    transposed: bool = False
    """The window slides over the output, and each input element is spread across it."""


@dataclass(frozen=True)
class OperatorSpec:
    """One row of the table."""

    traits: Trait
    slots: WeightSlots | None = None


def _rows(traits: Trait, kinds: str) -> dict[str, OperatorSpec]:
    return dict.fromkeys(kinds.split(), OperatorSpec(traits))


_NPU = Trait.ON_NPU
OPERATORS: dict[str, OperatorSpec] = {
    "CONV_2D": OperatorSpec(Trait.CONVOLUTION | _NPU, WeightSlots()),
    "DEPTHWISE_CONV_2D": OperatorSpec(Trait.CONVOLUTION | _NPU, WeightSlots(channel_axis=3)),
    "TRANSPOSE_CONV": OperatorSpec(_NPU, WeightSlots(source=2, bias=3, transposed=True)),
    "FULLY_CONNECTED": OperatorSpec(_NPU, WeightSlots()),
    **_rows(_NPU, "BATCH_MATMUL SOFTMAX ARG_MAX UNIDIRECTIONAL_SEQUENCE_LSTM"),
    **_rows(Trait.POOL | _NPU, "AVERAGE_POOL_2D MAX_POOL_2D"),
    **_rows(Trait.POOL, "L2_POOL_2D"),
    **_rows(Trait.UNARY | Trait.CLAMP | _NPU, "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1"),
    **_rows(Trait.UNARY | Trait.CONVERSION | _NPU, "QUANTIZE"),
    **_rows(Trait.UNARY | Trait.CONVERSION, "DEQUANTIZE"),
    **_rows(Trait.UNARY | _NPU, "LEAKY_RELU HARD_SWISH LOGISTIC TANH ELU GELU EXP LOG RSQRT ABS NEG"),
    **_rows(Trait.UNARY, "SQRT SQUARE SIN COS FLOOR CEIL ROUND SIGN CAST LOGICAL_NOT"),
    **_rows(Trait.BINARY | _NPU, "ADD SUB MUL MAXIMUM MINIMUM"),
    **_rows(Trait.BINARY | Trait.COMPOSITE | _NPU, "PRELU SQUARED_DIFFERENCE"),
    **_rows(Trait.BINARY, "DIV POW FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR"),
    **_rows(Trait.BINARY, "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"),
    **_rows(Trait.REDUCTION | _NPU, "MEAN SUM REDUCE_MAX REDUCE_MIN"),
    **_rows(Trait.REDUCTION, "REDUCE_PROD REDUCE_ANY REDUCE_ALL"),
    **_rows(Trait.RESIZE | _NPU, "RESIZE_BILINEAR"),
    **_rows(Trait.RESIZE | Trait.MOVE | _NPU, "RESIZE_NEAREST_NEIGHBOR"),
    **_rows(Trait.RESHAPE | _NPU, "RESHAPE SQUEEZE EXPAND_DIMS"),
    **_rows(Trait.SLICE | Trait.MOVE | _NPU, "SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK"),
    **_rows(Trait.MOVE | _NPU, "CONCATENATION PACK TILE TRANSPOSE PAD PADV2 MIRROR_PAD REVERSE_V2"),
    **_rows(Trait.MOVE, "SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND GATHER BROADCAST_TO"),
    **_rows(Trait.CONTROL_FLOW, "IF WHILE CALL CALL_ONCE STABLEHLO_COMPOSITE STABLEHLO_WHILE STABLEHLO_CASE"),
    **_rows(Trait.STATE, "VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE"),
    **_rows(Trait.STATE, "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE"),
    **_rows(Trait.STATE, "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL"),
}


def kinds_with(traits: Trait, *, without: Trait | None = None) -> frozenset[str]:
    """The kinds that have all of `traits` and none of `without`."""
    return frozenset(
        kind for kind, spec in OPERATORS.items() if traits in spec.traits and not (without and without & spec.traits)
    )


WEIGHT_SLOTS = {kind: spec.slots for kind, spec in OPERATORS.items() if spec.slots}
WEIGHTED = frozenset(WEIGHT_SLOTS)
CONVOLUTIONS = kinds_with(Trait.CONVOLUTION)
POOLS = kinds_with(Trait.POOL)
UNARY = kinds_with(Trait.UNARY)
BINARY = kinds_with(Trait.BINARY)
CLAMPS = kinds_with(Trait.CLAMP)
CONVERSIONS = kinds_with(Trait.CONVERSION)
REDUCTIONS = kinds_with(Trait.REDUCTION)
RESIZES = kinds_with(Trait.RESIZE)
RESHAPES = kinds_with(Trait.RESHAPE)
SLICES = kinds_with(Trait.SLICE)
MOVES = kinds_with(Trait.MOVE)
CONTROL_FLOW = kinds_with(Trait.CONTROL_FLOW)
STATEFUL = kinds_with(Trait.STATE)
ON_NPU = kinds_with(Trait.ON_NPU)
NPU_POOLS = POOLS & ON_NPU
NPU_UNARY = UNARY & ON_NPU
NPU_BINARY = kinds_with(Trait.BINARY | Trait.ON_NPU, without=Trait.COMPOSITE)
NPU_ELEMENTWISE = (UNARY | BINARY) & ON_NPU


@dataclass(frozen=True)
class WeightedOperands:
    """The tensors of a weighted operator, by role."""

    source: Tensor
    weights: Tensor
    bias: Tensor | None
    output: Tensor
    slots: WeightSlots

    @property
    def channels(self) -> int:
        """The number of output channels."""
        return self.weights.shape[self.slots.channel_axis]

    @property
    def macs(self) -> int:
        """The multiply-accumulates of one inference."""
        swept = self.source if self.slots.transposed else self.output
        return swept.size * self.weights.size // max(swept.shape[-1], 1)


def operands_of(operator: Operator) -> WeightedOperands:
    """The input, weights and bias of an operator whose kind is in `WEIGHTED`."""
    slots, inputs = WEIGHT_SLOTS[operator.kind], operator.inputs
    bias = operator.optional_input(slots.bias)
    return WeightedOperands(inputs[slots.source], inputs[slots.weights], bias, operator.output, slots)


def source_slot(operator: Operator) -> int:
    """The position of the input that carries the data, which is the first for most kinds."""
    if operator.kind in WEIGHT_SLOTS:
        return WEIGHT_SLOTS[operator.kind].source
    return 1 if operator.kind == "SPLIT" else 0


def is_pure(operator: Operator) -> bool:
    """Whether the operator is a built-in function of its inputs alone, which it can compute by itself."""
    if operator.kind == "CUSTOM" or operator.kind in CONTROL_FLOW or operator.kind in STATEFUL:
        return False
    return bool(operator.outputs) and not any(tensor.is_variable for tensor in (*operator.inputs, *operator.outputs))


_CLAMP_BOUNDS = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_ACTIVATION_NAMES = {code: name for name, code in ACTIVATIONS.items()}


def fused_bounds(activation: int) -> tuple[float, float]:
    """The least and greatest real values that a fused activation, given by its code, lets out."""
    return _CLAMP_BOUNDS.get(_ACTIVATION_NAMES.get(activation, ""), (-np.inf, np.inf))


def activation_bounds(operator: Operator) -> tuple[float, float]:
    """The least and greatest real values that the operator's fused activation, or the clamp that it is, lets out."""
    return _CLAMP_BOUNDS.get(operator.kind) or fused_bounds(getattr(operator.options, "fusedActivationFunction", 0))


def is_feature_map(tensor: Tensor) -> bool:
    """Whether the NPU can hold the tensor as a feature map: 8 or 16 bits, one positive scale, and not empty."""
    one_scale = tensor.quantisation is not None and not tensor.q.per_channel and tensor.q.scale > 0
    return one_scale and tensor.dtype in (np.int8, np.uint8, np.int16) and tensor.size > 0
