"""Finds a grid for every tensor of a file that was quantised already, though it states them only for some."""

from collections.abc import Callable, Mapping

import numpy as np

from npu_core.graph import Graph, Model, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import POOLS, RESIZES, WEIGHTED, activation_bounds, operands_of
from npu_core.importers.lowering.view import KEEPS_VALUES, ROUNDING, Grid, Lowering
from npu_core.support.errors import InputError

Range = tuple[float, float]
MeasureRanges = Callable[[Model], Mapping[Tensor, Range]]
"""Gives the least and greatest value that each float tensor of a model takes on real samples."""

SHARES_GRID = KEEPS_VALUES | POOLS | RESIZES | {"MAXIMUM", "MINIMUM"}
"""The kernels of these operators need their inputs and output to be quantised alike."""
_INT8, _INT16 = np.dtype(np.int8), np.dtype(np.int16)
_NEARLY_ALL = 0.9
_FLOORS = {"RELU": 0.0, "RELU6": 0.0, "HARD_SWISH": -0.375, "GELU": -0.17, "ELU": -1.0}
_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}


def grid_for(low: float, high: float, dtype: np.dtype[np.signedinteger]) -> Grid:
    low, high = min(low, 0.0), max(high, 0.0)
    if dtype == _INT16:
        return Grid(float(np.float32(max(-low, high) / (2**15 - 1))) or 1.0, 0, dtype)
    scale = float(np.float32((high - low) / 255)) or 1.0
    return Grid(scale, round(-128 - low / scale), dtype)


def required_grid(kind: str, dtype: np.dtype[np.signedinteger]) -> Grid | None:
    """The only grid that an operator's kernel writes, if it has one."""
    if kind not in ("LOGISTIC", "SOFTMAX", "TANH"):
        return None
    if dtype == _INT16:
        return Grid(2.0**-15, 0, dtype)
    return Grid(1 / 128, 0, dtype) if kind == "TANH" else Grid(1 / 256, -128, dtype)


def as_given(graph: Graph, grids: Mapping[Tensor, Grid]) -> tuple[Model, dict[Tensor, Tensor]]:
    """The file's own arithmetic, which is float with rounding between layers, and its copy of each of the tensors."""
    copy, out = graph.copy(), Emitter()
    twins = dict(zip(graph.tensors(), copy.tensors(), strict=True))
    rounded: dict[Tensor, Tensor] = {}

    def round_into(source: Tensor, grid: Grid, result: Tensor) -> Tensor:
        out.layer = result
        stored = out.add("QUANTIZE", [source], out.tensor(source, q=grid.quantisation, dtype=grid.dtype))
        return out.add("DEQUANTIZE", [stored], result)

    for tensor in graph.inputs:
        if tensor in grids:
            rounded[twins[tensor]] = round_into(twins[tensor], grids[tensor], tensor.derive("rounded"))
    for original, operator in zip(graph.operators, copy.operators, strict=True):
        operator.inputs = [rounded.get(tensor, tensor) for tensor in operator.inputs]
        grid, result = grids.get(original.output), operator.output
        is_rounded_already = original.kind in KEEPS_VALUES and all(grids.get(x) == grid for x in original.activations)
        if operator.kind != ROUNDING:
            out.operators.append(operator)
        if grid and not is_rounded_already:
            operator.outputs = [operator.inputs[0] if operator.kind == ROUNDING else result.derive("exact")]
            round_into(operator.output, grid, result)
    return out.model(copy.inputs, copy.outputs), twins


def complete_grids(graph: Graph, out: Lowering, measure: MeasureRanges | None) -> tuple[dict[Tensor, Grid], int]:
    """A grid for each computed float tensor, and how many of them come from `measure` or from bounds."""
    grids = dict(out.grids)
    dtype = _INT16 if all(grid.dtype == _INT16 for grid in grids.values()) else _INT8
    _take_required_grids(graph, grids)
    _spread(graph, out, grids, dtype)
    computed = [tensor for tensor in graph.tensors() if tensor.dtype.kind == "f" and not tensor.is_constant]
    estimated = 0
    measured: dict[Tensor, Range] = {}
    if measure and any(tensor not in grids for tensor in computed):
        model, twins = as_given(graph, out.grids)
        ranges = measure(model)
        measured = {tensor: ranges[twins[tensor]] for tensor in computed if twins[tensor] in ranges}
    producers, lacking = graph.producers(), []
    for tensor in computed:
        operator = producers.get(tensor)
        if tensor in grids or (operator and _inherit(operator, out, grids, dtype)):
            continue
        if ends := measured.get(tensor) or (operator and _bounds(operator, grids)):
            grids[tensor], estimated = grid_for(*ends, dtype), estimated + 1
        elif not operator or all(x in grids for x in operator.activations):
            lacking.append(operator.layer if operator else tensor.name)
    if lacking:
        raise InputError(
            f"The model is quantised, but has no range for {', '.join(dict.fromkeys(lacking))}. "
            "Supply a few hundred real input samples with --calibration; the ranges that it does have are kept."
        )
    return grids, estimated


