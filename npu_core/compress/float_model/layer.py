"""The weights of a convolution or fully connected layer, as one real matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.support.integers import ceil_div

#: Covariance is quadratic in a layer's inputs, so wider layers are treated as independent blocks of columns.
MAX_BLOCK_COLUMNS = 2304


def has_weights(operator: Operator) -> bool:
    """Whether this is a fully quantised layer with constant 8-bit weights."""
    if operator.kind not in WEIGHTED:
        return False
    operands = operands_of(operator)
    source, weights, bias = operands.source, operands.weights, operands.bias
    return (
        weights.is_constant
        and weights.size > 0
        and weights.dtype in (np.int8, np.uint8)
        and all(t.quantisation and t.dtype.kind in "iu" for t in (source, weights, operator.output))
        and (bias is None or bias.is_constant)
        and not source.is_constant
        and not getattr(operator.options, "weightsFormat", 0)
        and (operator.kind != "CONV_2D" or weights.shape[3] == source.shape[-1])
    )


@dataclass(frozen=True)
class Rounded:
    """Weights in their stored form: integers, less the zero point, times a step for each row."""

    integers: Array
    steps: Floats

    @property
    def real(self) -> Floats:
        return np.asarray(self.integers * self.steps[:, None], np.float32)


@dataclass(eq=False)
class FloatLayer:
    """One weight tensor and the operators that share it. Arrays are replaced, never changed in place.

    `matrix` has a row for each output channel: the weights by tap and input channel, then the first operator's bias.
    """

    operators: list[Operator]
    matrix: Floats
    bias_offsets: list[Floats]
    """How far each operator's bias is from the first one's."""
    rounded: Rounded | None
    """The stored form of `matrix`, unless the weights have moved since."""
    changed: bool = False
    is_factor: bool = False
    """Whether it is half of a layer that was split."""
    kept: Array | None = None
    """Which weights may differ from zero, once the layer follows a pattern."""
    given_bytes: float = np.inf
    """What its weights took in the original's encoded stream."""

    @classmethod
    def of(cls, operators: list[Operator]) -> FloatLayer:
        weights = operators[0].inputs[1]
        values = weights.values.astype(np.int16) - weights.q.zero_point
        depthwise = operators[0].kind == "DEPTHWISE_CONV_2D"
        integers = values.reshape(-1, values.shape[-1]).T if depthwise else values.reshape(len(values), -1)
        rounded = Rounded(integers, np.broadcast_to(weights.q.scales, len(integers)))
        biases = []
        for operator in operators:
            bias = operands_of(operator).bias
            unit = rounded.steps * operands_of(operator).source.q.scale
            biases.append(np.asarray(unit * (0 if bias is None else bias.values.reshape(-1)), np.float32))
        return cls(operators, np.column_stack([rounded.real, biases[0]]), [b - biases[0] for b in biases], rounded)

    @property
    def tensor(self) -> Tensor:
        return self.operators[0].inputs[1]

    @property
    def name(self) -> str:
        return self.operators[0].layer

    @property
    def depthwise(self) -> bool:
        return self.operators[0].kind == "DEPTHWISE_CONV_2D"

    @property
    def weights(self) -> Floats:
        return self.matrix[:, :-1]

    @property
    def taps(self) -> int:
        shape = self.tensor.shape
        return shape[1] * shape[2] if len(shape) == 4 else 1

    @property
    def positions(self) -> int:
        """How often one inference uses each weight."""
        return sum(operator.output.size for operator in self.operators) // len(self.matrix)

    @property
    def per_channel(self) -> bool:
        """Whether each row may have its own step. Many runtimes refuse that for fully connected layers."""
        convolution = self.operators[0].kind != "FULLY_CONNECTED"
        return self.tensor.q.per_channel or (convolution and self.tensor.dtype == np.int8)

    def update(self, matrix: Array, rounded: Rounded | None = None) -> None:
        self.matrix, self.rounded, self.changed = np.asarray(matrix, np.float32), rounded, True

    def rescale(self, inputs: float, outputs: float) -> None:
        """Follow a change of units that multiplies the layer's inputs and outputs by these factors. Integers stay."""
        factors = np.append(np.full(self.weights.shape[1], outputs / inputs), outputs).astype(np.float32)
        rounded = self.rounded and Rounded(self.rounded.integers, self.rounded.steps * factors[0])
        self.update(self.matrix * factors, rounded)
        self.bias_offsets = [offset * factors[-1] for offset in self.bias_offsets]

    def blocks(self, matrix: Floats) -> Floats:
        """[..., rows, columns] as [..., blocks, rows, columns]: the parts that have a covariance each.

        Every block ends with the bias column.
        """
        if self.depthwise:
            return matrix[..., None, :]
        columns = matrix.shape[-1] - 1
        count = ceil_div(columns, MAX_BLOCK_COLUMNS)
        if count == 1:
            return matrix[..., None, :, :]
        wide = np.pad(matrix[..., :-1], [(0, 0)] * (matrix.ndim - 1) + [(0, -columns % count)])
        return np.stack([np.concatenate([part, matrix[..., -1:]], -1) for part in np.split(wide, count, -1)], -3)

    def weight_blocks(self, weights: Array) -> Array:
        """`blocks`, for a matrix without the bias column."""
        return self.blocks(np.column_stack([weights, weights[:, 0]]))[..., :-1]

    def row_blocks(self, values: Array) -> Array:
        """A value for each row, as [blocks, rows]."""
        return values[:, None] if self.depthwise else np.tile(values, (len(self.blocks(self.matrix[:1])), 1))

    def joined(self, blocks: Array) -> Array:
        """The inverse of `weight_blocks`."""
        if self.depthwise:
            return np.asarray(blocks[:, 0])
        return np.concatenate(list(blocks), -1)[:, : self.weights.shape[1]]

    def volume(self, rows: Array) -> Array:
        """A matrix of weights in the shape of the tensor."""
        return np.ascontiguousarray(rows.T if self.depthwise else rows).reshape(self.tensor.shape)

    def step_limits(self) -> tuple[Floats, Floats]:
        """The finest steps at which weights and biases fit their types, and the coarsest that keep biases precise."""
        finest, coarsest = np.abs(self.weights).max(axis=1) / 127, np.inf
        for operator, offset in zip(self.operators, self.bias_offsets, strict=True):
            source = operands_of(operator).source.q.scale
            finest = np.maximum(finest, np.abs(self.matrix[:, -1] + offset) / source / 2**30)
            coarsest = min(coarsest, 0.99 * operator.output.q.scale / source)
        finest = np.maximum(finest, coarsest * 2**-24)
        finest = finest if self.per_channel else np.full_like(finest, finest.max())
        return finest, np.maximum(finest, np.float32(coarsest))

    def finest(self) -> Rounded:
        """The stored form, or else the nearest one with all 8 bits."""
        if self.rounded is not None:
            return self.rounded
        steps = self.step_limits()[0]
        return Rounded(np.round(self.weights / steps[:, None]).astype(np.int16), steps)

    def store(self, rounded: Rounded) -> None:
        """Give the operators new weight and bias tensors."""
        old, zero_point = self.tensor, 0
        if old.dtype == np.uint8:
            fits = -old.q.zero_point <= rounded.integers.min() and rounded.integers.max() <= 255 - old.q.zero_point
            zero_point = old.q.zero_point if fits else 128
        steps = rounded.steps if self.per_channel else rounded.steps[:1]
        quantisation = Quantisation.of(steps, zero_point, 3 if self.depthwise else 0)
        weights = Tensor.constant(old.name, self.volume(rounded.integers + zero_point), old.dtype, quantisation)
        for operator, offset in zip(self.operators, self.bias_offsets, strict=True):
            operands = operands_of(operator)
            slot, source, bias = operands.slots.bias, operands.source, operands.bias
            dtype = np.dtype(np.int64 if source.dtype == np.int16 else np.int32) if bias is None else bias.dtype
            unit = Quantisation.of(steps * np.float32(source.q.scale))
            limit = 2**31 - 1 if dtype == np.int32 else 2**39 - 1  # the NPU's biases have 40 bits
            values = np.clip(np.round((self.matrix[:, -1] + offset).astype(np.float64) / unit.scales), -limit, limit)
            name = f"{old.name}/bias" if bias is None else bias.name
            operator.inputs = [*operator.inputs[:slot], Tensor.constant(name, values, dtype, unit)]
            operator.inputs[1] = weights
            if operator.kind == "TRANSPOSE_CONV":
                operator.version = max(operator.version, 3)  # the first with a bias
