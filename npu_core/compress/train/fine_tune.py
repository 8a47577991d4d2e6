"""Fine-tunes a twin to answer as the original does.

Steps follow the natural gradient: the gradient divided by the curvature. That needs far fewer samples than Adam, and
no learning rate that depends on the model, as a step's size is set by the loss that is left.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import Layer, Rounded
from npu_core.compress.float_model.network import Tape, Twin
from npu_core.compress.train.distil import Lesson
from npu_core.compress.train.kfac import Curvature, damped, inverse
from npu_core.graph import Array
from npu_core.support.threads import in_parallel

_BATCH, _MOMENTUM = 32, 0.5
_WARM_UP_STEPS = 4
_LONGEST_STEP = 0.5
"""As a share of Newton's step. Where few numbers are free, most of the loss is not theirs to remove."""
#: More damping than rounding needs: a step trusts the curvature far from where it was measured.
_DAMPING = 0.1, 0.1


class Tutor(Protocol):
    shard: int

    @property
    def lesson(self) -> Callable[[int], Lesson]: ...

    def compare(self, ends: Sequence[Floats], answers: Sequence[Floats]) -> tuple[float, list[Floats]]: ...


class _Free:
    """Moves all of a layer's weights and biases, but for those that a pattern holds at zero."""

    def __init__(self, layer: Layer, curvature: Curvature, kept: Array | None) -> None:
        self.layer, self.curvature, self.kept = layer, curvature, kept
        self.rows = inverse(damped(curvature.rows, *_DAMPING))
        self.columns = inverse(damped(curvature.columns, *_DAMPING))

    def direction(self, gradient: Floats) -> Floats:
        layer, curvature = self.layer, self.curvature
        blocks = layer.blocks(gradient)
        slope = curvature.centred(blocks)
        if self.kept is not None:
            slope = slope * layer.weight_blocks(self.kept)
        weights = layer.joined(self.rows @ slope @ self.columns)
        weights = weights if self.kept is None else weights * self.kept
        return _with_bias(layer, curvature, weights, self.rows @ blocks[..., -1:])

    def move(self, change: Floats) -> None:
        self.layer.update(self.layer.matrix + change)


class _Held:
    """Moves only the biases and the steps of a rounded layer, so that its integers stay."""

    def __init__(self, layer: Layer, curvature: Curvature, rounded: Rounded) -> None:
        self.layer, self.curvature, self.rounded = layer, curvature, rounded
        rows, self.start = damped(curvature.rows, *_DAMPING), rounded.real
        blocks = layer.weight_blocks(self.start)
        bends = rows * (blocks @ damped(curvature.columns, *_DAMPING) @ blocks.mT)
        self.rows = inverse(rows)
        self.gains = inverse(damped(bends if layer.depthwise else bends.sum(axis=0, keepdims=True), *_DAMPING))
        self.total = np.ones(len(self.start), np.float32)

    def direction(self, gradient: Floats) -> Floats:
        layer, blocks = self.layer, self.layer.blocks(gradient)
        slope = (layer.joined(self.curvature.centred(blocks)) * self.start).sum(axis=1)
        gains = (self.gains @ slope.reshape(len(self.gains), -1, 1)).reshape(-1, 1) * layer.per_channel
        return _with_bias(layer, self.curvature, gains * self.start, self.rows @ blocks[..., -1:])

    def move(self, change: Floats) -> None:
        gains = (change[:, :-1] * self.start).sum(axis=1) / (np.square(self.start).sum(axis=1) + 1e-30)
        self.total = np.clip(self.total + gains, 0.5, 2)
        rounded = Rounded(self.rounded.integers, self.rounded.steps * self.total)
        self.layer.update(np.column_stack([rounded.real, self.layer.matrix[:, -1] + change[:, -1]]), rounded)


def _with_bias(layer: Layer, curvature: Curvature, weights: Floats, bias: Floats) -> Floats:
    own = bias.reshape(-1) if layer.depthwise else bias.mean(axis=0)[:, 0]
    return np.column_stack([weights, own - curvature.mean_output(layer, weights)])


def tune(
    twin: Twin,
    curvatures: Sequence[Curvature],
    teacher: Tutor,
    numbers: Iterator[int],
    samples: int,
    *,
    held: Sequence[Layer] = (),
    stride: float = 0.7,
) -> None:
    """Train on `samples` samples. The integers of the `held` layers stay as they are.

    Steps are as long as makes their own noise `stride` times the loss, at first, and fade to nothing.
    """
    shards = max(1, _BATCH // teacher.shard)
    steps = samples // (shards * teacher.shard)
    if not steps:
        return

    def mover(layer: Layer, curvature: Curvature) -> _Free | _Held:
        return _Held(layer, curvature, layer.finest()) if layer in held else _Free(layer, curvature, layer.kept)

    def learn(number: int) -> tuple[float, list[Floats]]:
        lesson, tape = teacher.lesson(number), Tape()
        distortion, slopes = teacher.compare(twin.forward(lesson.sources, tape), lesson.answers)
        return distortion, [each[0] for each in twin.backward(tape, slopes, lambda _: teacher.shard)]

    movers = list(in_parallel(lambda pair: mover(*pair), zip(twin.layers, curvatures, strict=True)))
    velocities = [np.zeros_like(layer.matrix) for layer in twin.layers]
    left = size = 0.0
    for step in range(steps):
        distortions, parts = zip(*in_parallel(learn, [next(numbers) for _ in range(shards)]), strict=True)
        gradients = [np.sum(each, axis=0) / (shards * teacher.shard) for each in zip(*parts, strict=True)]
        directions = list(in_parallel(lambda pair: pair[0].direction(pair[1]), zip(movers, gradients, strict=True)))
        length = sum(float(np.vdot(g, d)) for g, d in zip(gradients, directions, strict=True))
        if not 0 < length < math.inf:
            continue
        memory = max(0.1, 1 / (step + 1))
        left += memory * (sum(distortions) / (shards * teacher.shard) - left)
        size += memory * (length - size)
        fade = min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / steps)
        rate = fade * (1 - _MOMENTUM) * min(4 * stride * max(left, 0) / max(size, length / 2), _LONGEST_STEP)
        for each, velocity, direction in zip(movers, velocities, directions, strict=True):
            velocity *= _MOMENTUM
            velocity -= rate * direction
            each.move(velocity)
