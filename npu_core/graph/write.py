"""From a graph to a .tflite file's bytes."""

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from npu_core.graph.model import ABSENT, Array, Graph, Model, Operator, Signature, Tensor
from npu_core.graph.schema import (
    FILE_IDENTIFIER,
    OFFLINE_PLAN,
    OPAQUE,
    OPERATOR_CODES,
    OPTION_TYPES,
    OPTION_TYPES_2,
    TYPE_CODES,
    schema,
)

_BUFFER_ALIGNMENT = 16  # the schema asks for it, and the NPU's driver refuses a command stream without it
_LAST_ONE_BYTE_CODE = 127


def write_model(model: Model) -> bytes:
    return _Writer().write(model)


class _AlignedBuffer:
    def __init__(self, data: Array) -> None:
        self.data = data

    def Pack(self, builder: Any) -> int:
        builder.Prep(_BUFFER_ALIGNMENT, self.data.nbytes)
        vector = builder.CreateByteVector(self.data.tobytes())
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return int(schema.BufferEnd(builder))


class _Writer:
    def __init__(self) -> None:
        self.buffers: list[Any] = [schema.BufferT()]
        self.buffer_indices: dict[tuple[object, ...], int] = {}
        self.codes: dict[tuple[str, str | None, int], int] = {}

    def write(self, model: Model) -> bytes:
        stored = schema.ModelT()
        stored.version, stored.description = 3, model.description
        orders = [_tensor_order(graph) for graph in model.subgraphs]
        stored.subgraphs = [self.graph(graph, order) for graph, order in zip(model.subgraphs, orders, strict=True)]
        stored.signatureDefs = [
            _signature(entry, stored.subgraphs[entry.subgraph]) for entry in model.signatures
        ] or None
        renumbered = any(tuple(order) != graph.declared for graph, order in zip(model.subgraphs, orders, strict=True))
        stored.metadata = [
            self.metadata(name, value)
            for name, value in model.metadata.items()
            if not (renumbered and name == OFFLINE_PLAN)
        ] or None
        stored.operatorCodes = [_operator_code(*key) for key in self.codes]
        stored.buffers = self.buffers
        builder = flatbuffers.Builder(sum(buffer.data.nbytes for buffer in self.buffers[1:]) + 2**16)
        builder.Finish(stored.Pack(builder), FILE_IDENTIFIER)
        return bytes(builder.Output())

    def buffer(self, data: Array | None) -> int:
        """Tensors whose arrays are the same memory share a buffer."""
        if data is None:
            return 0
        layout = () if data.flags.c_contiguous else (data.shape, data.strides)
        index = self.buffer_indices.setdefault(
            (data.__array_interface__["data"][0], data.nbytes, layout), len(self.buffers)
        )
        if index == len(self.buffers):
            self.buffers.append(_AlignedBuffer(data))
        return index

    def metadata(self, name: str, value: bytes) -> Any:
        entry = schema.MetadataT()
        entry.name, entry.buffer = name, self.buffer(np.frombuffer(value, np.uint8))
        return entry

    def graph(self, graph: Graph, order: list[Tensor]) -> Any:
        index = {tensor: position for position, tensor in enumerate(order)} | {ABSENT: -1}
        stored = schema.SubGraphT()
        stored.name = graph.name
        stored.tensors = [self.tensor(tensor) for tensor in order]
        stored.inputs = [index[tensor] for tensor in graph.inputs]
        stored.outputs = [index[tensor] for tensor in graph.outputs]
        stored.operators = [self.operator(operator, index) for operator in graph.operators]
        return stored

    def tensor(self, tensor: Tensor) -> Any:
        stored = copy.copy(tensor.stored) or schema.TensorT()
        stored.name, stored.shape, stored.isVariable = tensor.name, list(tensor.shape), tensor.is_variable
        stored.shapeSignature = tensor.shape_signature and list(tensor.shape_signature)
        stored.buffer = self.buffer(tensor.data)
        if tensor.dtype != OPAQUE:
            stored.type = TYPE_CODES[np.dtype(tensor.dtype)]
            if tensor.data is not None and tensor.data.nbytes != tensor.nbytes:
                raise ValueError(f"{tensor!r} holds {tensor.data.dtype}{list(tensor.data.shape)}")
        if tensor.quantisation is not None:
            parameters = stored.quantization = copy.copy(stored.quantization) or schema.QuantizationParametersT()
            parameters.scale = np.asarray(tensor.q.scales, np.float32)
            parameters.zeroPoint = np.asarray(tensor.q.zero_points, np.int64)
            parameters.quantizedDimension = tensor.q.axis
        elif stored.quantization is not None and stored.quantization.scale is not None:
            stored.quantization = None
        return stored

    def operator(self, operator: Operator, index: dict[Tensor, int]) -> Any:
        stored = schema.OperatorT()
        stored.opcodeIndex = self.codes.setdefault(
            (operator.kind, operator.custom_code, operator.version), len(self.codes)
        )
        stored.inputs = [index[tensor] for tensor in operator.inputs]
        stored.outputs = [index[tensor] for tensor in operator.outputs]
        stored.intermediates = [index[tensor] for tensor in operator.intermediates] or None
        options = type(operator.options).__name__
        if options in OPTION_TYPES_2:
            stored.builtinOptions2Type, stored.builtinOptions2 = OPTION_TYPES_2[options], operator.options
        elif operator.options is not None:
            stored.builtinOptionsType, stored.builtinOptions = OPTION_TYPES[options], operator.options
        if operator.custom_options is not None:
            stored.customOptions = np.frombuffer(operator.custom_options, np.uint8)
        if operator.stored is not None:
            stored.customOptionsFormat = operator.stored.customOptionsFormat
            stored.mutatingVariableInputs = operator.stored.mutatingVariableInputs
        return stored


def _tensor_order(graph: Graph) -> list[Tensor]:
    wanted = dict.fromkeys((*graph.tensors(), *graph.unreferenced))
    return list(dict.fromkeys(tensor for tensor in graph.declared if tensor in wanted) | wanted)


def _operator_code(kind: str, custom_code: str | None, version: int) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = OPERATOR_CODES[kind] if kind in OPERATOR_CODES else int(kind.removeprefix("BUILTIN_"))
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_ONE_BYTE_CODE)
    code.customCode, code.version = custom_code, version
    return code


def _signature(signature: Signature, graph: Any) -> Any:
    def entries(named: Sequence[tuple[str, int]], edge: Sequence[int]) -> list[Any]:
        found = [schema.TensorMapT() for _ in named]
        for entry, (name, position) in zip(found, named, strict=True):
            entry.name, entry.tensorIndex = name, edge[position]
        return found

    stored = schema.SignatureDefT()
    stored.signatureKey, stored.subgraphIndex = signature.key, signature.subgraph
    stored.inputs, stored.outputs = entries(signature.inputs, graph.inputs), entries(signature.outputs, graph.outputs)
    return stored
