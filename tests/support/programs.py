"""Small ExecuTorch programs, made on the spot."""

from dataclasses import replace
from functools import cache

import numpy as np

from npu_core.executorch.lower import lower
from npu_core.executorch.program import KernelCall, Place, Program, TensorValue, tensors_in
from npu_core.graph import Operator, Tensor, read_model, write_model
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_core.vela.compiled import read_compiled
from tests.support.builder import GraphBuilder
from tests.support.models import classifier


def with_float_edges(model):
    parsed = read_model(model)
    graph, real = parsed.graph, np.dtype(np.float32)
    inputs, outputs = (
        [Tensor(f"real {t.name}", t.shape, real) for t in side] for side in (graph.inputs, graph.outputs)
    )
    graph.operators[:0] = [Operator("QUANTIZE", [a], [b]) for a, b in zip(inputs, graph.inputs, strict=True)]
    graph.operators += [Operator("DEQUANTIZE", [a], [b]) for a, b in zip(graph.outputs, outputs, strict=True)]
    graph.inputs, graph.outputs = inputs, outputs
    return write_model(parsed)


def two_in_two_out(seed=0):
    builder = GraphBuilder(seed=seed)
    a, b = builder.conv(builder.input((1, 8, 8, 4)), 8), builder.conv(builder.input((1, 6, 6, 3)), 5)
    return builder.build(builder.depthwise(b), builder.conv(a, 3, stride=2))


def two_delegates():
    """Two convolutions, with a conversion to float and back between them."""
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 8, 8, 4)), 8)
    real = Tensor("real", x.shape, np.dtype(np.float32))
    builder.graph.operators.append(Operator("DEQUANTIZE", [x], [real]))
    return builder.build(builder.conv(builder.operator("QUANTIZE", [real], x.shape), 8), real)


@cache
def lowered(model=None, target="ethos-u55-128"):
    build = Compiler(resolve_target(target)).compile(model or classifier(), VelaOptions())
    return lower(read_compiled(build.compiled))


def value(*sizes, dtype="float32", order=None, data=None):
    return TensorValue(np.dtype(dtype), sizes, order or tuple(range(len(sizes))), data=data)


def one_kernel(name, *arguments):
    """A program whose last argument is its output, and whose other tensors, unless constant, are its inputs."""
    computed = [tensor for tensor in tensors_in(arguments) if tensor.data is None]
    placed = {tensor: replace(tensor, place=Place(1, 4096 * at)) for at, tensor in enumerate(computed)}

    def mapped(item):
        return tuple(map(mapped, item)) if isinstance(item, tuple) else placed.get(item, item)

    *inputs, output = placed.values()
    return Program(tuple(inputs), (output,), (KernelCall(name, (*mapped(arguments), output)),), (4096 * len(placed),))
