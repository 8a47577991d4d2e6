"""A broadcast constant, copied to SRAM before it is used.

An elementwise operator fetches its second operand again for every block. From flash that is most of its time.

    x ─┐                     x ─────────────────┐
       ├ MUL ─ y                                ├ MUL ─ y
    c ─┘                     c ─ MAXIMUM (min) ─┘
"""

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.schedule.layout import BINARY
from npu_core.schedule.rules.emit import Emitter, divisors, is_quantised
from npu_core.schedule.rules.rule import Edit, LocalRule, Scene, require

FLASH_BURST_BYTES = 128
_LEAST_REUSE = 4


def stage(out: Emitter, constant: Tensor) -> Tensor:
    """`constant` as a feature map. It is read in long rows, because flash is slow to start a burst."""
    depth = divisors(constant.size, FLASH_BURST_BYTES)[-1]
    rows = out.constant(constant.values.reshape(1, 1, -1, depth), constant.dtype, constant.q)
    lowest = out.constant([np.iinfo(constant.dtype).min], constant.dtype, constant.q)
    return out.reshape(out.add("MAXIMUM", [rows, lowest], out.tensor(rows)), constant.shape)


def _rewrite(scene: Scene, operator: Operator) -> Edit:
    constants = [tensor for tensor in operator.inputs if tensor.is_constant]
    require(len(constants) == 1 and all(map(is_quantised, operator.inputs)), "it has no quantised constant operand")
    (constant,) = constants
    require(constant.size > 1, "a scalar travels in the command stream")
    require(constant.size * _LEAST_REUSE <= operator.output.size, "the constant is hardly read twice")
    out = Emitter(operator)
    inputs = [stage(out, tensor) if tensor is constant else tensor for tensor in operator.inputs]
    return out.edit(out.repeat(operator, inputs, operator.output.shape), f"{constant.nbytes:,} bytes held in SRAM")


RULE = LocalRule(
    "staged_constant", "A broadcast constant is read from flash once, not for every block", {*BINARY, "PRELU"}, _rewrite
)
