"""Finds the best build that passes the checks, and checks no build that would fail for a cause already known."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from npu_core.estimate import Candidate, Rewrite

_log = logging.getLogger(__name__)

Check = Callable[[Candidate], str | None]
"""Gives the reason to drop a build, if there is one."""

_ATTEMPTS = 2
"""How many tilings or options of one sound graph may fail before the rest of them are given up."""


@dataclass(frozen=True)
class Choice:
    """The outcome of checking builds in order."""

    chosen: Candidate | None
    dropped: tuple[Candidate, ...]
    notes: tuple[str, ...]
    faulty_rule: str | None = None
    """A rule that spoilt a sound graph. No build was chosen, as the search should run again without it."""


@dataclass
class _Cause:
    """Why some builds fail: the rewrite `name`, applied after `before`. With no name, the untouched model fails too."""

    before: tuple[Rewrite, ...]
    name: str | None
    reason: str
    refused: list[Candidate] = field(default_factory=list)
    unchecked: list[Candidate] = field(default_factory=list)
    is_certain: bool = False

    def explains(self, candidate: Candidate) -> bool:
        if self.name is None:
            # Only something that no refused build had can mend the fault.
            return any(_features(candidate) <= _features(refused) for refused in self.refused)
        *before, then = candidate.rewrites[: len(self.before) + 1] or [None]
        shares = then is not None and (tuple(before), then.name) == (self.before, self.name)
        return shares and (self.is_certain or len(self.refused) >= _ATTEMPTS)

    @property
    def note(self) -> str:
        count = len(self.refused) + len(self.unchecked)
        subject, verb = ("A build", "was") if count == 1 else (f"{count} builds", "were")
        which = f"with {self.name}" if self.name else "that shared a fault with the untouched model"
        return f"{subject} {which} {verb} dropped: {self.reason}"


def _features(candidate: Candidate) -> set[str]:
    return {candidate.build.options.strategy, *(rewrite.name for rewrite in candidate.rewrites)} - {"options"}


def choose(
    ranked: Sequence[Candidate], ancestors: Sequence[Candidate], check: Check, optional_rules: Collection[str] = ()
) -> Choice:
    """The first of `ranked` that passes `check`.

    `ancestors` are the builds that others were rewritten from, the untouched model's among them. A failure is traced
    to its first rewrite by bisecting them. If that is one of `optional_rules`, the choice stops there.
    """
    lineage = {ancestor.rewrites: ancestor for ancestor in ancestors}
    verdicts: dict[bytes, str | None] = {}
    causes: dict[object, _Cause] = {}

    def verdict(candidate: Candidate) -> str | None:
        if candidate.build.compiled not in verdicts:
            verdicts[candidate.build.compiled] = check(candidate)
        return verdicts[candidate.build.compiled]

    def outcome(chosen: Candidate | None, faulty_rule: str | None = None) -> Choice:
        dropped = tuple(build for cause in causes.values() for build in (*cause.refused, *cause.unchecked))
        return Choice(chosen, dropped, tuple(cause.note for cause in causes.values()), faulty_rule)

    for candidate in ranked:
        if known := next((cause for cause in causes.values() if cause.explains(candidate)), None):
            known.unchecked.append(candidate)
            continue
        if not (reason := verdict(candidate)):
            return outcome(candidate)
        _log.warning("A build was dropped: %s", reason)
        found = _trace(candidate, reason, lineage, verdict)
        causes.setdefault((found.before, found.name), found).refused.append(candidate)
        if found.name in optional_rules:
            return outcome(None, found.name)
    return outcome(None)


def _trace(candidate: Candidate, reason: str, lineage: dict[tuple[Rewrite, ...], Candidate], verdict: Check) -> _Cause:
    rewrites = candidate.rewrites
    if not rewrites:
        is_own = candidate is not lineage[()] and not verdict(lineage[()])
        return _Cause((), f"Vela's options '{candidate.build.options}'" if is_own else None, reason)
    line = [lineage[rewrites[:count]] for count in range(len(rewrites)) if rewrites[:count] in lineage]
    if verdict(line[0]) and (len(line) == 1 or verdict(line[-1])):
        return _Cause((), None, reason)
    first = len(line) if not verdict(line[-1]) else bisect_left(line, True, key=lambda build: bool(verdict(build)))
    *before, culprit = (*line, candidate)[first].rewrites
    return _Cause(tuple(before), culprit.name, reason, is_certain=first < len(line))
