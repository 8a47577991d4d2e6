"""The estimates of the arena and of the CPU's work, against the real kernels, on operators that were not fitted to."""

import pytest

from npu_core.estimate.cpu import CYCLES_PER_INSTRUCTION, cpu_instructions
from npu_core.estimate.runtime import arena_need
from npu_core.vela.compiled import read_compiled
from npu_gate.firmware.kernels import OLDEST
from npu_gate.firmware.operators import objection
from tests.support.board import Bench
from tests.support.cpu_cases import CASES, TYPES, cpu_model

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("bench"))


@pytest.mark.parametrize("name", CASES)
def test_the_arena_is_just_enough_and_the_cycles_cover_the_instructions(name, bench):
    """Each case takes one of the types that its kernel accepts, and the cases take them in turn."""
    turn = list(CASES).index(name) % len(TYPES)
    for dtype in TYPES[turn:] + TYPES[:turn]:
        model = cpu_model(name, dtype, seeds=(1000, 1001))
        parsed = read_compiled(model)
        if not any(objection(operator, OLDEST) for operator in parsed.cpu_operators):
            break
    else:
        assert bench.run(model).failure
        return
    transcript = bench.run(model)
    assert transcript.failure is None
    least = transcript.least_arena_bytes
    assert least <= arena_need(parsed).arena_bytes <= least + max(512, least // 50)
    measured, estimate = sum(transcript.instructions), sum(map(cpu_instructions, parsed.cpu_operators))
    assert measured <= estimate * CYCLES_PER_INSTRUCTION and estimate < 4 * measured
