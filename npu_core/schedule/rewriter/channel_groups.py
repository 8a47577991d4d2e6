"""Tensors that share their channels, so that a channel can only be dropped or moved in all of them at once."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npu_core.graph import ABSENT, Array, Operator, Quantisation, Tensor
from npu_core.graph.operators import (
    NPU_BINARY,
    NPU_POOLS,
    NPU_UNARY,
    RESHAPES,
    RESIZES,
    WEIGHT_SLOTS,
    WEIGHTED,
    is_feature_map,
)
from npu_core.schedule.rewriter.convolution import read_constants
from npu_core.schedule.rewriter.rule import Refusal, RewriteContext, is_ordinary, require

EMPTY = -1
"""Among a selection of channels, a new one whose weights are all zero."""


@dataclass(frozen=True)
class Layer:
    """An operator with weights."""

    x: Tensor
    weights: Array
    """[outputs, taps, inputs], around their zero point; a depthwise convolution has one input."""
    bias: Array
    mixes: bool
    """Whether each output reads every input channel."""


@dataclass(eq=False)
class Group:
    channels: int
    tensors: list[Tensor] = field(default_factory=list)
    is_fixed: bool = False
    """Whether anything depends on the channels' positions that cannot be adjusted."""


class Channels:
    def __init__(self, context: RewriteContext, adjusted: Collection[Operator] = ()) -> None:
        """The caller sees to the `adjusted` operators itself."""
        self.context, self.adjusted, graph = context, adjusted, context.graph
        self.layers = {op: layer for op in graph.operators if (layer := _layer(op))}
        self.groups = {t: Group((1, *t.shape)[-1], [t]) for t in graph.tensors() if not t.is_constant}
        fixed = [*graph.inputs, *graph.outputs]
        for operator in graph.operators:
            if operator in adjusted or (operator in self.layers and self.layers[operator].mixes):
                continue
            if operator in self.layers or _keeps_channels(operator):
                for tensor in operator.activations:
                    self._merge(tensor, operator.output)
            else:
                fixed += [*operator.activations, *operator.outputs, *operator.intermediates]
        for tensor in fixed:
            if tensor in self.groups:
                self.groups[tensor].is_fixed = True

    def _merge(self, one: Tensor, other: Tensor) -> None:
        kept, gone = self.groups[one], self.groups[other]
        if kept is not gone:
            kept.tensors += gone.tensors
            self.groups.update(dict.fromkeys(gone.tensors, kept))

    def select(
        self, kept: Mapping[Group, Array], biases: Mapping[Operator, Array]
    ) -> tuple[dict[Operator, Sequence[Operator]], dict[Tensor, Tensor]]:
        """The operators and tensors that leave each group these channels, in this order.

        `biases` take the place of some layers' own.
        """
        tensors = {
            tensor: replace(tensor, shape=(*tensor.shape[:-1], len(channels)), shape_signature=None)
            for group, channels in kept.items()
            for tensor in group.tensors
        }
        replacements: dict[Operator, Sequence[Operator]] = {}
        for operator in self.context.graph.operators:
            if operator not in self.adjusted and any(
                tensor in tensors for tensor in operator.inputs + operator.outputs
            ):
                y = tensors.get(operator.output, operator.output)
                outputs = kept.get(self.groups[operator.output])
                if operator in self.layers:
                    layer = self.layers[operator]
                    inputs = kept.get(self.groups[layer.x]) if layer.mixes else None
                    operands = _layer_operands(operator, biases.get(operator, layer.bias), inputs, outputs, y)
                else:
                    operands = _other_operands(operator, outputs, y)
                new = operator.like([tensors.get(tensor, tensor) for tensor in operands], [y])
                if operator.kind in RESHAPES:
                    new = Operator("RESHAPE", [new.inputs[0], _shape(y)], [y])
                elif operator.kind == "DEPTHWISE_CONV_2D":
                    new.options.depthMultiplier = y.shape[3] // new.inputs[0].shape[3]
                replacements[operator] = [new]
        return replacements, tensors


