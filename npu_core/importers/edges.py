"""Lowers a whole source model, deciding how its inputs are laid out and giving its outputs the file's shapes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npu_core.graph import Graph, Tensor, layer_name
from npu_core.graph.operators import POOLS, WEIGHTED
from npu_core.importers.check import Port
from npu_core.importers.fusion import fuse
from npu_core.importers.interpreter import Interpreter
from npu_core.importers.lowering.layout import NHWC, view_of
from npu_core.importers.lowering.realise import realise
from npu_core.importers.lowering.view import Grid, Lowering, Unsupported, View
from npu_core.importers.shapes import Shape
from npu_core.importers.source import SourceInput, SourceModel
from npu_core.support.errors import InputError

_MOST_COLOURS = 4
_LAYERS = WEIGHTED | POOLS | {"BATCH_MATMUL"}


@dataclass(frozen=True)
class Lowered:
    """A float graph, which still holds a quantised file's roundings."""

    graph: Graph
    out: Lowering
    inputs: list[Port]
    outputs: list[Port]


def lower(source: SourceModel, shapes: Sequence[Shape]) -> Lowered:
    """An input of four axes is taken to be NCHW unless its shape, or the way that the first layers read it, says no."""
    images = {place for place, shape in enumerate(shapes) if len(shape) == 4}
    nchw = {place for place in images if not shapes[place][3] <= _MOST_COLOURS < shapes[place][1]}
    lowered = _lower(source, shapes, nchw)
    if doubted := images & _transposed_inputs(lowered.graph):
        other = _lower(source, shapes, nchw ^ doubted)
        return other if doubted.isdisjoint(_transposed_inputs(other.graph)) else lowered
    return lowered


def _transposed_inputs(graph: Graph) -> set[int]:
    """The inputs that a first layer reads through a transpose."""
    paths = {tensor: {(place, False)} for place, tensor in enumerate(graph.inputs)}
    found: set[int] = set()
    for operator in graph.operators:
        before = {path for tensor in operator.inputs for path in paths.get(tensor, ())}
        if operator.kind in _LAYERS:
            found.update(place for place, is_transposed in before if is_transposed)
        else:
            paths[operator.output] = {(place, moved or operator.kind == "TRANSPOSE") for place, moved in before}
    return found


def _lower(source: SourceModel, shapes: Sequence[Shape], nchw: Collection[int]) -> Lowered:
    out = Lowering()
    views = [_input(out, each, shapes[place], place in nchw) for place, each in enumerate(source.inputs)]
    named = {each.name: view for each, view in zip(source.inputs, views, strict=True)}
    results = Interpreter(out, source.dialect).results(source.body, named)
    graph = Graph([view.tensor for view in views], [], out.operators)
    if not any(isinstance(result, View) for result in results):
        raise InputError("None of the model's outputs depends on its inputs.")
    for result in results:
        graph.outputs.append(_output(out, result, graph))
    fuse(graph, out)
    if out.grids:  # an 8-bit input is exact as it is
        for view in views:
            if view.stored_as:
                out.grids[view.tensor] = Grid(1.0, -128 * (view.stored_as.dtype.kind == "u"), np.dtype(np.int8))
    _name_outputs(graph, out, source.output_names)
    _check_constants(graph)
    inputs = [Port(shapes[place], out.grids.get(x), is_nhwc=place in nchw) for place, x in enumerate(graph.inputs)]
    outputs = [
        Port(
            np.shape(result.index if isinstance(result, View) else result),
            out.grids.get(tensor),
            getattr(result, "stored_as", None),
        )
        for result, tensor in zip(results, graph.outputs, strict=True)
    ]
    return Lowered(graph, out, inputs, outputs)


def _input(out: Lowering, source: SourceInput, shape: Shape, is_nchw: bool) -> View:
    kind, is_bytes = source.dtype.kind, source.dtype.itemsize == 1
    if kind not in "fiu":
        raise InputError(f"The model's input {source.name} is of the type {source.dtype}, and must hold numbers.")
    dtype = np.dtype(np.float32 if kind == "f" or is_bytes else np.int32)
    if is_nchw:
        view = view_of(out, Tensor(source.name, (shape[0], *shape[2:], shape[1]), dtype), NHWC, 4)
    else:
        view = View(out, Tensor(source.name, shape or (1,), dtype), out.positions(shape))
    return replace(view, stored_as=Grid(1.0, 0, source.dtype)) if is_bytes else view


def _output(out: Lowering, result: Any, graph: Graph) -> Tensor:
    if not isinstance(result, View):
        values = np.atleast_1d(result)
        if values.dtype.kind not in "fiub" or not values.size:
            raise InputError("An output of the model is empty, or is not a tensor.")
        return out.constant(values, np.float32 if values.dtype.kind == "f" else np.int32)
    out.layer = result.tensor
    try:
        tensor = realise(out, result.tensor, np.atleast_1d(result.index))
    except Unsupported as error:
        raise InputError(f"An output of the model cannot be imported: {error}.") from error
    return _copy(out, tensor) if tensor in graph.inputs or tensor in graph.outputs else tensor


def _name_outputs(graph: Graph, out: Lowering, names: Sequence[str | None]) -> None:
    """Name the outputs as the file does, or else after their layers.

    Reports know a layer by its result's name, so one with weights hands on through a reshape, which costs nothing.
    """
    producers, taken = graph.producers(), {*names, *(tensor.name for tensor in graph.inputs)}
    for place, (tensor, given) in enumerate(zip(graph.outputs, names, strict=True)):
        layer = layer_name(tensor.name)
        name = given or (layer if layer and layer not in taken else f"{layer or 'output'}_{place}")
        taken.add(name)
        if name != layer and tensor in producers and producers[tensor].kind in WEIGHTED:
            tensor = graph.outputs[place] = _copy(out, tensor)
            graph.operators.append(out.operators[-1])
        tensor.name = name


def _copy(out: Lowering, tensor: Tensor) -> Tensor:
    return out.add("RESHAPE", [tensor, out.constant(tensor.shape)], out.tensor(tensor))


def _check_constants(graph: Graph) -> None:
    for operator in graph.operators:
        if any(tensor.is_constant and not np.isfinite(tensor.values).all() for tensor in operator.inputs):
            raise InputError(
                f"The constants of {operator.layer} hold NaN or infinity, which no integer stands for. "
                "If training diverged, use an earlier checkpoint."
            )
