"""Gives each layer's output the mean and the deviation that it had before a change, as batch normalisation would.

A small error in every layer's gain compounds through a deep network, and this removes it without training.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.layer import FloatLayer, Rounded
from npu_core.compress.float_model.network import FloatModel

_MOST_GAIN = 1.5


@contextmanager
def keeping_statistics(network: FloatModel, sources: Sequence[Floats]) -> Iterator[None]:
    """A context for changing `network`. Afterwards its statistics on these samples are restored, layer by layer."""
    before: dict[FloatLayer, tuple[Floats, Floats]] = {}

    def record(layer: FloatLayer, output: Floats) -> None:
        before[layer] = _statistics(layer, output)

    def restore(layer: FloatLayer, output: Floats) -> None:
        if layer not in before or len(layer.operators) > 1:
            return
        (wanted_mean, wanted_variance), (mean, variance) = before[layer], _statistics(layer, output)
        gains = np.sqrt(wanted_variance / variance).clip(1 / _MOST_GAIN, _MOST_GAIN)
        shifts = (wanted_mean - gains * mean) * np.float32(layer.operators[0].output.q.scale)
        output *= gains
        output += shifts
        matrix = layer.matrix * gains[:, None]
        matrix[:, -1] += shifts
        layer.update(matrix, layer.rounded and Rounded(layer.rounded.integers, layer.rounded.steps * gains))

    network.forward(sources, on_product=record)
    yield
    network.forward(sources, on_product=restore)


def _statistics(layer: FloatLayer, output: Floats) -> tuple[Floats, Floats]:
    """Each channel's mean and variance, in steps of the output, since a change may rescale it."""
    steps = output.reshape(-1, output.shape[-1]) / np.float32(layer.operators[0].output.q.scale)
    mean = steps.mean(axis=0, dtype=np.float64).astype(np.float32)
    variance = np.square(steps - mean).mean(axis=0, dtype=np.float64).astype(np.float32) + np.float32(1 / 12)
    return mean, variance if layer.per_channel else np.full_like(variance, variance.mean())
