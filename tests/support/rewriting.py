"""Checks of one rewrite rule: on the reference kernels, and on what Vela makes of its result."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from npu_core.estimate.figures import Figures
from npu_core.estimate.judge import Judge
from npu_core.graph import Quantisation, read_model, write_model
from npu_core.graph.compare import interface_difference, same_outputs
from npu_core.schedule.gains import Speedup, speedup
from npu_core.simulate.verify import verify
from npu_core.target import resolve_target

U55, U65, U85 = "ethos-u55-256", "ethos-u65-256", "ethos-u85-256"


@cache
def judge_for(target=U55):
    return Judge(resolve_target(target))


@dataclass(frozen=True)
class Outcome:
    kinds: list[str]
    before: Figures
    after: Figures
    gain: Speedup

    @property
    def speedup(self):
        """The smaller of the gains by Vela's estimate and by the count of the stream."""
        return self.gain.confirmed


def rewritten(rule, model, target=U55):
    """The result of a rule that must match, and must keep the interface and every output bit."""
    original = read_model(model)
    untouched = write_model(original)
    result = rule.apply(original, judge_for(target).target)
    assert result, rule.refusals(original, judge_for(target).target)
    assert write_model(original) == untouched
    assert interface_difference(original.graph, result.model.graph) is None
    assert same_outputs(model, write_model(result.model), count=4)
    return result.model


def on_npu(rule, model, target=U55):
    """`rewritten`, and its compiled form must be as near to the reference as the original's."""
    result, judge = rewritten(rule, model, target), judge_for(target)
    before, after = judge.judge(model), judge.judge(write_model(result))
    assert_no_further(model, before, after)
    return Outcome(
        [operator.kind for operator in result.graph.operators],
        before.figures,
        after.figures,
        speedup(judge, before, after),
    )


def assert_no_further(model, before, after):
    assert after.figures.cpu_operators <= before.figures.cpu_operators
    ours = verify(model, after.build.compiled)
    assert ours.ran, ours
    assert ours.identical or not ours.is_further_than(verify(model, before.build.compiled)), ours


def refusal(rule, model, target=U55):
    """Why a rule leaves a model in which it must find nothing."""
    given = read_model(model), judge_for(target).target
    assert rule.apply(*given) is None
    return "; ".join(rule.refusals(*given).values())


def any_quantisation(builder, like=0.03):
    """A scale within a factor of 4 of `like`, and any zero point."""
    limits = np.iinfo(builder.dtype)
    scale = like * 4 ** builder.random.uniform(-1, 1) * 256 / 2**limits.bits
    return Quantisation.of(scale, 0 if limits.bits == 16 else builder.random.integers(limits.min, limits.max + 1))


def pick(builder, *choices):
    return choices[builder.random.integers(len(choices))]


def between(builder, low, high):
    return int(builder.random.integers(low, high + 1))


def seeded_cases(count, types=(np.int8, np.int8, np.uint8, np.int16)):
    """(seed, type, target) for property tests, going round the types and the NPU families."""
    return [(seed, types[seed % len(types)], (U55, U55, U85, U55, U65)[seed % 5]) for seed in range(count)]
