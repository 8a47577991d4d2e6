"""Natural-gradient fine-tuning of a float model.

A step is the gradient divided by the K-FAC estimate of the Fisher matrix. That needs far fewer samples than Adam, and
no learning rate that depends on the model, as a step's size is set by the loss that is left.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import FloatLayer, Rounded
from npu_core.compress.float_model.network import FloatModel, Tape
from npu_core.compress.parameters import DEFAULTS, CompressionParameters, Damping
from npu_core.compress.train.distil import Batch
from npu_core.compress.train.kfac import Fishers, KroneckerFisher, damped, inverse
from npu_core.support.threads import in_parallel, parallel_map

_WARM_UP_STEPS = 4
_LONGEST_STEP = 0.5
"""As a share of Newton's step. Where few numbers are free, most of the loss is not theirs to remove."""


class Loss(Protocol):
    """What is trained on: numbered micro-batches, and a comparison of a model's outputs with their targets."""

    micro_batch_size: int

    @property
    def batch(self) -> Callable[[int], Batch]: ...

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]: ...


class _Free:
    """Moves all of a layer's weights and biases, but for those that a pattern holds at zero."""

    def __init__(self, layer: FloatLayer, fisher: KroneckerFisher, damping: Damping) -> None:
        self.layer, self.fisher, self.kept = layer, fisher, layer.kept
        self.rows = inverse(damped(fisher.output_factor, damping))
        self.columns = inverse(damped(fisher.input_factor, damping))

    def direction(self, gradient: Floats) -> Floats:
        layer, fisher = self.layer, self.fisher
        blocks = layer.blocks(gradient)
        slope = fisher.centred(blocks)
        if self.kept is not None:
            slope = slope * layer.weight_blocks(self.kept)
        weights = layer.joined(self.rows @ slope @ self.columns)
        weights = weights if self.kept is None else weights * self.kept
        return _with_bias(layer, fisher, weights, self.rows @ blocks[..., -1:])

    def move(self, change: Floats) -> None:
        self.layer.update(self.layer.matrix + change)


class _Held:
    """Moves only the biases and the steps of a rounded layer, so that its integers stay."""

    def __init__(self, layer: FloatLayer, fisher: KroneckerFisher, damping: Damping) -> None:
        self.layer, self.fisher, self.rounded = layer, fisher, layer.finest()
        rows, self.start = damped(fisher.output_factor, damping), self.rounded.real
        blocks = layer.weight_blocks(self.start)
        bends = rows * (blocks @ damped(fisher.input_factor, damping) @ blocks.mT)
        self.rows = inverse(rows)
        self.gains = inverse(damped(bends if layer.depthwise else bends.sum(axis=0, keepdims=True), damping))
        self.total = np.ones(len(self.start), np.float32)

    def direction(self, gradient: Floats) -> Floats:
        layer, blocks = self.layer, self.layer.blocks(gradient)
        slope = (layer.joined(self.fisher.centred(blocks)) * self.start).sum(axis=1)
        gains = (self.gains @ slope.reshape(len(self.gains), -1, 1)).reshape(-1, 1) * layer.per_channel
        return _with_bias(layer, self.fisher, gains * self.start, self.rows @ blocks[..., -1:])

    def move(self, change: Floats) -> None:
        gains = (change[:, :-1] * self.start).sum(axis=1) / (np.square(self.start).sum(axis=1) + 1e-30)
        self.total = np.clip(self.total + gains, 0.5, 2)
        rounded = Rounded(self.rounded.integers, self.rounded.steps * self.total)
        self.layer.update(np.column_stack([rounded.real, self.layer.matrix[:, -1] + change[:, -1]]), rounded)


def _with_bias(layer: FloatLayer, fisher: KroneckerFisher, weights: Floats, bias: Floats) -> Floats:
    own = bias.reshape(-1) if layer.depthwise else bias.mean(axis=0)[:, 0]
    return np.column_stack([weights, own - fisher.mean_output(layer, weights)])


def fine_tune(
    network: FloatModel,
    fishers: Fishers,
    loss: Loss,
    numbers: Iterator[int],
    samples: int,
    step_scale: float,
    *,
    held: Sequence[FloatLayer] = (),
    parameters: CompressionParameters = DEFAULTS,
) -> None:
    """Train on `samples` samples. The integers of the `held` layers stay as they are.

    Steps are as long as makes their own noise `step_scale` times the loss, at first, and fade to nothing.
    """
    micro_batches, momentum = max(1, parameters.batch_size // loss.micro_batch_size), parameters.momentum
    batch_size = micro_batches * loss.micro_batch_size
    steps = samples // batch_size
    if not steps:
        return

    def mover(layer: FloatLayer) -> _Free | _Held:
        return (_Held if layer in held else _Free)(layer, fishers[layer], parameters.tuning_damping)

    def learn(number: int) -> tuple[float, list[Floats]]:
        batch, tape = loss.batch(number), Tape()
        distortion, slopes = loss.compare(network.forward(batch.sources, tape), batch.targets)
        return distortion, [each[0] for each in network.backward(tape, slopes, lambda _: loss.micro_batch_size)]

    movers = parallel_map(mover, network.layers)
    velocities = [np.zeros_like(layer.matrix) for layer in network.layers]
    left = size = 0.0
    for step in range(steps):
        results = in_parallel(learn, [next(numbers) for _ in range(micro_batches)])
        total, gradients = next(results)
        for distortion, parts in results:
            total += distortion
            for gradient, part in zip(gradients, parts, strict=True):
                gradient += part
        gradients = [np.ascontiguousarray(gradient) / np.float32(batch_size) for gradient in gradients]
        directions = parallel_map(lambda pair: pair[0].direction(pair[1]), zip(movers, gradients, strict=True))
        length = sum(float(np.vdot(g, d)) for g, d in zip(gradients, directions, strict=True))
        if not 0 < length < math.inf:
            continue
        memory = max(0.1, 1 / (step + 1))
        left += memory * (total / batch_size - left)
        size += memory * (length - size)
        fade = min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / steps)
        rate = fade * (1 - momentum) * min(4 * step_scale * max(left, 0) / max(size, length / 2), _LONGEST_STEP)
        for each, velocity, direction in zip(movers, velocities, directions, strict=True):
            velocity *= momentum
            velocity -= rate * direction
            each.move(velocity)
