"""Finds a form of a model that Vela compiles correctly, for every search to start from."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from npu_core.estimate import Candidate, Judge
from npu_core.estimate.judge import Rewrite
from npu_core.graph import read_model
from npu_core.graph.parts import first_failing
from npu_core.simulate.verify import verify
from npu_core.vela import VelaError, VelaRejection
from npu_core.workarounds import Repaired, avoid_known_faults, ways_round
from npu_gate.checks.verifier import Verifier

log = logging.getLogger(__name__)

_MOST_REPAIRS = 32


@dataclass(frozen=True)
class Start:
    """The model to compile, the judge to compile it with, and the workarounds that led to them."""

    model: bytes
    judge: Judge
    rewrites: tuple[Rewrite, ...]

    def credited(self, candidate: Candidate) -> Candidate:
        """A build of `model`, with the workarounds among its rewrites."""
        return replace(candidate, rewrites=(*self.rewrites, *candidate.rewrites))


def sound_start(verifier: Verifier, judge: Judge) -> Start:
    """Avoids Vela's known faults and then, one after another, those that its build of the model turns out to have.

    Where there is no way round, the start is the furthest that was reached, and `Verifier.confirm` refuses its build.
    """
    repaired = avoid_known_faults(verifier.model, judge.target.npu)
    left = _operators_left(repaired, verifier, judge)
    for _ in range(_MOST_REPAIRS):
        if not left:
            break
        log.info("Looking for a way round a fault of Vela's")
        index = len(read_model(repaired.model).graph.operators) - left
        attempts = ((way, _operators_left(way, verifier, judge)) for way in ways_round(repaired, index))
        further = next((attempt for attempt in attempts if attempt[1] < left), None)
        if further is None:
            break
        repaired, left = further
    rewrites = tuple(Rewrite(*change) for change in repaired.changes)
    return Start(repaired.model, _judge_for(repaired, judge), rewrites)


def first_sound(builds: Sequence[Candidate], verifier: Verifier) -> Candidate:
    """The best of one model's builds to which there is no objection or, failing that, the best."""
    return next((build for build in builds if not verifier.objection(build, build)), builds[0])


def _judge_for(repaired: Repaired, judge: Judge) -> Judge:
    changed = copy.copy(judge)
    changed.base = replace(judge.base, on_cpu=repaired.on_cpu)
    return changed


def _operators_left(repaired: Repaired, verifier: Verifier, judge: Judge) -> int:
    """The number of operators from the first that Vela gets wrong to the end, which is 0 if it is not seen to err."""
    judge, model = _judge_for(repaired, judge), read_model(repaired.model)
    operators = model.graph.operators
    try:
        candidate = judge.judge(repaired.model)
    except VelaRejection as rejection:
        return len(operators) - (rejection.operator_index or 0)
    if not verifier.enabled:
        return 0
    outcome = verifier.outcome(candidate)
    if outcome.run.fault:
        return len(operators) - first_failing(model, lambda part: _fails_a_check(part, judge))
    cause = outcome.trace.miscompiled if outcome.trace else None
    if cause is None:
        return 0
    # The trace may be of the model before the repairs, or of its first part, so its index is only a hint.
    named = [index for index, op in enumerate(operators) if (op.label, op.layer) == (cause.kind, cause.layer)]
    return len(operators) - min(named, key=lambda index: abs(index - cause.index), default=0)


def _fails_a_check(model: bytes, judge: Judge) -> bool:
    try:
        return verify(None, judge.judge(model).build.compiled, stand_ins=True).fault is not None
    except VelaError:
        return False
