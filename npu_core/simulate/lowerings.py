"""The places where Vela's lowering of an operator is known not to match LiteRT's reference kernel."""

from __future__ import annotations

import math
from typing import NamedTuple


class Lowering(NamedTuple):
    name: str
    reason: str
    most_steps: float
    """A larger difference at the operator itself has some other cause."""


_FIXED_POINT_FC = Lowering(
    "fully connected as a 1x1 convolution",
    "the NPU rounds twice in fixed point, as TensorFlow Lite Micro does, and LiteRT's kernel rounds once",
    1,
)
LOWERINGS = {
    "FULLY_CONNECTED": _FIXED_POINT_FC,
    "RESIZE_BILINEAR": Lowering("bilinear resize in fixed point", "halves round differently from LiteRT's kernel", 1),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Lowering(
        "LSTM unrolled into gates",
        "it follows TensorFlow Lite Micro's kernel, which rounds unlike LiteRT's, and the state carries errors on",
        math.inf,
    ),
}
