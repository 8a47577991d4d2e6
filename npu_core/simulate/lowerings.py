"""The places where Vela's lowering of an operator is known not to match LiteRT's reference kernel."""

from __future__ import annotations

import math
from typing import NamedTuple


class Lowering(NamedTuple):
    name: str
    reason: str
    most_steps: float
    """A larger difference at the operator itself has some other cause."""


_SINGLE_PRECISION = Lowering(
    "rescale in the output unit", "the multiplier is worked out in single precision, and in double by the kernel", 1
)
_COMPARISON = Lowering("comparison of rescaled operands", "near ties, the operands round unlike the kernel's", 1)
LOWERINGS = {
    "FULLY_CONNECTED": Lowering(
        "fully connected as a 1x1 convolution",
        "the NPU rounds twice in fixed point, as TensorFlow Lite Micro does, and LiteRT's kernel rounds once",
        1,
    ),
    "RESIZE_BILINEAR": Lowering("bilinear resize in fixed point", "it rounds unlike LiteRT's kernel", 1),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Lowering(
        "LSTM unrolled into gates",
        "it follows TensorFlow Lite Micro's kernel, which rounds unlike LiteRT's, and the state carries errors on",
        math.inf,
    ),
    **dict.fromkeys(("MUL", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU"), _SINGLE_PRECISION),
    **dict.fromkeys(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), _COMPARISON),
}
