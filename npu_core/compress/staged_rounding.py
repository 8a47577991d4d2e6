"""Rounds a twin a few layers at a time, so that the layers which are still free can make up for those that are not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from npu_core.compress.float_model.layer import Layer
from npu_core.compress.float_model.network import Twin
from npu_core.compress.train.distil import Teacher
from npu_core.compress.train.fine_tune import tune
from npu_core.compress.train.kfac import Curvature
from npu_core.support.threads import in_parallel

_SHARES = (0.25, 0.5, 0.7, 0.85, 0.95)  # of all weights, at which a new stage starts
_STRIDE = 0.35  # much of what rounding loses cannot be trained away


def round_in_stages(
    twin: Twin,
    curvatures: Sequence[Curvature],
    teacher: Teacher,
    numbers: Iterator[int],
    settle: Callable[[Layer, Curvature], None],
    layers: Sequence[Layer],
    samples: int,
    *,
    staged: bool,
) -> None:
    """`settle` rounds one of `layers`; the largest, which do the most harm, go first. The rest keep their integers.

    Unless `staged`, all are rounded at once, and the samples only refit biases and steps.
    """
    curvature_of = dict(zip(twin.layers, curvatures, strict=True))
    waiting = sorted(layers, key=lambda layer: -layer.matrix.size)
    sizes = np.array([layer.matrix.size for layer in waiting])
    stage_numbers = np.searchsorted(_SHARES if staged else (), (np.cumsum(sizes) - sizes) / max(sizes.sum(), 1))
    stages = [[waiting[i] for i in np.flatnonzero(stage_numbers == number)] for number in np.unique(stage_numbers)]
    held = [layer for layer in twin.layers if layer not in layers]
    for stage in stages:
        list(in_parallel(lambda layer: settle(layer, curvature_of[layer]), stage))
        held += stage
        tune(twin, curvatures, teacher, numbers, samples // len(stages), held=held, stride=_STRIDE)
