from itertools import product

import numpy as np
import pytest

from npu_core.estimate import Goal, Limits
from npu_core.estimate.shares import Demand, choose_builds, excess, joint_figures, share_out


def demand(sram, cycles, flash=100, lasting=10, runs=1):
    figures = {"sram_bytes": sram, "dram_bytes": 0, "cycles": cycles, "flash_bytes": flash}
    return Demand(figures, {"sram_bytes": lasting, "dram_bytes": 0}, runs)


def test_models_take_turns_in_memory_and_add_up_in_time():
    totals = joint_figures([demand(500, 70, lasting=20), demand(300, 5, lasting=100, runs=4)])
    assert totals == {"sram_bytes": 480 + 20 + 100, "dram_bytes": 0, "cycles": 90, "flash_bytes": 200}


@pytest.mark.parametrize("seed", range(20))
def test_the_choice_is_the_best_of_all_and_its_shares_keep_the_limits(seed):
    random = np.random.default_rng(seed)
    options = [
        [demand(*map(int, random.integers(50, 500, 3)), lasting=int(random.integers(40)), runs=runs) for _ in range(5)]
        for runs in (1, 2, 3)
    ]
    limits = Limits(sram_bytes=450, flash_bytes=900, cycles=2000)
    chosen = choose_builds(options, Goal(limits, "cycles"))
    best = min((excess(builds, limits), joint_figures(builds)["cycles"]) for builds in product(*options))
    assert (excess(chosen, limits), joint_figures(chosen)["cycles"]) == best
    full = [
        demand(share.sram_bytes, share.cycles, share.flash_bytes, build.lasting_bytes["sram_bytes"], build.runs)
        for share, build in zip(share_out(chosen, limits), chosen, strict=True)
    ]
    assert excess(full, limits) == 0
