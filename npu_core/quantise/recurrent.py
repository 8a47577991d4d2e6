"""The integer forms of state: the fused LSTM operator, and resource variables."""

import math
from collections import defaultdict

import numpy as np

from npu_core.graph import Model, Operator, Quantisation, Tensor
from npu_core.quantise.kernels import is_real
from npu_core.quantise.ranges import Range, Ranges, hull, quantisation_for

_INT8 = np.dtype(np.int8)
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_OUTPUT_STATE, _CELL_STATE = 18, 19
_UNCLIPPED_CELL, _LARGEST_CELL = 32.0, 64.0
_GATE_SCALE = 2.0**-12

VariableName = tuple[object, object]


def integer_lstm(operator: Operator, x: Tensor, output: Tensor) -> Operator:
    """The LSTM from `x` to `output`, with 8-bit weights and a 16-bit cell whose scale is a power of two."""
    inputs = [x, *operator.inputs[1:]]
    for slot in (*_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS):
        real = operator.inputs[slot]
        q = quantisation_for((0.0, float(abs(real.values).max())), _INT8, symmetric=True)
        inputs[slot] = Tensor.constant(real.name, np.round(real.values / q.scale), _INT8, q)
    for slot, weights in zip(_BIASES, _INPUT_WEIGHTS, strict=True):
        real, q = operator.inputs[slot], Quantisation.of(x.q.scale * inputs[weights].q.scale)
        inputs[slot] = Tensor.constant(real.name, np.round(real.values / q.scale).clip(-(2**30), 2**30), np.int32, q)
    reach = min(max(operator.options.cellClip or _UNCLIPPED_CELL, 1.0), _LARGEST_CELL)
    cell = Quantisation.of(2.0 ** (math.ceil(math.log2(reach)) - 15))
    for slot, dtype, q in ((_OUTPUT_STATE, _INT8, output.q), (_CELL_STATE, np.dtype(np.int16), cell)):
        inputs[slot] = Tensor(inputs[slot].name, inputs[slot].shape, dtype, q, is_variable=True)
    integer = operator.like(inputs, [output])
    gate = {"shape": (0,), "dtype": np.int16, "quantisation": Quantisation.of(_GATE_SCALE)}
    integer.intermediates = [output.derive(f"gate_{number}", **gate) for number in range(4)]
    integer.intermediates.append(output.derive("hidden", shape=(0,)))
    return integer


def variable_ranges(model: Model, ranges: Ranges) -> dict[Operator, Range]:
    """For each read and write of a variable that can be quantised, the one range that they all share.

    A variable stays in float if another subgraph does more than to set it to a constant.
    """
    uses: dict[VariableName, list[tuple[Operator, Range | None]]] = defaultdict(list)
    for graph in model.subgraphs:
        handles = {op.output: op.options for op in graph.operators if op.kind == "VAR_HANDLE"}
        for operator in graph.operators:
            if operator.kind not in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                continue
            if operator.inputs[0] not in handles:  # it was passed in, and may be any variable
                return {}
            value = operator.output if operator.outputs else operator.inputs[1]
            span = ranges.get(value)
            if value.is_constant and is_real(value):
                span = float(value.values.min()), float(value.values.max())
            handle = handles[operator.inputs[0]]
            uses[handle.container, handle.sharedName].append((operator, span))
    found = {}
    for each in uses.values():
        spans = [span for _, span in each if span is not None]
        if len(spans) == len(each):
            found.update({operator: hull(spans) for operator, _ in each})
    return found
