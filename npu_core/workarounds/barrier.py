"""Keeps two operators apart with one that changes nothing.

Most of Vela's faults lie in how it merges an operator with a neighbour, such as a slice before it or a PAD after it.

    a ─ b          a ─ MAXIMUM with the least value ─ b
"""

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_feature_map


def barrier(out: Emitter, x: Tensor) -> Tensor:
    return out.binary("MAXIMUM", x, out.constant([np.iinfo(x.dtype).min], x.dtype, x.q))


def with_barriers_before(operator: Operator) -> list[Operator] | None:
    """The operator behind a barrier on each feature map that it reads, if it reads any."""
    out = Emitter(operator.output)
    copies = {x: barrier(out, x) for x in dict.fromkeys(operator.activations) if _takes_a_barrier(x)}
    inputs = [copies.get(tensor, tensor) for tensor in operator.inputs]
    return [*out.operators, operator.like(inputs, operator.outputs)] if copies else None


def with_barrier_after(operator: Operator) -> list[Operator] | None:
    """The operator before a barrier, if it writes one feature map."""
    if len(operator.outputs) != 1 or not _takes_a_barrier(operator.output):
        return None
    out = Emitter(operator.output)
    return out.write_to(barrier(out, out.repeat(operator, operator.inputs, operator.output.shape)), operator.output)


def _takes_a_barrier(tensor: Tensor) -> bool:
    return is_feature_map(tensor) and bool(tensor.shape) and not tensor.is_variable
