"""The choices that make a sum of cost tables least, by eliminating one variable at a time.

Networks are nearly chains, so the tables stay small and the answer is exact. Where one would grow too large, a variable
keeps its first choice.
"""

import math
from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np

from npu_core.graph import Array

Variable = TypeVar("Variable", bound=Hashable)

_LARGEST_TABLE = 1 << 20


def minimise_sum(tables: Sequence[tuple[Sequence[Variable], Array]]) -> dict[Variable, int]:
    """The choices that minimise the sum of cost tables, each with an axis for each of its variables."""
    sizes = {
        variable: size for variables, costs in tables for variable, size in zip(variables, costs.shape, strict=True)
    }
    pending = [(list(variables), costs) for variables, costs in tables]
    neighbours: dict[Variable, dict[Variable, None]] = {variable: {} for variable in sizes}
    for variables, _ in pending:
        for variable in variables:
            neighbours[variable].update(dict.fromkeys(other for other in variables if other != variable))

    def table_size(variable: Variable) -> int:
        return int(math.prod(sizes[each] for each in (variable, *neighbours[variable])))

    decisions: list[tuple[Variable, list[Variable], Array]] = []
    while neighbours:
        variable = min(neighbours, key=table_size)
        affordable = table_size(variable) <= _LARGEST_TABLE
        others = list(neighbours.pop(variable))
        touching = [table for table in pending if variable in table[0]]
        pending = [table for table in pending if variable not in table[0]]
        for other in others:
            del neighbours[other][variable]
            neighbours[other].update(dict.fromkeys(v for v in others if affordable and v != other))
        if affordable:
            total = sum((_aligned(*table, [variable, *others]) for table in touching), np.zeros(()))
            decisions.append((variable, others, total.argmin(axis=0)))
            pending.append((others, total.min(axis=0)))
        else:
            decisions.append((variable, [], np.zeros((), int)))
            pending += [
                ([v for v in names if v != variable], t.take(0, names.index(variable))) for names, t in touching
            ]
    choices: dict[Variable, int] = {}
    for variable, others, best in reversed(decisions):
        choices[variable] = int(best[tuple(choices[other] for other in others)])
    return choices


def _aligned(variables: list[Variable], costs: Array, order: list[Variable]) -> Array:
    moved = np.transpose(costs, [variables.index(variable) for variable in order if variable in variables])
    return np.expand_dims(moved, [axis for axis, variable in enumerate(order) if variable not in variables])