def _layer(operator: Operator) -> Layer | None:
    if operator.kind not in WEIGHTED or not is_ordinary(operator):
        return None
    position, bias_position = WEIGHT_SLOTS[operator.kind].source, WEIGHT_SLOTS[operator.kind].bias
    x, stored, y = operator.inputs[position], operator.inputs[1], operator.output
    try:
        require(operator.activations == [x] and is_feature_map(x) and is_feature_map(y), "it is not quantised")
        require(x.shape and not getattr(operator.options, "weightsFormat", 0), "its weights are shuffled")
        weights, bias = read_constants(x, stored, operator.optional_input(bias_position), y.shape[-1])
    except Refusal:
        return None
    depthwise = operator.kind == "DEPTHWISE_CONV_2D"
    weights = weights.swapaxes(0, 3) if depthwise else weights
    mixes = not depthwise or x.shape[3] != y.shape[3]
    if mixes and weights.shape[-1] != x.shape[-1]:
        return None
    return Layer(x, weights.reshape(len(weights), -1, weights.shape[-1]), bias.ravel(), mixes)


def _keeps_channels(operator: Operator) -> bool:
    kind, inputs = operator.kind, operator.activations
    if len(operator.outputs) != 1 or not inputs or not is_ordinary(operator):
        return False
    depth = operator.output.shape[-1:]
    if not depth or not all(is_feature_map(t) and t.shape[-1:] == depth for t in (*inputs, operator.output)):
        return False
    if kind in NPU_BINARY | {"PRELU"}:
        return all(map(is_feature_map, operator.inputs))
    if inputs != operator.inputs[:1]:
        return False
    if kind == "MEAN":
        rank = len(inputs[0].shape)
        return rank - 1 not in operator.inputs[1].values.ravel() % rank
    return kind in NPU_UNARY | NPU_POOLS | RESIZES | RESHAPES | {"PAD", "PADV2", "MIRROR_PAD"}


def _shape(y: Tensor) -> Tensor:
    return y.derive("shape", data=np.array(y.shape, np.int32), quantisation=None)


def _take(values: Array, channels: Array, axis: int, zero: int) -> Array:
    taken: Array = values.take(channels, axis)
    np.moveaxis(taken, axis, 0)[channels == EMPTY] = zero
    return taken


def _layer_operands(
    operator: Operator, bias: Array, inputs: Array | None, outputs: Array | None, y: Tensor
) -> list[Tensor]:
    position, bias_position = WEIGHT_SLOTS[operator.kind].source, WEIGHT_SLOTS[operator.kind].bias
    operands = [*operator.inputs, ABSENT][: bias_position + 1]
    weights, values, quantisation = operands[1], operands[1].values, operands[1].q
    depthwise = operator.kind == "DEPTHWISE_CONV_2D"
    zero = quantisation.zero_point
    if outputs is not None:
        values, bias = _take(values, outputs, 3 if depthwise else 0, zero), _take(bias, outputs, 0, 0)
        quantisation = quantisation.take(outputs)
    if inputs is not None and not depthwise:
        values = _take(values, inputs, -1, zero)
    operands[1] = weights.derive("channels", data=values, quantisation=quantisation)
    product = Quantisation.of(quantisation.scales * np.float32(operands[position].q.scale))
    operands[bias_position] = y.derive("bias", data=bias, quantisation=product)
    if operator.kind == "TRANSPOSE_CONV":
        operands[0] = _shape(y)
    return operands


def _other_operands(operator: Operator, channels: Array | None, y: Tensor) -> list[Tensor]:
    if operator.kind not in NPU_BINARY | {"PRELU"} or channels is None:
        return operator.inputs
    return [
        t.derive("channels", data=t.values.take(channels, -1)) if t.is_constant and t.shape[-1:] > (1,) else t
        for t in operator.inputs
    ]
