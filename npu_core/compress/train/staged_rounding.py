"""Rounds a float model a few layers at a time, so that those which are still free can make up for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import CompressionParameters
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.fine_tune import fine_tune
from npu_core.compress.train.kfac import Fishers, KroneckerFisher
from npu_core.support.threads import parallel_map


def round_in_stages(
    network: FloatModel,
    fishers: Fishers,
    teacher: Teacher,
    numbers: Iterator[int],
    round_one: Callable[[FloatLayer, KroneckerFisher], None],
    layers: Sequence[FloatLayer],
    samples: int,
    parameters: CompressionParameters,
) -> None:
    """Round `layers` with `round_one`: the largest, which do the most harm, first. The rest keep their integers.

    Without `parameters.stage_shares`, all are rounded at once, and the samples only refit biases and steps.
    """
    waiting = sorted(layers, key=lambda layer: -layer.matrix.size)
    sizes = np.array([layer.matrix.size for layer in waiting])
    stage_numbers = np.searchsorted(parameters.stage_shares, (np.cumsum(sizes) - sizes) / max(sizes.sum(), 1))
    stages = [[waiting[i] for i in np.flatnonzero(stage_numbers == number)] for number in np.unique(stage_numbers)]
    held = [layer for layer in network.layers if layer not in layers]
    weights = sum(layer.matrix.size for layer in network.layers)
    step_scale = parameters.rounding_step_scale * min(1, parameters.few_weights / weights) ** 0.5
    for stage in stages:
        parallel_map(lambda layer: round_one(layer, fishers[layer]), stage)
        held += stage
        fine_tune(
            network, fishers, teacher, numbers, samples // len(stages), step_scale, held=held, parameters=parameters
        )
