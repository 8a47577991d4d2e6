import numpy as np
import pytest

from npu_core.support.pareto import pareto_front


@pytest.mark.parametrize("seed", range(20))
def test_the_front_is_the_points_that_no_other_beats(seed):
    points = [tuple(point) for point in np.random.default_rng(seed).integers(0, 8, (seed, 2)).tolist()]
    beaten = {p for p in points for q in points if q != p and q[0] <= p[0] and q[1] <= p[1]}
    assert pareto_front(points, lambda point: point) == sorted(set(points) - beaten)
