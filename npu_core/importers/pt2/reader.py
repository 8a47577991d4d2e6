"""Reads a torch.export program as nodes with the arguments of their ATen calls."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from npu_core.importers.pt2.archive import Archive, numpy_type
from npu_core.importers.pt2.dialect import DIALECT
from npu_core.importers.pt2.mutation import without_mutation
from npu_core.importers.source import Block, Node, Ref, SourceInput, SourceModel, live_nodes, references
from npu_core.support import limits
from npu_core.support.errors import InputError

_SCHEMA_MAJOR = 8
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_PLACEMENT = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory"})
_MAYBE_COPIES = frozenset({"flatten", "reshape", "reshape_as"})
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, KeyError, IndexError, TypeError, AttributeError, OverflowError),
)


def read_pt2(path: Path) -> SourceModel:
    try:
        with zipfile.ZipFile(path) as file:
            return _model(Archive(path, file))
    except _DAMAGE as error:
        raise InputError(
            f"{path} is a damaged torch.export file ({type(error).__name__}: {error}). Copy or export it again."
        ) from error


def _model(archive: Archive) -> SourceModel:
    program = archive.program
    if (major := program["schema_version"]["major"]) != _SCHEMA_MAJOR:
        raise InputError(
            f"{archive.path} has version {major} of torch.export's schema, and only version {_SCHEMA_MAJOR} is read. "
            "Export the model with PyTorch 2.9 to 2.13, or to ONNX."
        )
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
    inputs, stored = [], {}
    for kind, spec in map(_only, signature["input_specs"]):
        if kind in _STORED:
            stored[spec["arg"]["name"]] = spec[_STORED[kind]]
        elif kind == "user_input" and isinstance(value := _argument(spec["arg"]), Ref):
            if value.name not in graph["tensor_values"]:
                raise InputError(f"The model's input {value.name} is a free number. Export it as a constant.")
            inputs.append(_input(value.name, graph["tensor_values"][value.name], program["range_constraints"]))
    outputs = [_only(spec) for spec in signature["output_specs"]]
    results = [spec["arg"] for kind, spec in outputs if kind == "user_output" and "as_none" not in spec["arg"]]
    body, written = _block({**graph, "outputs": results})
    used = set(references([*live_nodes(body), *body.results]))
    state = [spec["buffer_name"] for kind, spec in outputs if kind == "buffer_mutation"]
    if state := state + [stored[name] for name in stored if name in written and name in used]:
        raise InputError(
            f"The model changes its buffers as it runs: {', '.join(state[:5])}. Call model.eval() before exporting. "
            "If it keeps state between inferences, make that an input and an output."
        )
    values = {name: archive.tensor(stored[name]) for name in stored if name in used}
    return SourceModel(inputs, replace(body, values=values), [None] * len(results), DIALECT)


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    [(kind, value)] = union.items()
    return kind, value


def _input(name: str, meta: Any, ranges: Mapping[str, Any]) -> SourceInput:
    shape: list[int | str] = []
    allowed = {}
    for axis, (kind, size) in enumerate(map(_only, meta["sizes"])):
        symbol = re.match(r"Symbol\('(\w+)'", size["expr_str"]) if kind == "as_expr" else None
        shape.append(int(size) if kind == "as_int" else symbol[1] if symbol else "")
        if symbol and (ends := ranges.get(symbol[1])):
            least = ends["min_val"] or 0  # export traces with 2 or more, and holds for 1 as well
            allowed[axis] = range(least if least > 2 else 1, (ends["max_val"] or limits.MAX_TENSOR_BYTES) + 1)
    return SourceInput(name, tuple(shape), numpy_type(meta["dtype"]), allowed)


def _block(graph: Any) -> tuple[Block, set[str]]:
    """A graph, and the names of the tensors that it wrote in place."""
    if len(graph["nodes"]) > limits.MAX_OPERATORS:
        raise InputError(f"The model has {len(graph['nodes']):,} nodes; the limit is {limits.MAX_OPERATORS:,}.")
    metas = graph["tensor_values"]
    nodes = [_node(node, metas) for node in graph["nodes"]]
    nodes, results, written = without_mutation(nodes, [_argument(each) for each in graph["outputs"]])
    shapes = {name: shape for name, meta in metas.items() if (shape := _fixed(meta["sizes"])) is not None}
    parameters = [getattr(_argument(each), "name", "") for each in graph["inputs"]]
    return Block(nodes, results, {}, parameters, shapes), written


def _fixed(sizes: Any) -> tuple[int, ...] | None:
    return tuple(size["as_int"] for size in sizes) if all("as_int" in size for size in sizes) else None


def _node(node: Any, metas: Mapping[str, Any]) -> Node:
    space, _, name = node["target"].removeprefix("torch.ops.").partition(".")
    name = name.partition(".")[0]  # overloads differ in their arguments, which the operators tell apart
    arguments = [_argument(each["arg"]) for each in node["inputs"] if each.get("kind") != 2]
    keywords = {
        each["name"]: _argument(each["arg"])
        for each in node["inputs"]
        if each.get("kind") == 2 and each["name"] not in _PLACEMENT
    }
    results = [_argument(each) for each in node["outputs"]]
    outputs = [getattr(each, "name", "") for part in results for each in (part if isinstance(part, list) else [part])]
    if space == "aten" and arguments and outputs and getattr(arguments[0], "name", "") in metas and outputs[0] in metas:
        before, after = metas[arguments[0].name], metas[outputs[0]]
        is_unchanged = all(before[field] == after[field] for field in ("dtype", "strides"))
        if name in ("contiguous", "to", "type_as") and is_unchanged and not keywords.get("copy"):
            name, arguments, keywords = "alias", arguments[:1], {}
        elif name in _MAYBE_COPIES and _is_contiguous(after) and not _is_contiguous(before):
            name += "_copy"
    kind = name if space == "aten" else f"{space}.{name}"
    return Node(kind, _layer_name(node["metadata"], outputs[0] if outputs else kind), arguments, keywords, outputs)


def _is_contiguous(meta: Any) -> bool:
    """Judged by the sizes that the model was traced with."""
    expected = 1
    for axis in reversed(range(len(meta["sizes"]))):
        size, stride = (
            each["as_int"] if "as_int" in each else (each["as_expr"].get("hint") or {}).get("as_int", 0)
            for each in (meta["sizes"][axis], meta["strides"][axis])
        )
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _layer_name(metadata: Mapping[str, str], result: str) -> str:
    """The path of the innermost module; for a function that the user's own module calls, the result's name too."""
    _, module, module_type, *_ = [*metadata.get("nn_module_stack", "").rpartition(";")[2].split(","), "", ""]
    if module and module_type.startswith("torch.nn."):
        return module
    return f"{module}.{result}" if module else result


def _argument(union: Mapping[str, Any]) -> Any:
    kind, value = _only(union)
    if kind in ("as_none", "as_device", "as_layout", "as_memory_format"):
        return None
    if kind in ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"):
        return _argument(value)
    if kind in ("as_sym_ints", "as_sym_floats", "as_sym_bools", "as_optional_tensors"):
        return [_argument(each) for each in value]
    readers: dict[str, Any] = {
        "as_name": Ref,
        "as_tensor": lambda tensor: Ref(tensor["name"]),
        "as_tensors": lambda tensors: [Ref(tensor["name"]) for tensor in tensors],
        "as_float": float,  # infinity is written as text
        "as_floats": lambda numbers: [float(number) for number in numbers],
        "as_scalar_type": numpy_type,
        "as_graph": lambda argument: _block(argument["graph"])[0],
    }
    return readers[kind](value) if kind in readers else value
