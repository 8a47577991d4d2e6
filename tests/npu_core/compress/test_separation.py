import numpy as np
import pytest

from npu_core.compress.separation import separate
from npu_core.data import open_dataset
from npu_core.graph import Tensor

INPUTS = [Tensor("x", (1, 4), np.dtype(np.float32))]


@pytest.mark.parametrize(
    ("ours", "theirs", "sizes"),
    [
        (range(40), range(40, 100), (40, 60)),
        (range(40), range(30, 100), (30, 70)),
        (range(40), range(39, -1, -1), (20, 20)),
        (range(40), range(100), (20, 80)),
        ([*range(40)] * 2, range(40), (40, 20)),
    ],
)
def test_no_sample_is_on_both_sides(ours, theirs, sizes, saved):
    x = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    given = (open_dataset(saved({"x": x[list(rows)]}, f"{name}.npz")) for name, rows in enumerate((ours, theirs)))
    calibration, evaluation = separate(*given, INPUTS)
    assert (len(calibration), len(evaluation)) == sizes
    assert not np.isin(calibration.arrays(INPUTS)[0], evaluation.arrays(INPUTS)[0]).any()
