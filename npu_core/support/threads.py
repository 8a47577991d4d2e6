"""Work on all cores, with results that do not depend on how many there are."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from npu_core.support.limits import jobs

Item = TypeVar("Item")
Result = TypeVar("Result")


def serial_algebra() -> Any:
    """A context in which BLAS uses one thread, as its sums would otherwise be ordered by the number of cores."""
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, with few results waiting at a time."""
    workers, items = jobs(), iter(items)
    if workers == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting = [pool.submit(function, item) for item in islice(items, 2 * workers)]
        while waiting:
            result = waiting.pop(0).result()
            waiting += [pool.submit(function, item) for item in islice(items, 1)]
            yield result
