"""Turns a float graph whose tensors all have grids into an integer one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npu_core.graph import Array, Graph, Model, Operator, Quantisation, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.importers.lowering.view import ROUNDING, Grid
from npu_core.importers.trained_ranges import SHARES_GRID, grid_for, required_grid

_OFF_GRID_STEPS = 2e-4
_LEAST_STEPS = 8
_SAMPLED_WEIGHTS = 6


def weight_steps(rows: Array) -> tuple[Array, Array]:
    """For each row, the step of the 8-bit grid that it lies on, or else a 127th of its peak; and whether it has one.

    Lowering has reordered, padded and rescaled the file's weights as reals, which leaves each filter on some grid.
    """
    peaks = np.abs(rows).max(axis=1).astype(np.float64)
    peaks[peaks == 0] = 1.0
    scaled = rows / peaks[:, None]
    levels, is_exact = np.full(len(rows), 127), np.zeros(len(rows), bool)
    counts = np.arange(_LEAST_STEPS, 129)
    largest = np.sort(np.abs(scaled), axis=1)[:, None, -_SAMPLED_WEIGHTS:]
    possible = _are_whole(largest * counts[:, None]) & (scaled.max(axis=1)[:, None] * counts < 127.5)
    while (open_rows := np.flatnonzero(possible.any(axis=1) & ~is_exact)).size:
        coarsest = possible[open_rows].argmax(axis=1)
        possible[open_rows, coarsest] = False
        fits = _are_whole(scaled[open_rows] * counts[coarsest, None])
        levels[open_rows[fits]], is_exact[open_rows[fits]] = counts[coarsest[fits]], True
    return peaks / levels, is_exact


def _are_whole(values: Array) -> Array:
    return np.asarray((np.abs(values - np.rint(values)) < _OFF_GRID_STEPS).all(axis=-1))


class IntegerConverter:
    """Builds the integer model. `rounded_layers` then names those whose weights were on no grid that the NPU has."""

    def __init__(self, grids: Mapping[Tensor, Grid]) -> None:
        self.grids, self.out = grids, Emitter()
        self.rounded_layers: dict[str, None] = {}
        self._stored: dict[tuple[Tensor, Grid | None], Tensor] = {}
        self._weights: dict[Tensor, tuple[Array, Array]] = {}

    def convert(self, graph: Graph) -> Model:
        inputs = [self._declare(tensor) for tensor in graph.inputs]
        for operator in graph.operators:
            self.out.layer = operator.output
            self._operator(operator)
        return self.out.model(inputs, [self._read(tensor, None) for tensor in graph.outputs])

    def _declare(self, tensor: Tensor) -> Tensor:
        grid = self.grids.get(tensor) if tensor.dtype.kind == "f" else None
        stored = replace(tensor, dtype=grid.dtype, quantisation=grid.quantisation) if grid else tensor
        self._stored[tensor, None] = self._stored[tensor, grid] = stored
        return stored

    def _read(self, tensor: Tensor, grid: Grid | None, dtype: np.dtype[np.signedinteger] | None = None) -> Tensor:
        """The tensor on `grid`, or else on its own grid in `dtype`."""
        if tensor.dtype.kind != "f":
            return tensor
        if tensor.is_constant:
            grid = grid or _constant_grid(tensor.values, dtype or np.dtype(np.int8))
            stored = replace(tensor, dtype=grid.dtype, quantisation=grid.quantisation)
            stored.data = stored.quantise(tensor.values)
            return stored
        if grid is None and dtype not in (None, self.grids[tensor].dtype):
            grid = grid_for(*self.grids[tensor].bounds, np.dtype(dtype))
        if grid and (tensor, grid) not in self._stored:
            result = self.out.tensor(tensor, q=grid.quantisation, dtype=grid.dtype)
            self._stored[tensor, grid] = self.out.add("QUANTIZE", [self._stored[tensor, None]], result)
        return self._stored[tensor, grid]

    def _operator(self, operator: Operator) -> None:
        result, source = self._declare(operator.output), operator.inputs[0]
        if operator.kind == ROUNDING:
            self.out.add("QUANTIZE", [self._read(source, None)], result)
            return
        grid = self.grids.get(operator.output) if operator.output.dtype.kind == "f" else None
        dtype, shared = grid.dtype if grid else None, None
        if operator.kind in SHARES_GRID:
            shared = (
                self.grids.get(source, grid) if operator.kind not in ("CONCATENATION", "MAXIMUM", "MINIMUM") else grid
            )
        if operator.kind in WEIGHTED:
            stored = self._read(source, None, dtype)
            inputs = [stored, *self._layer_constants(operator, stored)]
        else:
            inputs = [self._read(tensor, shared, dtype) for tensor in operator.inputs]
        written = shared or (required_grid(operator.kind, grid.dtype) if grid else None)
        if written is None or written == grid:
            self.out.add(operator.kind, inputs, result, operator.options)
        else:
            own = self.out.tensor(result, q=written.quantisation, dtype=written.dtype)
            self.out.add("QUANTIZE", [self.out.add(operator.kind, inputs, own, operator.options)], result)

    def _layer_constants(self, operator: Operator, source: Tensor) -> list[Tensor]:
        layer = operands_of(operator)
        assert layer.bias is not None
        axis, reals = layer.slots.channel_axis, layer.weights.values
        if layer.weights not in self._weights:
            self._weights[layer.weights] = weight_steps(np.moveaxis(reals, axis, 0).reshape(layer.channels, -1))
        steps, is_exact = self._weights[layer.weights]
        if not is_exact.all():
            self.rounded_layers[operator.layer] = None
        is_wide = source.dtype == np.int16
        largest_bias = 2.0**38 if is_wide else 2.0**30
        steps = np.where(np.moveaxis(reals, axis, 0).reshape(layer.channels, -1).any(axis=1), steps, 0)
        finest = self.grids[operator.output].scale / source.q.scale / 2**12  # for filters of zeros: any fine step
        steps = np.maximum(np.where(steps, steps, finest), np.abs(layer.bias.values) / source.q.scale / largest_bias)
        scales = steps.astype(np.float32)
        stored = np.round(reals / scales.reshape((-1,) + (1,) * (reals.ndim - 1 - axis))).clip(-128, 127)
        product = Quantisation.of(scales * np.float32(source.q.scale))
        bias = np.round(layer.bias.values.astype(np.float64) / product.scales)
        return [
            Tensor.constant(layer.weights.name, stored, np.int8, Quantisation.of(scales, 0, axis)),
            Tensor.constant(layer.bias.name, bias, np.int64 if is_wide else np.int32, product),
        ]


def _constant_grid(values: Array, dtype: np.dtype[np.signedinteger]) -> Grid:
    if dtype == np.int8 and values.min() < 0 < values.max():
        [step], [is_exact] = weight_steps(values.reshape(1, -1))
        if is_exact:
            return Grid(float(step), 0, dtype)
    return grid_for(float(values.min()), float(values.max()), dtype)
