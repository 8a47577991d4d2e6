"""The search's progress messages, with an estimate of the time left."""

import logging
import time
from collections.abc import Callable
from enum import Enum

logger = logging.getLogger(__name__)

_LEAST_DONE = 0.25  # of a candidate, before which an estimate would be a guess


class Phase(Enum):
    """What the search is doing, and the share of a candidate's time that usually comes before it."""

    PREPARING = "measuring how each weight affects the output", -0.3
    PLANNING = "pricing the possible changes", 0.0
    RESHAPING = "changing the layers' shapes", 0.15
    ROUNDING = "rounding the weights", 0.5
    JUDGING = "compiling and measuring", 0.85


class Progress:
    """Logs each phase. The clock decides nothing but these messages."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._start: tuple[float, float] | None = None
        self._number, self._most, self._position = 1, 0, -1.0

    def next_candidate(self, number: int, most: int) -> None:
        self._number, self._most = number, max(number, most)

    def enter(self, phase: Phase) -> None:
        doing, share = phase.value
        self._position = max(self._position, self._number - 1 + share)
        now = self._clock()
        if self._start is None and phase is not Phase.JUDGING:  # a resumed search judges old candidates at once
            self._start = now, self._position
        where = f", candidate {self._number} of at most {self._most}" if self._most else ""
        logger.info("Compressing%s%s: %s", where, self._time_left(now), doing)

    def _time_left(self, now: float) -> str:
        started, first = self._start or (now, self._position)
        done = self._position - first
        if done < _LEAST_DONE or not self._most:
            return ""
        seconds = (now - started) / done * (self._most - self._position)
        return f", about {f'{seconds / 60:.0f} min' if seconds >= 90 else f'{max(seconds, 1):.0f} s'} left"
