"""The inputs on which a build is checked, and whether a tensor's values on them can show a fault."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from npu_core.graph import Array, Graph, Tensor
from npu_core.graph.compare import probes_for
from npu_core.graph.operators import RESHAPES, STATEFUL

_PROBE_VALUES = 2**22
_AMPLITUDES = (1, 1 / 2, 1, 1 / 8, 1, 1 / 4)
"""Noise over the whole range saturates many networks, so some probes are quieter."""
_MOST_WITH_STATE = 24
_LEAST_LEVELS = 4


def probes(graph: Graph, samples: Sequence[Array] | None = None) -> list[Array]:
    """Real `samples`, if there are any, and seeded noise: six inputs for a small model, down to two for a large one.

    A small streaming model gets more, since it takes a while for an input to reach the end of its buffers.
    """
    tensors = [tensor for tensor in graph.tensors() if not tensor.is_constant]
    has_state = any(operator.kind in STATEFUL for operator in graph.operators)
    affordable = _PROBE_VALUES // max(sum(tensor.size for tensor in tensors), 1)
    noise = probes_for(graph, min(max(affordable, 2), _MOST_WITH_STATE if has_state else len(_AMPLITUDES)))
    noise = [_varied(graph, tensor, each) for tensor, each in zip(graph.inputs, noise, strict=True)]
    if samples is None:
        return noise
    pairs = zip(samples, noise, strict=True)
    return [np.concatenate([real.reshape(-1, *made.shape[1:]), made]) for real, made in pairs]


def _varied(graph: Graph, tensor: Tensor, noise: Array) -> Array:
    """The noise at several amplitudes or, for an input that only indexes tables, across all their rows."""
    if tensor.quantisation is None and tensor.dtype.kind != "f":
        readers = graph.consumers()[tensor]
        rows = [op.inputs[0].shape[op.options.axis] for op in readers if op.kind == "GATHER" and op.inputs[1] is tensor]
        if not rows or len(rows) < len(readers) or tensor.dtype.kind != "i":
            return noise
        return np.random.default_rng(0).integers(min(rows), size=noise.shape).astype(tensor.dtype)
    if not noise.size:
        return noise
    amplitudes = np.resize(_AMPLITUDES, len(noise)).reshape((-1,) + (1,) * len(tensor.shape))
    middle = (float(noise.min()) + float(noise.max())) / 2
    quieter = (noise - middle) * amplitudes + middle
    return np.asarray(quieter if tensor.dtype.kind == "f" else np.round(quieter)).astype(tensor.dtype)


def is_telling(values: Array) -> bool:
    """Whether values change with the input and take several levels, unlike a saturated softmax or a class index."""
    return bool((values != values[:1]).any()) and len(np.unique(values)) >= _LEAST_LEVELS


def hidden_behind_outputs(graph: Graph, values: Mapping[Tensor, Array]) -> list[Tensor]:
    """For each output that is not telling, the last quantised tensors before it that are."""
    producers, found = graph.producers(), []
    waiting = [tensor for tensor in graph.outputs if not is_telling(values[tensor])]
    for tensor in waiting:
        operator = producers.get(tensor)
        if operator is None or tensor not in values:
            continue
        if tensor.quantisation and operator.kind not in RESHAPES and is_telling(values[tensor]):
            found.append(tensor)
        else:
            waiting += [source for source in dict.fromkeys(operator.activations) if source not in waiting]
    return [tensor for tensor in found if tensor not in graph.outputs]
