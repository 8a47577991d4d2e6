import numpy as np
import pytest

from npu_core.schedule.rewriter.variable_elimination import minimise_sum


@pytest.mark.parametrize("seed", range(30))
def test_it_agrees_with_brute_force(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 4, 6)
    scopes = [[v] for v in range(6)] + [
        random.choice(6, random.integers(2, 4), replace=False).tolist() for _ in range(6)
    ]
    tables = [
        (scope, np.where(random.random(sizes[scope]) < 0.05, np.inf, random.random(sizes[scope]))) for scope in scopes
    ]

    def total(choices):
        return sum(costs[tuple(choices[variable] for variable in scope)] for scope, costs in tables)

    assert total(minimise_sum(tables)) == pytest.approx(min(map(total, np.ndindex(*sizes))))


def test_a_tangle_still_gets_a_choice_no_worse_than_the_first():
    random = np.random.default_rng(0)
    tables = [([a, b], random.random((8, 8))) for a in range(12) for b in range(a)]
    choices = minimise_sum(tables)
    assert sum(costs[choices[a], choices[b]] for (a, b), costs in tables) < sum(costs[0, 0] for _, costs in tables)
