"""A quantised graph that runs in real arithmetic, forwards and backwards, and whose weights can change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npu_core.compress.float_model.kernels import Floats, pass_inside
from npu_core.compress.float_model.layer import FloatLayer, has_weights
from npu_core.compress.float_model.nodes import Node, clamp_range, expectation_node, is_expectation, make_node
from npu_core.compress.float_model.products import Product
from npu_core.graph import Model, Operator, Tensor, write_model
from npu_core.graph.operators import operands_of

Tape = list[tuple[Floats, Any]]


@dataclass(frozen=True)
class _Computation:
    inputs: list[Tensor]
    output: Tensor
    node: Node | Product
    clamp: tuple[float, float]


class FloatModel:
    """A differentiable copy of a quantised model. Activations are clamped as in that model, but not rounded.

    An operator with no real form here (an LSTM, a variable, a custom operator) cuts the graph: its outputs join
    `sources`, to be taken from the original model, and its inputs join `outputs`, to be matched like the model's own.
    """

    def __init__(self, model: Model, layers: list[FloatLayer] | None = None) -> None:
        self.model, self.graph = model, model.graph
        self.layers = self._find_layers() if layers is None else layers
        self.rebuild()

    def _find_layers(self) -> list[FloatLayer]:
        sharing: dict[object, list[Operator]] = {}
        producers = self.graph.producers()
        for operator in filter(has_weights, self.graph.operators):
            if is_expectation(operator, producers):
                continue
            weights = operator.inputs[1]
            key = operator.kind, weights.shape, weights.q, weights.values.tobytes()
            sharing.setdefault(key, []).append(operator)
        return [FloatLayer.of(operators) for operators in sharing.values()]

    def rebuild(self) -> None:
        """Take up a change to the graph's structure."""
        layer_of = {operator: layer for layer in self.layers for operator in layer.operators}
        producers = self.graph.producers()
        before_weights: set[Tensor] = set()
        for operator in reversed(self.graph.operators):
            if has_weights(operator) or not before_weights.isdisjoint(operator.outputs):
                before_weights.update(operator.inputs)
        steps, outputs = [], list(self.graph.outputs)
        self.logit_scales: dict[Tensor, float] = {}
        """The outputs that a final softmax reads, with its beta."""
        for operator in self.graph.operators:
            inputs = operator.activations
            nodes: list[Node | Product | None]
            if operator in layer_of:
                inputs, nodes = [operands_of(operator).source], [Product(layer_of[operator], operator)]
            elif is_expectation(operator, producers):
                nodes = [expectation_node(operator)]
            elif operator.kind == "SOFTMAX" and operator.output not in before_weights:
                self.logit_scales[operator.inputs[0]], nodes = operator.options.beta, []
            else:
                nodes = [make_node(operator, output) for output in operator.outputs]
            if nodes and all(nodes):
                clamp, made = clamp_range(operator), zip(operator.outputs, nodes, strict=True)
                steps += [_Computation(inputs, tensor, node, clamp) for tensor, node in made if node]
            else:
                outputs += inputs
        self._after_weights: set[Tensor] = set()
        for step in steps:
            if isinstance(step.node, Product) or not self._after_weights.isdisjoint(step.inputs):
                self._after_weights.add(step.output)
        self.outputs = [tensor for tensor in dict.fromkeys(outputs) if tensor in self._after_weights]
        needed = set(self.outputs)
        for step in reversed(steps):
            if step.output in needed:
                needed.update(step.inputs)
        self._steps = [step for step in steps if step.output in needed]
        computed = {step.output for step in self._steps}
        self.sources = list(dict.fromkeys(t for step in self._steps for t in step.inputs if t not in computed))
        self.layers = [layer for layer in self.layers if any(op.output in computed for op in layer.operators)]

    def computes(self, tensor: Tensor) -> bool:
        return any(step.output is tensor for step in self._steps)

    def copy(self) -> FloatModel:
        return FloatModel(*self._copied())

    def _copied(self) -> tuple[Model, list[FloatLayer]]:
        model = self.model.copy()
        copies = dict(zip(self.graph.operators, model.graph.operators, strict=True))
        return model, [replace(layer, operators=[copies[op] for op in layer.operators]) for layer in self.layers]

    def export(self) -> bytes:
        """The integer model. Weights that have not been rounded get all 8 bits."""
        model, layers = self._copied()
        for layer in layers:
            if layer.changed:
                layer.store(layer.finest())
        return write_model(model)

    @property
    def work_per_sample(self) -> int:
        """The time of one forward pass, in multiplications. Moving a value costs as much as dozens of them."""
        return sum(
            step.output.size * (64 + (step.node.layer.weights.shape[1] if isinstance(step.node, Product) else 0))
            for step in self._steps
        )

    def forward(
        self,
        sources: Sequence[Floats],
        tape: Tape | None = None,
        wanted: Sequence[Tensor] | None = None,
        on_product: Callable[[FloatLayer, Floats], None] | None = None,
    ) -> list[Floats]:
        """The `wanted` tensors, by default `outputs`. `tape` gets what `backward` needs.

        `on_product` sees each layer's output before its activation, and may change it in place.
        """
        values = dict(zip(self.sources, sources, strict=True))
        for step in self._steps:
            node, inputs = step.node, [values[tensor] for tensor in step.inputs]
            memory: object
            if not isinstance(node, Product):
                output, memory = node(*inputs)
                np.clip(output, *step.clamp, out=output)
            elif on_product:
                output, memory = node.forward(inputs[0])
                on_product(node.layer, output)
                np.clip(output, *step.clamp, out=output)
            else:
                output, memory = node.forward(inputs[0], step.clamp)
            values[step.output] = output
            if tape is not None:
                tape.append((output, memory))
        return [values[tensor] for tensor in wanted or self.outputs]

    def backward(
        self,
        tape: Tape,
        output_gradients: Sequence[Floats],
        samples_each: Callable[[FloatLayer], int],
        layers: Sequence[FloatLayer] | None = None,
    ) -> list[Floats]:
        """For each of `layers`, by default all, its matrix's gradients, summed over runs of `samples_each` samples."""
        layers = self.layers if layers is None else layers
        gradients = dict(zip(self.outputs, output_gradients, strict=True))
        found: dict[FloatLayer, Floats] = {}
        for step, (output, memory) in zip(reversed(self._steps), reversed(tape), strict=True):
            if step.output not in gradients:
                continue
            flat = np.ascontiguousarray(gradients.pop(step.output), np.float32).reshape(-1)
            gradient = pass_inside(flat, output.reshape(-1), *step.clamp).reshape(output.shape)
            if isinstance(step.node, Product):
                if (layer := step.node.layer) in layers:
                    part = step.node.matrix_gradients(memory, gradient, samples_each(layer))
                    found[layer] = found[layer] + part if layer in found else part
                pulled = [step.node.input_gradient(gradient)] if step.inputs[0] in self._after_weights else []
            else:
                pulled = memory(gradient)
            for tensor, part in zip(step.inputs, pulled, strict=False):
                if tensor in self._after_weights:
                    gradients[tensor] = gradients[tensor] + part if tensor in gradients else part
        return [found[layer] for layer in layers]
