"""From a .tflite file's bytes to a checked graph."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from npu_core.graph.model import ABSENT, Array, Graph, Model, Operator, Quantisation, Signature, Tensor
from npu_core.graph.schema import DTYPES, FILE_IDENTIFIER, OPAQUE, OPERATOR_KINDS, TYPE_NAMES, schema
from npu_core.support import limits
from npu_core.support.errors import InputError


def is_tflite(head: bytes) -> bool:
    return head[4:8] == FILE_IDENTIFIER


def read_model(data: bytes) -> Model:
    """A model of the caller's own, free to be rewritten."""
    return _parsed(bytes(data)).copy()


@lru_cache(maxsize=4)  # every stage reads the same few files, and a copy takes a tenth of the time
def _parsed(data: bytes) -> Model:
    if not is_tflite(data):
        raise InputError("This is not a TensorFlow Lite model: its header does not say TFL3.")
    try:
        _check_counts(data)
        return _model(schema.ModelT.InitFromPackedBuf(data, 0), data)
    except (struct.error, IndexError, KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(f"The model is damaged or truncated ({error}). Export or copy it again.") from error


def _check_counts(data: bytes) -> None:
    root = schema.Model.GetRootAs(data, 0)
    graphs = [root.Subgraphs(index) for index in range(root.SubgraphsLength())]
    if not graphs:
        raise ValueError("it has no graph")
    for what, count, limit in (
        ("bytes", len(data), limits.MAX_MODEL_BYTES),
        ("operators", sum(graph.OperatorsLength() for graph in graphs), limits.MAX_OPERATORS),
        ("tensors", sum(graph.TensorsLength() for graph in graphs), limits.MAX_TENSORS),
    ):
        if count > limit:
            raise InputError(f"The model has {count:,} {what}; the limit is {limit:,}.")


def _model(stored: Any, data: bytes) -> Model:
    if stored.externalBuffers:
        raise InputError("The model keeps weights in other files. Export it as one file.")
    buffers = [_outside(data, b.offset, b.size) if b.offset > 1 else b.data for b in stored.buffers or ()]
    graphs = [_graph(graph, stored.operatorCodes, buffers, data) for graph in stored.subgraphs]
    metadata = {
        _text(entry.name): b"" if buffers[entry.buffer] is None else bytes(buffers[entry.buffer])
        for entry in stored.metadata or ()
    }
    signatures = [_signature(entry, graphs[entry.subgraphIndex]) for entry in stored.signatureDefs or ()]
    return Model(graphs, signatures, metadata, _text(stored.description) or None)


def _outside(data: bytes, offset: int, size: int) -> Array:
    """A buffer that lies after the flatbuffer, as in large files."""
    return np.frombuffer(data, np.uint8, size, offset)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _integers(values: Array | None) -> list[int]:
    return [] if values is None else list(values.tolist())


def _graph(stored: Any, codes: Sequence[Any], buffers: Sequence[Array | None], data: bytes) -> Graph:
    tensors = [_tensor(entry, buffers[entry.buffer] if entry.buffer else None) for entry in stored.tensors or ()]

    def pick(indices: Array | None, optional: bool = False) -> list[Tensor]:
        found = _integers(indices)
        if any(not -optional <= index < len(tensors) for index in found):
            raise ValueError("it refers to a tensor that it does not have")
        return [tensors[index] if index >= 0 else ABSENT for index in found]

    operators = []
    for entry in stored.operators or ():
        code = codes[entry.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        custom = entry.customOptions
        if entry.largeCustomOptionsOffset > 1:
            custom = _outside(data, entry.largeCustomOptionsOffset, entry.largeCustomOptionsSize)
        operators.append(
            Operator(
                OPERATOR_KINDS.get(number, f"BUILTIN_{number}"),
                pick(entry.inputs, optional=True),
                pick(entry.outputs),
                entry.builtinOptions or entry.builtinOptions2,
                code.version,
                _text(code.customCode) or None,
                None if custom is None else bytes(custom),
                pick(entry.intermediates),
                entry,
            )
        )
    name = None if stored.name is None else _text(stored.name)
    graph = Graph(pick(stored.inputs), pick(stored.outputs), operators, name, tuple(tensors))
    used = set(graph.tensors())
    graph.unreferenced = tuple(tensor for tensor in tensors if tensor not in used)
    return graph


def _tensor(stored: Any, buffer: Array | None) -> Tensor:
    if stored.type not in TYPE_NAMES:
        raise ValueError(f"a tensor has the unknown type {stored.type}")
    shape = tuple(_integers(stored.shape))
    tensor = Tensor(_text(stored.name), shape, DTYPES.get(stored.type, OPAQUE), stored=stored)
    if len(shape) > limits.MAX_RANK or min(shape, default=0) < 0:
        raise InputError(
            f"Tensor {tensor.name!r} has the shape {list(shape[:12])}. Export the model with fixed shapes."
        )
    if tensor.nbytes > limits.MAX_TENSOR_BYTES:
        raise InputError(
            f"Tensor {tensor.name!r} of shape {list(shape)} takes {tensor.nbytes:,} bytes; "
            f"the limit is {limits.MAX_TENSOR_BYTES:,}."
        )
    tensor.is_variable = bool(stored.isVariable)
    tensor.shape_signature = tuple(_integers(stored.shapeSignature)) or None
    tensor.quantisation = _quantisation(stored.quantization, shape)
    if buffer is not None and len(buffer):
        if tensor.dtype == OPAQUE or stored.sparsity is not None:
            tensor.dtype, tensor.data = OPAQUE, buffer
        elif len(buffer) != tensor.nbytes:
            raise ValueError(f"tensor {tensor.name!r} needs {tensor.nbytes:,} bytes and has {len(buffer):,}")
        else:
            tensor.data = buffer.view(tensor.dtype).reshape(shape)
    return tensor


def _quantisation(stored: Any, shape: tuple[int, ...]) -> Quantisation | None:
    if stored is None or stored.scale is None or not len(stored.scale):
        return None
    zero_points = stored.zeroPoint if stored.zeroPoint is not None and len(stored.zeroPoint) else 0
    # Old converters gave 1-D biases the axis of their weights, which LiteRT refuses.
    return Quantisation.of(stored.scale, zero_points, stored.quantizedDimension if len(shape) != 1 else 0)


def _signature(stored: Any, graph: Graph) -> Signature:
    def positions(entries: Sequence[Any] | None, edge: list[Tensor]) -> tuple[tuple[str, int], ...]:
        named = [(_text(entry.name), graph.declared[entry.tensorIndex]) for entry in entries or ()]
        return tuple((name, edge.index(tensor)) for name, tensor in named if tensor in edge)

    key = _text(stored.signatureKey) or None
    return Signature(
        key, stored.subgraphIndex, positions(stored.inputs, graph.inputs), positions(stored.outputs, graph.outputs)
    )
