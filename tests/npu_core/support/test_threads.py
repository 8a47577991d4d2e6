import itertools
import threading

import pytest

from npu_core.support import threads


@pytest.fixture(params=[1, 3])
def cores(request, monkeypatch):
    monkeypatch.setattr(threads, "jobs", lambda: request.param)
    return request.param


@pytest.mark.parametrize("count", [0, 1, 50])
def test_results_keep_their_order(cores, count):
    assert threads.parallel_map(lambda n: n * n, range(count)) == [n * n for n in range(count)]


def test_the_lazy_form_reads_only_a_little_ahead(cores):
    numbers = itertools.count()
    assert next(threads.in_parallel(str, numbers)) == "0"
    assert next(numbers) <= 2 * cores + 1


def test_an_error_drops_the_items_that_have_not_started(cores):
    started, release = [], threading.Event()

    def work(number):
        started.append(number)
        if number == 0:
            raise ValueError("first")
        release.wait(10)

    with pytest.raises(ValueError, match="first"):
        threads.parallel_map(work, range(100))
    release.set()
    assert len(started) <= cores + 1
