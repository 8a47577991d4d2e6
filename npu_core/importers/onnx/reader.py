"""Reads an ONNX model as nodes whose inputs are positional arguments, and whose attributes are keywords."""

import re
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from npu_core.graph import Array
from npu_core.importers.onnx.dialect import DIALECT, WANTS_OPSET, WANTS_OUTPUT_COUNT
from npu_core.importers.onnx.file import damaged, load_model
from npu_core.importers.onnx.oracle import open_oracle
from npu_core.importers.onnx.tensors import numpy_type
from npu_core.importers.source import Block, Node, Ref, SourceInput, SourceModel, references
from npu_core.support import limits
from npu_core.support.errors import InputError

_OLDEST_OPSET = 7
_STANDARD_DOMAINS = ("", "ai.onnx")
_GENERATED_NAME = re.compile(r"|n\d+(_\d+)?|node_\w+|[A-Z][A-Za-z]*_\d+")
_WEIGHTS = re.compile(r"(.+)\.weight(_quantized|_DequantizeLinear_Output)?")


def read_onnx(path: Path) -> SourceModel:
    model = load_model(path)
    opset = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=None)
    if opset is not None and opset < _OLDEST_OPSET:
        raise InputError(f"{path} has ONNX opset {opset}; the oldest that is read is {_OLDEST_OPSET}. Export it again.")
    if len(model.graph.node) > limits.MAX_OPERATORS:
        raise InputError(f"{path} has {len(model.graph.node):,} nodes; the limit is {limits.MAX_OPERATORS:,}.")
    try:
        if model.functions:
            from onnx import inliner

            model = inliner.inline_local_functions(model)
        body = _block(model.graph, opset or _OLDEST_OPSET)
        inputs = [_input(value) for value in model.graph.input if value.name not in body.values]
        names = [_text(value.name) for value in model.graph.output]
    except (ValueError, TypeError, KeyError, RuntimeError, onnx.checker.ValidationError) as error:
        raise damaged(path, error) from error
    return SourceModel(inputs, body, names, DIALECT, partial(open_oracle, model, [each.name for each in inputs]))


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name.decode() if isinstance(name, bytes) else name


def _input(value: onnx.ValueInfoProto) -> SourceInput:
    declared = value.type.tensor_type
    if not value.type.HasField("tensor_type"):
        raise InputError(f"The model's input {value.name} is not a tensor.")
    shape = tuple(
        axis.dim_value if axis.dim_value > 0 else _text(axis.dim_param).strip("?") for axis in declared.shape.dim
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    return SourceInput(_text(value.name), shape if declared.HasField("shape") else None, dtype)


def _array(tensor: onnx.TensorProto) -> Array:
    return np.asarray(numpy_helper.to_array(tensor), numpy_type(tensor.data_type))


def _block(graph: onnx.GraphProto, opset: int) -> Block:
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
    nodes = [_node(node, opset) for node in graph.node]
    return Block(_in_order(nodes), [Ref(value.name) for value in graph.output], constants)


def _node(node: onnx.NodeProto, opset: int) -> Node:
    kind = _text(node.op_type) if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    keywords = {_text(attribute.name): _attribute(attribute, opset) for attribute in node.attribute}
    if kind in WANTS_OPSET:
        keywords["opset"] = opset
    if kind in WANTS_OUTPUT_COUNT:
        keywords["count"] = len(node.output)
    arguments = [Ref(name) if name else None for name in node.input]
    return Node(kind, _layer_name(node), arguments, keywords, list(node.output))


def _attribute(attribute: onnx.AttributeProto, opset: int) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return _array(value)
        if isinstance(value, onnx.GraphProto):
            return _block(value, opset)
        if isinstance(value, list):
            return [plain(each) for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(onnx.helper.get_attribute_value(attribute))


def _layer_name(node: onnx.NodeProto) -> str:
    """The node's name or, if an exporter only numbered it, the module that its weights or it came from."""
    name = _text(node.name)
    if not _GENERATED_NAME.fullmatch(name):
        return name
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), "")
    modules = [scope for scope in re.findall(r"'([^']*)'", _text(scopes))[:-1] if scope]
    weights = [found[1] for each in node.input[1:] if (found := _WEIGHTS.fullmatch(_text(each)))]
    numbered = "" if name[1:2].isdigit() else name  # its result's name says more than "n7"
    return next(filter(None, [*weights, *modules[-1:], numbered, *map(_text, node.output)]), node.op_type)


def _in_order(nodes: list[Node]) -> list[Node]:
    """The format asks for nodes in running order, but graph editors often append them, and onnxruntime accepts that."""
    writers = {name: place for place, node in enumerate(nodes) for name in node.outputs if name}
    needs = {place: {writers[name] for name in references(node) if name in writers} for place, node in enumerate(nodes)}
    if all(earlier < place for place, before in needs.items() for earlier in before):
        return nodes
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]
