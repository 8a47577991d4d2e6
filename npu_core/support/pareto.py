"""The Pareto filter for two costs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


def pareto_indices(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.intp]:
    """The entries that no other beats on both costs, by rising `first`. Of equal entries, the earliest is kept."""
    order = np.lexsort((second, first))
    ordered = second[order]
    front: NDArray[np.intp] = order[ordered < np.minimum.accumulate(np.append(np.inf, ordered))[:-1]]
    return front


def pareto_front(items: Sequence[T], costs: Callable[[T], tuple[float, float]]) -> list[T]:
    """The items whose two `costs` no other item beats, by rising first cost."""
    first, second = np.array([costs(item) for item in items], float).reshape(-1, 2).T
    return [items[index] for index in pareto_indices(first, second)]
