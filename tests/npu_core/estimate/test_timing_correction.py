import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.latency import published_timings
from npu_core.estimate.timing_correction import (
    KNOWN_ERROR_PERCENT,
    STREAM_ERROR_PERCENT,
    Timing,
    fit_correction,
    read_timings,
)
from npu_core.support.errors import InputError
from tests.support.corpus import corpus_file


def timings(*ratios):
    return [Timing(f"model_{i}", ratio * (1000 + i), 1000 + i) for i, ratio in enumerate(ratios)]


def test_the_margin_is_the_worst_underestimate_of_a_model_that_was_left_out():
    found = fit_correction(timings(1, 1, 1.331))
    assert (found.ratio, found.margin, found.error) == pytest.approx((1.1, 0.331, 0.331))
    assert fit_correction(timings(1, 1, 0.25)).error == pytest.approx(1)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.2, 5), min_size=3, max_size=12))
def test_no_measured_model_is_slower_than_its_calibrated_estimate(ratios):
    assert fit_correction(timings(*ratios)).cycles_scale >= max(ratios) * (1 - 1e-12)


def test_repeating_a_timing_does_not_shrink_the_error():
    once = timings(1, 1.2, 1.5)
    assert fit_correction(once * 5) == fit_correction(once)


@pytest.mark.parametrize(("given", "message"), [(timings(1, 1) * 2, "at least 3"), (timings(1, 1, 0.001), "the unit")])
def test_timings_that_cannot_calibrate_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        fit_correction(given)


def read(text, name="t.csv"):
    return read_timings(text, Path("/models", name), 500e6, lambda model: len(model.name))


def test_times_and_cycles_are_read_in_either_table():
    wanted = [Timing("/models/a b", 1e6, 3), Timing("/models/cc", 414172, 2)]
    assert read('Measured,note,Model\r\n2 ms,,a b\r\n\r\n"414,172 cycles",x,cc\r\n') == wanted
    assert read("model\tmeasured\na b\t2000us\ncc\t414172 cycles\n", "t.tsv") == wanted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "first line"),
        ("model,time\na,1ms", "first line"),
        ("model,measured\na,1000", "Line 2 .* needs a unit"),
        ("model,measured\na,1,5 ms", "Line 2 .* has 3 columns"),
    ],
)
def test_an_unclear_table_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.integration
def test_the_known_errors_are_those_of_the_published_timings():
    runs = list(published_timings(corpus_file("measurements.tsv").parent))
    assert math.ceil(100 * max(abs(run.timing.ratio - 1) for run in runs)) == KNOWN_ERROR_PERCENT
    assert 0 <= STREAM_ERROR_PERCENT - 100 * max(abs(run.error(run.stream_cycles)) for run in runs) < 5
