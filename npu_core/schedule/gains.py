"""Gains in cycles that both Vela's estimate and the count of the command stream bear out."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_core.estimate import Candidate, Goal, Judge


@dataclass(frozen=True)
class Speedup:
    """How many times fewer cycles one build takes than another, by each of the two estimates."""

    by_vela: float
    by_count: float

    @property
    def confirmed(self) -> float:
        return min(self.by_vela, self.by_count)


def speedup(judge: Judge, before: Candidate, after: Candidate) -> Speedup:
    if before.build.compiled == after.build.compiled:
        return Speedup(1.0, 1.0)
    by_vela = max(before.figures.cycles, 1) / max(after.figures.cycles, 1)
    return Speedup(by_vela, max(judge.counted_cycles(before), 1) / max(judge.counted_cycles(after), 1))


def rank_builds(builds: Sequence[Candidate], judge: Judge, goal: Goal, reference: Candidate) -> list[Candidate]:
    """Best first. If cycles are the objective, rewritten builds rank by their confirmed gain on `reference`."""
    ranked = sorted(builds, key=lambda build: goal.rank(build.figures))
    if goal.minimise != "cycles":
        return ranked
    confirmed: dict[int, float] = {}
    for index, build in enumerate(ranked):
        # A confirmed figure is never under Vela's, so no later build can be the best.
        if not goal.fits(build.figures) or any(build.figures.cycles > cycles for cycles in confirmed.values()):
            break
        gain = speedup(judge, reference, build).confirmed if build.rewrites else None
        confirmed[index] = reference.figures.cycles / gain if gain else build.figures.cycles
    return [ranked[index] for index in sorted(confirmed, key=confirmed.__getitem__)] + ranked[len(confirmed) :]
