"""Builds the integer graph from a float one, given each tensor's range and the operators that get 16 bits.

An operator works wholly in 8 bits, in 16 or in float. Conversions go in wherever a reader needs a tensor in another
form than its writer gives.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npu_core.graph import ABSENT, Graph, Model, Operator, Quantisation, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import RESHAPES, WEIGHTED, operands_of
from npu_core.quantise import kernels
from npu_core.quantise.kernels import is_real
from npu_core.quantise.ranges import Ranges, input_quantisation, quantisation_for
from npu_core.quantise.recurrent import integer_lstm, variable_ranges
from npu_core.quantise.weights import Layer, as_rows, real_bias, weight_scales
from npu_core.quantise.wide_forms import WIDE_FORMS

DType = np.dtype[Any]
_INT8, _INT16, _FLOAT = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.float32)
#: An inner 16-bit tensor can spare a bit for values beyond those that calibration saw.
_WIDE_HEADROOM = 2.0
#: Their 16-bit kernels interpolate a table of 512 steps, which is too coarse near zero to spare any.
_STEEP_TABLES = ("RSQRT", "LOG")
#: The finest output scale, as a share of the coarsest input scale, that a kernel's fixed-point arithmetic takes.
_FINEST_OUTPUT = {"ADD": 2.0**-13, "SUB": 2.0**-13, "HARD_SWISH": 2.0**-6}

Wide = Set[Operator | Tensor]
"""The operators, and the graph's inputs and outputs, that have 16 bits."""


@dataclass(frozen=True)
class Lowered:
    """An integer model, and how it corresponds to the float one."""

    model: Model
    layers: tuple[Layer, ...]
    stored: dict[Tensor, Tensor]
    """For a tensor of the float graph, the one that holds its values."""
    origins: dict[Operator, Operator]
    """For each operator but the conversions between them, the float operator whose work it does."""


def lower(model: Model, ranges: Ranges, wide: Wide = frozenset(), *, float_inputs: bool = False) -> Lowered:
    return _Lowering(model, ranges, wide, float_inputs).run()