def _take_required_grids(graph: Graph, grids: dict[Tensor, Grid]) -> None:
    """A sigmoid that was calibrated to most of its range keeps its kernel's grid: rounding again would only lose."""
    readers = graph.consumers()
    for operator in graph.operators:
        result = operator.output
        if (trained := grids.get(result)) and (required := required_grid(operator.kind, trained.dtype)):
            is_free = result not in graph.outputs and all(each.kind not in SHARES_GRID for each in readers[result])
            if is_free and trained.scale >= _NEARLY_ALL * required.scale:
                grids[result] = required


def _spread(graph: Graph, out: Lowering, grids: dict[Tensor, Grid], dtype: np.dtype[np.signedinteger]) -> None:
    """Forwards from the known grids, then backwards through the operators that only move values."""
    for operator in graph.operators:
        if operator.output not in grids:
            _inherit(operator, out, grids, dtype)
    readers = graph.consumers()
    for tensor in [*(operator.output for operator in reversed(graph.operators)), *graph.inputs]:
        moves = all(each.kind in KEEPS_VALUES | {ROUNDING} or each in out.selections for each in readers[tensor])
        after = {grids.get(each.output) for each in readers[tensor]}
        is_open = tensor not in grids and tensor not in graph.outputs and tensor.dtype.kind == "f"
        if is_open and moves and len(after) == 1 and (grid := after.pop()):
            grids[tensor] = grid


def _inherit(operator: Operator, out: Lowering, grids: dict[Tensor, Grid], dtype: np.dtype[np.signedinteger]) -> bool:
    before = {grids.get(tensor) for tensor in operator.activations}
    grid = required_grid(operator.kind, dtype)
    if operator in out.selections:
        grid = grids.get(operator.inputs[0])
    elif operator.kind in SHARES_GRID and len(before) == 1:
        grid = before.pop()
        constants = [x.values for x in operator.inputs if x.is_constant and x.dtype.kind == "f"]
        if grid and not all(grid.bounds[0] <= x.min() and x.max() <= grid.bounds[1] for x in constants):
            return False
    if grid:
        grids[operator.output] = grid
    return grid is not None


def _bounds(operator: Operator, grids: Mapping[Tensor, Grid]) -> Range | None:
    """What the result's range can be at most, where that is close to what it is."""
    reals = [tensor for tensor in operator.inputs if tensor.dtype.kind == "f"]
    if not all(tensor.is_constant or tensor in grids for tensor in reals):
        return None
    if operator.kind in WEIGHTED:
        return grids[reals[0]].bounds if _is_average(operator) else None
    ends = np.array([(x.values.min(), x.values.max()) if x.is_constant else grids[x].bounds for x in reals], float)
    if operator.kind in _ARITHMETIC and (operator.kind != "MUL" or len(operator.activations) == 1):
        ends = _ARITHMETIC[operator.kind].outer(*ends)
    elif operator.kind in _FLOORS:
        ends = np.maximum(ends, _FLOORS[operator.kind])
    elif operator.kind == "ABS":
        ends = np.abs(ends)
    elif operator.kind not in KEEPS_VALUES | {"MEAN"}:
        return None
    ends = np.clip(ends, *activation_bounds(operator))
    return float(ends.min()), float(ends.max())


def _is_average(operator: Operator) -> bool:
    """Whether each filter takes a weighted mean, as those of a resize do."""
    layer = operands_of(operator)
    filters = np.moveaxis(layer.weights.values, layer.slots.channel_axis, 0).reshape(layer.channels, -1)
    has_offset = layer.bias is not None and layer.bias.values.any()
    return not has_offset and filters.min() >= 0 and np.allclose(filters.sum(axis=1), 1)
