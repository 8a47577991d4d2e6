"""Turns Vela's compiled model into an ExecuTorch program. The command streams and weights are kept byte for byte."""

from collections.abc import Iterator, Sequence

import numpy as np

from npu_core.executorch.delegate import ALIGNMENT, EDGE_RANK, INPUT_TYPES, Delegate, Edge
from npu_core.executorch.program import (
    SCALAR_TYPE_CODES,
    DelegateCall,
    Instruction,
    KernelCall,
    Place,
    Program,
    TensorValue,
)
from npu_core.graph import Graph, Operator, Tensor
from npu_core.support.integers import round_up
from npu_core.vela.compiled import CompiledModel, NpuCall

_CONVERTED_TYPES = ("int8", "uint8", "int16")
_CONVERSIONS = {
    "QUANTIZE": "quantized_decomposed::quantize_per_tensor.out",
    "DEQUANTIZE": "quantized_decomposed::dequantize_per_tensor.out",
}


def obstacles(compiled: CompiledModel) -> list[tuple[Operator, str]]:
    """The operators that keep a model from becoming a program, each with the reason."""
    on_cpu = [(op, f"{op.label} is left on the CPU") for op in compiled.cpu_operators if _integer_side(op) is None]
    return on_cpu + [(call.operator, reason) for call in compiled.calls for reason in _call_obstacles(call, compiled)]


def _call_obstacles(call: NpuCall, compiled: CompiledModel) -> Iterator[str]:
    if not call.payload.startswith(b"COP1"):
        yield "the command stream is not in the COP1 format"
    if any(tensor.is_variable for tensor in call.inputs + call.operator.outputs):
        yield "the NPU keeps state between inferences"
    elif not all(tensor in compiled.arena_offsets for tensor in call.inputs + call.operator.outputs):
        yield "an input or output of the NPU is not in Vela's arena"
    for tensor in call.inputs:
        if tensor.dtype.name not in INPUT_TYPES:
            yield f"the NPU takes {tensor.name!r} as {tensor.dtype}"


def _integer_side(operator: Operator) -> Tensor | None:
    """The integer tensor of a conversion from or to float that ExecuTorch has a kernel for."""
    if operator.kind not in _CONVERSIONS:
        return None
    ends = (operator.inputs[0], operator.output)
    real, stored = ends if operator.kind == "QUANTIZE" else ends[::-1]
    has_one_scale = stored.quantisation is not None and not stored.q.per_channel
    return stored if real.dtype == np.float32 and stored.dtype.name in _CONVERTED_TYPES and has_one_scale else None


def lower(compiled: CompiledModel) -> Program:
    """The program for a model that has no `obstacles`."""
    graph, calls = compiled.model.graph, {call.operator: call for call in compiled.calls}
    steps = [(calls[op].inputs if op in calls else op.inputs[:1], op.outputs) for op in graph.operators]
    offsets = _plan(graph, steps)
    values = {
        tensor: TensorValue(
            tensor.dtype,
            tensor.shape,
            tuple(range(len(tensor.shape))),
            None if tensor.is_constant else Place(1, offsets[tensor]),
            tensor.values.tobytes() if tensor.is_constant else None,
        )
        for tensor in (*graph.inputs, *(t for reads, writes in steps for t in (*reads, *writes)), *graph.outputs)
    }
    instructions: list[Instruction] = []
    for operator, (reads, writes) in zip(graph.operators, steps, strict=True):
        sources, results = [values[t] for t in reads], [values[t] for t in writes]
        if operator in calls:
            instructions.append(DelegateCall(_delegate(calls[operator], compiled), sources, results))
        else:
            instructions.append(_conversion(operator, sources[0], results[0]))
    planned_bytes = max((offset + round_up(t.nbytes, ALIGNMENT) for t, offset in offsets.items()), default=0)
    inputs, outputs = (tuple(values[t] for t in side) for side in (graph.inputs, graph.outputs))
    return Program(inputs, outputs, tuple(instructions), (planned_bytes,), _edge_constants(graph))


def _plan(graph: Graph, steps: Sequence[tuple[list[Tensor], list[Tensor]]]) -> dict[Tensor, int]:
    """Offsets in one buffer: the largest tensor first, each at the lowest place that is free for its whole life."""
    timeline = [graph.inputs, *([*reads, *writes] for reads, writes in steps), graph.outputs]
    lives: dict[Tensor, tuple[int, int]] = {}
    for time, tensors in enumerate(timeline):
        lives |= {t: (lives.get(t, (time,))[0], time) for t in tensors if not t.is_constant}
    offsets: dict[Tensor, int] = {}
    for tensor in sorted(lives, key=lambda t: -t.nbytes):
        (first, last), offset = lives[tensor], 0
        for other in sorted(offsets, key=offsets.__getitem__):
            if lives[other][0] <= last and first <= lives[other][1] and offsets[other] < offset + tensor.nbytes:
                offset = max(offset, offsets[other] + round_up(other.nbytes, ALIGNMENT))
        offsets[tensor] = offset
    return offsets


def _delegate(call: NpuCall, compiled: CompiledModel) -> Delegate:
    def edge(tensor: Tensor) -> Edge:
        shape = tensor.shape if len(tensor.shape) <= EDGE_RANK else (tensor.size,)
        return Edge(shape, tensor.dtype.itemsize, compiled.arena_offsets[tensor])

    inputs, outputs = tuple(map(edge, call.inputs)), tuple(map(edge, call.operator.outputs))
    scratch_bytes = max(call.scratch.nbytes, *(edge.offset + edge.nbytes for edge in inputs + outputs))
    weights = b"" if call.constants.data is None else call.constants.values.tobytes()
    return Delegate(call.payload, weights, round_up(scratch_bytes, ALIGNMENT), inputs, outputs)


def _conversion(operator: Operator, source: TensorValue, result: TensorValue) -> KernelCall:
    stored = _integer_side(operator)
    assert stored is not None
    out_type = (None,) if operator.kind == "DEQUANTIZE" else ()
    arguments = (source, *_quantisation(stored).values(), *out_type, result, result)
    return KernelCall(_CONVERSIONS[operator.kind], arguments)


def _quantisation(tensor: Tensor) -> dict[str, int | float]:
    """A tensor's quantisation, under ExecuTorch's names and in the order of its kernels' arguments."""
    limits = np.iinfo(tensor.dtype)
    return {
        "scale": tensor.q.scale,
        "zp": tensor.q.zero_point,
        "quant_min": int(limits.min),
        "quant_max": int(limits.max),
        "dtype": SCALAR_TYPE_CODES[tensor.dtype],
    }


def _edge_constants(graph: Graph) -> dict[str, int | float]:
    """The methods, such as `input0_scale`, that ExecuTorch's own export adds for integer inputs and outputs."""
    return {
        f"{side}{position}_{name}": number
        for side, tensors in (("input", graph.inputs), ("output", graph.outputs))
        for position, tensor in enumerate(tensors)
        if tensor.quantisation and tensor.dtype.kind in "iu"
        for name, number in _quantisation(tensor).items()
    }
