"""Fidelity: how much of the original's behaviour a model keeps. It needs no labels, and it is not accuracy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from npu_core.graph import Array
from npu_core.tasks.score import Score


@dataclass(frozen=True)
class Fidelity:
    value: float
    """Per cent. The original has 100."""
    floor: float
    """Below this, the model counts as ruined."""
    part: str
    """What the value is of, in words that follow "it keeps 90% of"."""

    @property
    def loss(self) -> float:
        """0 for the original and 1 at the floor, so that parts and tasks can be compared."""
        return (100 - self.value) / (100 - self.floor)

    @property
    def is_ruined(self) -> bool:
        return not self.value >= self.floor


@dataclass(frozen=True)
class Closeness:
    """A model's outputs beside the original's."""

    score: Score
    """What `--max-accuracy-drop` applies to when there are no labels."""
    fidelity: Fidelity | None
    """None if the original's answers on these samples are too few to show it."""
    cases: int
    doubt: str | None = None
    """Why the original's answers on these samples are too alike for closeness to show anything."""


PREPROCESSING = "Check that --input-scale, --input-mean, --input-std and --resize prepare the samples as training did."
ENOUGH_SAMPLES = 32
"""On fewer, a sound model is near chance, or always gives one answer, too often by bad luck."""


class Comparer(ABC):
    """Gathers the closeness of a model to the original, batch by batch."""

    @abstractmethod
    def add(self, outputs: Sequence[Array], original: Sequence[Array]) -> None: ...

    @abstractmethod
    def closeness(self) -> Closeness: ...
