"""Asks the compiler what each operator would cost in other shapes.

Probes have blank weights, which compile quickly and leave only the cycles that fewer bits cannot save.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npu_core.compress.float_model.layer import has_weights
from npu_core.estimate import Candidate, Judge
from npu_core.graph import Array, Graph, Model, Operator, write_model
from npu_core.vela import Build, VelaOptions

Reshaping = Callable[[Graph], Mapping[Operator, Operator] | None]
"""Changes a copy of the graph, and says which old operator each new one is a piece of."""


def operator_cycles(build: Build, count: int) -> Array:
    """Vela's cycles for each of the `count` operators of the model that it was given."""
    steps = [step for step in build.steps if step.operator_index is not None]
    return np.bincount(np.array([s.operator_index for s in steps], int), [s.cycles for s in steps], count).astype(float)


def probe_cycles(
    model: Model,
    judge: Judge,
    options: VelaOptions,
    reshapings: Sequence[tuple[Reshaping, set[int]]],
    cpu_operators: int,
) -> list[Array | None]:
    """For each reshaping, the cycles of each of the model's operators, or None with more than `cpu_operators`.

    With a reshaping come the positions of the operators whose weights follow the 2:4 pattern.
    """
    files, origins = [], []
    for reshape, sparse in reshapings:
        copy = model.copy()
        positions = {operator: index for index, operator in enumerate(copy.graph.operators)}
        wholes = reshape(copy.graph) or {}
        origins.append([positions[wholes.get(operator, operator)] for operator in copy.graph.operators])
        for operator, origin in zip(copy.graph.operators, origins[-1], strict=True):
            if has_weights(operator):
                weights = operator.inputs[1]
                blank = np.full(weights.shape, weights.q.zero_point, weights.dtype)
                blank.reshape(-1)[: 2 if origin in sparse else 4] ^= 1
                operator.inputs[1] = weights.derive("blank", data=blank)
        files.append((write_model(copy), options))
    found = judge.judge_many(files)
    return [
        np.bincount(origin, operator_cycles(result.build, len(origin)), len(model.graph.operators))
        if isinstance(result, Candidate) and result.figures.cpu_operators <= cpu_operators
        else None
        for result, origin in zip(found, origins, strict=True)
    ]
