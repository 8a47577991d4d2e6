"""Finds the tensors that lose the accuracy, by rounding one at a time in the float model."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from npu_core.graph import Array, Graph, Model, Operator, Quantisation, Tensor
from npu_core.graph.operators import operands_of
from npu_core.quantise import kernels
from npu_core.quantise.lower import Wide
from npu_core.quantise.observe import with_outputs
from npu_core.quantise.ranges import Ranges, quantisation_for
from npu_core.quantise.validation import Validator, continuous_ends, work_per_sample
from npu_core.quantise.weights import Layer
from npu_core.support.integers import ceil_div

logger = logging.getLogger(__name__)
Item = TypeVar("Item")

#: The multiplications that all the trials of one measurement may take, which sets how many samples each gets.
_WORK, _LEAST_SAMPLES = 2**40, 8
#: Each trial writes the whole graph, so in a long one, such as an unrolled loop, neighbours are tried together.
_MOST_WRITTEN_OPERATORS, _LEAST_TRIALS = 2**17, 16


@dataclass(eq=False)
class Site:
    """A tensor, with those that take its scale. It is rounded to 8 bits unless all its members have 16."""

    tensor: Tensor
    writer: Operator | None
    rounded: list[Tensor] = field(default_factory=list)
    """The tensor itself, and the averages of it that are rounded on the same grid."""
    members: list[Operator | Tensor] = field(default_factory=list)
    """The integer operators that write or read the tensors, and the tensors that are edges of the graph."""

    @property
    def edges(self) -> list[Tensor]:
        return [member for member in self.members if isinstance(member, Tensor)]

    def is_wide(self, wide: Wide) -> bool:
        return all(member in wide for member in self.members)

    def quantisation(self, ranges: Ranges, dtype: np.dtype[np.integer]) -> Quantisation:
        fixed = kernels.fixed_output(self.writer.kind, dtype) if self.writer else None
        return fixed or quantisation_for(ranges[self.tensor], dtype)


def find_sites(graph: Graph, integer: Set[Operator]) -> list[Site]:
    """The sites of the activations that integer operators touch, and of their constants but for weights."""
    sites: dict[Tensor, Site] = {}
    producers = graph.producers()
    for operator in (op for op in graph.operators if op in integer):
        has_weights = operator.kind == kernels.LSTM or kernels.has_constant_weights(operator)
        inputs = [t for t in kernels.real_inputs(operator) if not (has_weights and (t.is_constant or t.is_variable))]
        outputs = list(filter(kernels.is_real, operator.outputs))
        for tensor in (*inputs, *outputs):
            if tensor in outputs and kernels.keeps_scale(operator):
                sites[tensor] = sites[inputs[0]]
                sites[tensor].rounded += [] if operator.kind in kernels.SELECTIONS else [tensor]
            site = sites.setdefault(tensor, Site(tensor, producers.get(tensor), [tensor]))
            site.members.append(operator)
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor in sites:
            sites[tensor].members.append(tensor)
    return [site for site in dict.fromkeys(sites.values()) if site.tensor.size > 1 or not site.tensor.is_constant]


def measure_sensitivity(
    model: Model, ranges: Ranges, sites: Sequence[Site], validator: Validator, wide: Wide = frozenset()
) -> dict[Site, float]:
    """The noise ratio at the outputs when each site alone is rounded, to 16 bits if it is `wide` and otherwise to 8."""
    logger.info("Quantising: measuring the sensitivity of %d tensors", len(sites))
    model = with_outputs(model, continuous_ends(model.graph))
    trials = [*([site] for site in sites if site.edges), *_bundles(model, [site for site in sites if not site.edges])]
    count, noise = _samples_each(model), {}
    for trial in trials:
        stored = {}
        for site in trial:
            dtype: np.dtype[Any] = np.dtype(np.int16 if site.is_wide(wide) else np.int8)
            q = site.quantisation(ranges, dtype)
            stored.update({t: t.derive("rounded", dtype=dtype, quantisation=q, data=None) for t in site.rounded})
        noise.update(dict.fromkeys(trial, validator.noise_ratio(_with_rounding(model, stored), count) / len(trial)))
    return {site: noise[site] for site in sites}


def measure_weight_sensitivity(model: Model, layers: Sequence[Layer], validator: Validator) -> dict[Operator, float]:
    """The noise ratio at the outputs when each layer alone has its weights rounded to the nearest of 8 bits."""
    model = with_outputs(model, continuous_ends(model.graph))
    trials, noise = list(_bundles(model, list({operands_of(each.real).weights: each for each in layers}.values()))), {}
    for trial in trials:
        rounded = {operands_of(layer.real).weights: layer.nearest_weights for layer in trial}
        ratio = validator.noise_ratio(_with_constants(model, rounded), _samples_each(model))
        noise.update({layer.real: ratio / len(trial) for layer in trial})
    return noise


def _most_trials(model: Model) -> int:
    return max(_MOST_WRITTEN_OPERATORS // len(model.graph.operators), _LEAST_TRIALS)


def _bundles(model: Model, items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    size = ceil_div(len(items), _most_trials(model)) or 1
    return (items[start : start + size] for start in range(0, len(items), size))


def _samples_each(model: Model) -> int:
    trials = min(len(model.graph.operators), _most_trials(model))
    return max(_WORK // max(trials * work_per_sample(model.graph), 1), _LEAST_SAMPLES)


def _with_rounding(model: Model, stored: Mapping[Tensor, Tensor]) -> Model:
    """The float model in which each of these tensors passes through its integer form."""
    constants = {t: form.dequantise(form.quantise(t.values)) for t, form in stored.items() if t.is_constant}
    graph = _with_constants(model, constants).graph
    exact = {tensor: tensor.derive("exact") for tensor in stored if not tensor.is_constant}

    def rounding(tensors: list[Tensor]) -> Iterator[Operator]:
        for tensor in filter(exact.__contains__, tensors):
            yield Operator("QUANTIZE", [exact[tensor]], [stored[tensor]])
            yield Operator("DEQUANTIZE", [stored[tensor]], [tensor])

    operators = list(rounding(graph.inputs))
    for operator in graph.operators:
        operators += [
            replace(operator, outputs=[exact.get(t, t) for t in operator.outputs]),
            *rounding(operator.outputs),
        ]
    inputs = [exact.get(tensor, tensor) for tensor in graph.inputs]
    return Model([replace(graph, inputs=inputs, operators=operators), *model.subgraphs[1:]])


def _with_constants(model: Model, values: Mapping[Tensor, Array]) -> Model:
    new = {tensor: Tensor.constant(tensor.name, data, np.float32) for tensor, data in values.items()}
    operators = [replace(op, inputs=[new.get(t, t) for t in op.inputs]) for op in model.graph.operators]
    return Model([replace(model.graph, operators=operators), *model.subgraphs[1:]])