class _Lowering:
    def __init__(self, model: Model, ranges: Ranges, wide: Wide, float_inputs: bool) -> None:
        self.source, self.ranges, self.wide, self.float_inputs = model, ranges, wide, float_inputs
        self.integer = kernels.integer_operators(model.graph, float_inputs)
        self.variables = variable_ranges(model, ranges)
        tabulated = (op.inputs[0] for op in model.graph.operators if op.kind in _STEEP_TABLES)
        self.without_headroom = {*model.graph.outputs, *tabulated}
        self.out = Emitter()
        self.stored: dict[Tensor, Tensor] = {}
        self.forms: dict[tuple[Tensor, DType, Quantisation | None], Tensor] = {}
        self.shared_weights: dict[tuple[Tensor, bytes], Tensor] = {}
        self.layers: list[Layer] = []
        self.origins: dict[Operator, Operator] = {}

    def run(self) -> Lowered:
        graph, readers = self.source.graph, self.source.graph.consumers()
        for tensor in filter(is_real, graph.inputs):
            in_float = self.float_inputs or not any(
                op in self.integer or op in self.variables for op in readers[tensor]
            )
            self.write(tensor, _FLOAT if in_float else self.width(tensor))
        for operator in graph.operators:
            self.emit(operator)
        inputs, outputs = [self.native(t) for t in graph.inputs], [self.output(t) for t in graph.outputs]
        result = Graph(inputs, outputs, self.out.operators, graph.name)
        self.absorb_conversions(result)
        for operator in result.operators:
            if operator.kind in ("ADD", "SUB") and operator.options and operator.output.dtype == _INT16:
                operator.options.potScaleInt16 = False  # the kernel for scales that are not powers of two
        others = [self.initialiser(each) for each in self.source.subgraphs[1:]]
        model = replace(self.source, subgraphs=[result, *others])
        return Lowered(model, tuple(self.layers), self.stored, self.origins)

    def width(self, item: Operator | Tensor) -> DType:
        return _INT16 if item in self.wide else _INT8

    def grid(self, tensor: Tensor, dtype: DType) -> Quantisation:
        """The quantisation that suits the tensor's own range."""
        if tensor in self.source.graph.inputs:
            return input_quantisation(self.ranges[tensor], dtype)
        has_room = dtype == _INT16 and tensor not in self.without_headroom and not tensor.is_constant
        room = _WIDE_HEADROOM if has_room else 1.0
        low, high = self.ranges[tensor]
        return quantisation_for((low * room, high * room), dtype)

    def write(self, tensor: Tensor, dtype: DType, q: Quantisation | None = None) -> Tensor:
        """The tensor of the new graph that is to hold `tensor`, as its writer gives it."""
        if dtype == _FLOAT or not is_real(tensor):
            return self.native(tensor)
        self.stored[tensor] = Tensor(tensor.name, tensor.shape, dtype, q or self.grid(tensor, dtype))
        return self.stored[tensor]

    def native(self, tensor: Tensor) -> Tensor:
        if tensor not in self.stored:
            self.stored[tensor] = tensor if tensor is ABSENT else replace(tensor)
        return self.stored[tensor]

    def read(self, tensor: Tensor, dtype: DType, q: Quantisation | None = None) -> Tensor:
        """`tensor` in this type and, if one is given, with this quantisation."""
        native = self.native(tensor)
        if not is_real(tensor) or (native.dtype == dtype and q in (None, native.quantisation)):
            return native
        if dtype != _FLOAT:
            q = q or self.grid(tensor, dtype)
        if (tensor, dtype, q) not in self.forms:
            form = Tensor(tensor.name, tensor.shape, dtype, q)
            if tensor.is_constant:
                form.data = np.asarray(form.quantise(tensor.values))
            else:
                form = self.out.add("DEQUANTIZE" if dtype == _FLOAT else "QUANTIZE", [native], form.derive(dtype.name))
            self.forms[tensor, dtype, q] = form
        return self.forms[tensor, dtype, q]

    def output(self, tensor: Tensor) -> Tensor:
        native = self.native(tensor)
        if native.dtype == _FLOAT and not tensor.is_constant:
            return native
        edge = self.read(tensor, self.width(tensor))
        if edge is not native and tensor not in self.source.graph.inputs:
            native.name, edge.name = edge.name, tensor.name
        return edge

    def emit(self, operator: Operator) -> None:
        dtype, q = self.width(operator), None
        if operator in self.variables:
            q = quantisation_for(self.variables[operator], dtype)
        elif operator not in self.integer:
            dtype = _FLOAT
        elif operator.kind in WEIGHTED:
            return self.emit_weighted(operator, dtype)
        elif operator.kind == kernels.LSTM:
            x = self.read(operator.inputs[0], _INT8)
            return self.append(operator, integer_lstm(operator, x, self.write(operator.output, _INT8)))
        elif kernels.keeps_scale(operator):
            q = self.read(kernels.real_inputs(operator)[0], dtype).q
        elif operator.kind in kernels.SAME_SCALE:
            q = self.grid(operator.output, dtype)
        inputs = [self.read(tensor, dtype, q) for tensor in operator.inputs]
        if q is None and dtype != _FLOAT and is_real(operator.output):
            q = kernels.fixed_output(operator.kind, dtype) or self.rescaled(operator, inputs, dtype)
        if dtype == _INT16 and operator.kind in WIDE_FORMS:
            assert q is not None
            self.out.layer, first = operator.output, len(self.out.operators)
            self.stored[operator.output] = result = WIDE_FORMS[operator.kind](self.out, operator, inputs, q)
            result.name = operator.output.name
            return self.origins.update(dict.fromkeys(self.out.operators[first:], operator))
        return self.append(operator, operator.like(inputs, [self.write(t, dtype, q) for t in operator.outputs]))

    def rescaled(self, operator: Operator, inputs: list[Tensor], dtype: DType) -> Quantisation:
        q = self.grid(operator.output, dtype)
        finest = _FINEST_OUTPUT.get(operator.kind, 0) * max(t.q.scale for t in inputs if t.quantisation)
        return q if q.scale >= finest else Quantisation.of(finest, q.zero_point)

    def append(self, origin: Operator, operator: Operator) -> None:
        self.out.operators.append(operator)
        self.origins[operator] = origin

    def emit_weighted(self, operator: Operator, dtype: DType) -> None:
        operands = operands_of(operator)
        slots, inputs = operands.slots, [self.native(tensor) for tensor in operator.inputs[: operands.slots.bias]]
        source = inputs[slots.source] = self.read(operands.source, dtype)
        if not operands.weights.is_constant:
            symmetric = quantisation_for(self.ranges[operands.weights], _INT8, symmetric=True)
            inputs[slots.weights] = self.read(operands.weights, _INT8, symmetric)
        layer = Layer(operator, operator.like(inputs, [self.write(operator.output, dtype)]))
        if operands.weights.is_constant:
            rows = as_rows(operator, operands.weights.values)
            scales = weight_scales(rows, real_bias(operator), source.q, layer.integer.output.q)
            key = operands.weights, scales.tobytes()
            if key not in self.shared_weights:
                layer.store_weights(np.round(rows / scales[:, None]), scales)
            layer.integer.inputs[slots.weights] = self.shared_weights.setdefault(
                key, layer.integer.inputs[slots.weights]
            )
            self.layers.append(layer)
        layer.store_bias(real_bias(operator))
        if slots.transposed:
            layer.integer.version = max(operator.version, 3)  # the first with a bias
        self.append(operator, layer.integer)

    def absorb_conversions(self, graph: Graph) -> None:
        """Where a tensor is read only to be rescaled, have its writer give the new scale in the first place."""
        producers, readers = graph.producers(), graph.consumers()
        absorbed: dict[Tensor, Tensor] = {}
        for conversion in [op for op in graph.operators if op.kind == "QUANTIZE" and op not in self.origins]:
            chain, tensor = [], conversion.inputs[0]
            while tensor.dtype == conversion.output.dtype and tensor in producers and tensor not in graph.outputs:
                writer = producers[tensor]
                if len(readers[tensor]) > 1:
                    break
                chain.append(tensor)
                if writer.kind in WEIGHTED | {"MUL", "QUANTIZE"} or self.only_coarsens(writer, conversion.output):
                    for each in chain:
                        each.quantisation = conversion.output.quantisation
                    absorbed[conversion.output] = chain[0]
                    break
                if writer.kind not in RESHAPES | {"TRANSPOSE"}:
                    break
                tensor = writer.inputs[0]
        graph.operators = [op for op in graph.operators if not (op.outputs and op.output in absorbed)]
        for operator in graph.operators:
            operator.inputs = [absorbed.get(tensor, tensor) for tensor in operator.inputs]

    @staticmethod
    def only_coarsens(writer: Operator, wanted: Tensor) -> bool:
        """Whether the writer can give any coarser scale than its own, and `wanted` has one."""
        return writer.kind in kernels.RESCALING and wanted.q.scale >= writer.output.q.scale

    def initialiser(self, graph: Graph) -> Graph:
        """Another subgraph, in which the quantised variables are set to quantised constants."""
        operators = []
        for operator in graph.operators:
            if operator in self.variables:
                dtype = self.width(operator)
                value = self.read(operator.inputs[1], dtype, quantisation_for(self.variables[operator], dtype))
                operator = operator.like([operator.inputs[0], value], [])
            operators.append(operator)
        return replace(graph, operators=operators)
