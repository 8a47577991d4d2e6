"""From a graph to a .tflite file's bytes. Each `table` call lists its fields in the schema's order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_core.graph.flat import Piece, finish, generated, integers, pieces, string, table, vector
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

_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT = 16  # the schema asks for it, and the NPU's driver refuses a command stream without it
_LAST_ONE_BYTE_CODE = 127
_NEW_TENSOR, _NEW_OPERATOR, _NO_RANGES = schema.TensorT(), schema.OperatorT(), schema.QuantizationParametersT()


def write_model(model: Model) -> bytes:
    return _Writer().write(model)


class _Writer:
    def __init__(self) -> None:
        self.buffers = [table()]
        self.buffer_indices: dict[tuple[object, ...], int] = {}
        self.codes: dict[tuple[str, str | None, int], int] = {}
        self.options: dict[tuple[object, ...], Piece] = {}
        self.quantisations: dict[tuple[int, int], Piece] = {}

    def write(self, model: Model) -> bytes:
        orders = [_tensor_order(graph) for graph in model.subgraphs]
        indices = [{tensor: position for position, tensor in enumerate(order)} | {ABSENT: -1} for order in orders]
        graphs = [self.graph(*parts) for parts in zip(model.subgraphs, orders, indices, strict=True)]
        renumbered = any(tuple(order) != graph.declared for graph, order in zip(model.subgraphs, orders, strict=True))
        metadata = [
            table(string(name), self.buffer(np.frombuffer(value, np.uint8)))
            for name, value in model.metadata.items()
            if not (renumbered and name == OFFLINE_PLAN)
        ]
        signatures = [_signature(s, model.subgraphs[s.subgraph], indices[s.subgraph]) for s in model.signatures]
        root = table(
            _SCHEMA_VERSION,
            pieces([_operator_code(*key) for key in self.codes]),
            pieces(graphs),
            string(model.description),
            pieces(self.buffers),
            None,
            pieces(metadata) if metadata else None,
            pieces(signatures) if signatures else None,
        )
        return finish(root, FILE_IDENTIFIER)

    def buffer(self, data: Array | None) -> int:
        """The index of the buffer that holds `data`. Tensors whose arrays are the same memory share one."""
        if data is None:
            return 0
        layout = () if data.flags.c_contiguous else (data.shape, data.strides)
        index = self.buffer_indices.setdefault((data.ctypes.data, data.nbytes, layout), len(self.buffers))
        if index == len(self.buffers):
            self.buffers.append(table(vector(data.tobytes(), data.nbytes, _BUFFER_ALIGNMENT)))
        return index

    def graph(self, graph: Graph, order: list[Tensor], index: dict[Tensor, int]) -> Piece:
        return table(
            pieces([self.tensor(tensor) for tensor in order]),
            integers([index[tensor] for tensor in graph.inputs]),
            integers([index[tensor] for tensor in graph.outputs]),
            pieces([self.operator(operator, index) for operator in graph.operators]),
            string(graph.name),
        )

    def tensor(self, tensor: Tensor) -> Piece:
        stored, opaque = tensor.stored or _NEW_TENSOR, tensor.dtype == OPAQUE
        if tensor.data is not None and not opaque and tensor.data.nbytes != tensor.nbytes:
            raise ValueError(f"{tensor!r} holds {tensor.data.dtype}{list(tensor.data.shape)}")
        return table(
            integers(tensor.shape) if tensor.shape or stored.shape is not None or not tensor.stored else None,
            stored.type if opaque else TYPE_CODES[np.dtype(tensor.dtype)],
            self.buffer(tensor.data),
            string(tensor.name),
            self.quantisation(tensor, stored.quantization),
            tensor.is_variable,
            stored.sparsity and generated(stored.sparsity),
            integers(tensor.shape_signature) if tensor.shape_signature else None,
            stored.hasRank,
            pieces([generated(variant) for variant in stored.variantTensors]) if stored.variantTensors else None,
        )

    def quantisation(self, tensor: Tensor, stored: Any) -> Piece | None:
        ours, ranges = tensor.quantisation, stored or _NO_RANGES
        if ours is None and stored is None:
            return None
        key = (id(ours), id(ranges))
        if key not in self.quantisations:
            self.quantisations[key] = table(
                _numbers(ranges.min, "<f4"),
                _numbers(ranges.max, "<f4"),
                _numbers(ours and ours.scales, "<f4"),
                _numbers(ours and ours.zero_points, "<i8"),
                ranges.detailsType,
                ranges.details and generated(ranges.details),
                ours.axis if ours else None,
            )
        return self.quantisations[key]

    def operator(self, operator: Operator, index: dict[Tensor, int]) -> Piece:
        stored, custom, name = (
            operator.stored or _NEW_OPERATOR,
            operator.custom_options,
            type(operator.options).__name__,
        )
        options = self.packed_options(operator.options)
        second = name in OPTION_TYPES_2
        return table(
            self.codes.setdefault((operator.kind, operator.custom_code, operator.version), len(self.codes)),
            integers([index[tensor] for tensor in operator.inputs]),
            integers([index[tensor] for tensor in operator.outputs]),
            *((OPTION_TYPES[name], options) if options and not second else (None, None)),
            None if custom is None else vector(custom, len(custom), _BUFFER_ALIGNMENT),
            stored.customOptionsFormat,
            _numbers(stored.mutatingVariableInputs, "?"),
            integers([index[tensor] for tensor in operator.intermediates]) if operator.intermediates else None,
            *((None, None, OPTION_TYPES_2[name], options) if second else ()),
        )

    def packed_options(self, options: Any) -> Piece | None:
        if options is None:
            return None
        values = (tuple(value) if isinstance(value, list | np.ndarray) else value for value in vars(options).values())
        key = (type(options), *values)
        if key not in self.options:
            self.options[key] = generated(options)
        return self.options[key]


def _numbers(values: Any, dtype: str) -> Piece | None:
    if values is None:
        return None
    array = np.asarray(values, dtype)
    return vector(array.tobytes(), array.size, max(array.itemsize, 4))


def _tensor_order(graph: Graph) -> list[Tensor]:
    wanted = dict.fromkeys((*graph.tensors(), *graph.unreferenced))
    return list(dict.fromkeys(tensor for tensor in graph.declared if tensor in wanted) | wanted)


def _operator_code(kind: str, custom_code: str | None, version: int) -> Piece:
    code = OPERATOR_CODES[kind] if kind in OPERATOR_CODES else int(kind.removeprefix("BUILTIN_"))
    return table(min(code, _LAST_ONE_BYTE_CODE), string(custom_code), 0 if version == 1 else version, code)


def _signature(signature: Signature, graph: Graph, index: dict[Tensor, int]) -> Piece:
    def entries(named: Sequence[tuple[str, int]], edge: Sequence[Tensor]) -> Piece:
        return pieces([table(string(name), index[edge[position]]) for name, position in named])

    inputs, outputs = entries(signature.inputs, graph.inputs), entries(signature.outputs, graph.outputs)
    return table(inputs, outputs, string(signature.key), None, signature.subgraph)
