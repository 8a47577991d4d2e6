"""The thread pool: work on all cores, with results that do not depend on how many there are."""

from collections import deque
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


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results of `function` for all items, in order. A slow item holds no other back."""
    listed = list(items)
    return list(in_parallel(function, listed, ahead=len(listed)) if len(listed) > 1 else map(function, listed))


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], *, ahead: int | None = None
) -> Iterator[Result]:
    """A lazy `parallel_map`, for results too large to hold at once: at most `ahead` wait, by default two a core.

    After an error or an interrupt, items that have not started are dropped, and running ones are not waited for.
    """
    workers, items = jobs(), iter(items)
    if workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        waiting = deque(pool.submit(function, item) for item in islice(items, ahead or 2 * workers))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(pool.submit(function, item) for item in islice(items, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
