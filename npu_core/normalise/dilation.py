"""Turns a convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND back into a dilated one.

TensorFlow writes dilation that way, and its converter undoes it only where it knows the batch size.

    x ─ SPACE_TO_BATCH_ND ─ CONV ─ BATCH_TO_SPACE_ND ─ y          x ─ CONV (dilated) ─ y
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import BINARY, CONVOLUTIONS, RESHAPES, UNARY
from npu_core.graph.options import PADDINGS
from npu_core.graph.window import window_of


def merge_dilations(graph: Graph) -> int:
    """Returns the number of convolutions that became dilated."""
    merged = 0
    for last in [operator for operator in graph.operators if operator.kind == "BATCH_TO_SPACE_ND"]:
        chain = _chain(last, graph.producers())
        if chain and (operators := _dilated(chain[0], chain[1:], last)):
            graph.replace([last], operators)
            merged += 1
            if last.output not in graph.outputs and operators[-1].kind not in RESHAPES:
                last.output.name = last.inputs[0].name  # the layer keeps its name in reports
    if merged:
        graph.remove_dead_operators()
    return merged


def _chain(last: Operator, producers: Mapping[Tensor, Operator]) -> list[Operator]:
    """The SPACE_TO_BATCH_ND that `last` undoes, and the operators between the two. Empty if there is none."""
    chain = [last]
    while len(chain[-1].activations) == 1 and (operator := producers.get(chain[-1].activations[0])):
        chain.append(operator)
        if operator.kind == "SPACE_TO_BATCH_ND":
            return chain[:0:-1] if _are_inverses(operator, last) else []
        if not _keeps_phases_apart(operator, last.inputs[1].size):
            break
    return []


def _are_inverses(first: Operator, last: Operator) -> bool:
    return (
        first.activations == first.inputs[:1]
        and last.activations == last.inputs[:1]
        and first.inputs[1].values.tolist() == last.inputs[1].values.tolist()
        and len(first.output.shape) == len(last.output.shape) == first.inputs[1].size + 2 <= 4
        and all(op.inputs[0].quantisation == op.output.quantisation for op in (first, last))
    )


def _keeps_phases_apart(operator: Operator, axes: int) -> bool:
    """Whether the operator does the same at every position, and mixes no images of the batch."""
    if len(operator.activations) != 1 or len(operator.outputs) != 1:
        return False
    x, y = operator.activations[0], operator.output
    if operator.kind in RESHAPES:
        along_one_axis = axes == 1 and all(len(t.shape) == 3 or 1 in t.shape[1:3] for t in (x, y))
        keeps_ends = len(y.shape) in (3, 4) and (x.shape[0], x.shape[-1]) == (y.shape[0], y.shape[-1])
        return x.quantisation == y.quantisation and keeps_ends and (x.shape == y.shape or along_one_axis)
    if operator.kind in CONVOLUTIONS:
        window = window_of(operator)
        is_plain = window.stride == window.dilation == (1, 1) and window.padding == ((0, 0), (0, 0))
        return x is operator.inputs[0] and is_plain
    by_channel = all(t is x or t.size == (t.shape or (1,))[-1] for t in operator.inputs)
    return operator.kind in UNARY | BINARY and by_channel and x.shape == y.shape


def _dilated(first: Operator, between: Sequence[Operator], last: Operator) -> list[Operator]:
    steps = [operator for operator in between if operator.kind not in RESHAPES]
    convolutions = [operator for operator in steps if operator.kind in CONVOLUTIONS]
    if not convolutions:
        return []
    x, out = first.inputs[0], Emitter(convolutions[0].output)
    block = first.inputs[1].values.tolist()
    widths = [tuple(pair) for pair in (first.inputs[2].values - last.inputs[2].values).tolist()]
    if len(block) == 1:
        sizes = [window_of(operator).source for operator in convolutions]
        across = all(rows == 1 for rows, _ in sizes)
        if not across and any(columns != 1 for _, columns in sizes):
            return []
        unit = 0 if across else 1
        block.insert(unit, 1)
        widths.insert(unit, (0, 0))
        x = out.reshape(x, (*x.shape[: unit + 1], 1, *x.shape[unit + 1 :]))
    for operator in steps:
        out.layer, same = operator.output, False
        if operator.kind in CONVOLUTIONS:
            window = replace(window_of(operator), dilation=tuple(block), source=(x.shape[1], x.shape[2]), same=True)
            same = operator is steps[0] and window.padding == tuple(widths)
        if operator is steps[0] and not same:
            x = out.pad(x, *widths)
        inputs = [x if tensor is operator.activations[0] else tensor for tensor in operator.inputs]
        if operator.kind not in CONVOLUTIONS:
            x = out.repeat(operator, inputs, x.shape)
            continue
        window = replace(window, source=(x.shape[1], x.shape[2]), same=same)
        rows, columns = np.where(np.equal(window.kernel, 1), 1, block).tolist()
        shape = (x.shape[0], *window.result, operator.output.shape[3])
        padding = PADDINGS["SAME" if same else "VALID"]
        x = out.repeat(operator, inputs, shape, padding=padding, dilationHFactor=rows, dilationWFactor=columns)
    return out.write_to(x, last.output) if x.size == last.output.size else []
