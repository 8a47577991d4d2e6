"""A compressor that keeps a checkpoint after each candidate, and goes on from there if it is started again."""

from __future__ import annotations

import logging
from typing import Protocol

from npu_core.compress.compressor import Compressor, Problem
from npu_core.compress.plan.allocate import Objective
from npu_core.compress.progress import Progress
from npu_core.compress.state import CompressorState, Version

logger = logging.getLogger(__name__)


class Checkpoint(Protocol):
    """A place for the state of one problem's search. It gives back whole what was saved last, or nothing."""

    def load(self) -> bytes | None: ...

    def save(self, data: bytes) -> None: ...


class ResumableCompressor:
    """Gives the same versions as a compressor that was never interrupted."""

    def __init__(self, problem: Problem, progress: Progress, checkpoint: Checkpoint | None) -> None:
        self._problem, self._progress, self._checkpoint = problem, progress, checkpoint
        self._requests: list[tuple[float, Objective | None]] = []
        saved = checkpoint.load() if checkpoint else None
        self._compressor = Compressor(problem, progress, CompressorState.from_bytes(saved) if saved else None)
        if saved:
            logger.info("Resuming the compression search after candidate %d", len(self.state.finished))

    @property
    def state(self) -> CompressorState:
        return self._compressor.state

    def version(self, distortion: float, objective: Objective | None) -> Version:
        """The next version, which is a pilot if it has no `objective`."""
        self._requests.append((distortion, objective))
        wanted = [repr((*request, self._problem.options, self._problem.timed)) for request in self._requests]
        if any(done.request != request for done, request in zip(self.state.finished, wanted, strict=False)):
            self._compressor = Compressor(self._problem, self._progress)  # the user's metric has changed its mind
        while (count := len(self.state.finished)) < len(wanted):
            distortion, objective = self._requests[count]
            if objective is None:
                self._compressor.pilot(distortion, wanted[count])
            else:
                self._compressor.version(distortion, objective, wanted[count])
            if self._checkpoint:
                self._checkpoint.save(self.state.to_bytes())
        return self.state.finished[len(wanted) - 1]
