"""What every task offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from npu_core.graph import Array
from npu_core.support.metrics import Metric
from npu_core.tasks.fidelity import Comparer
from npu_core.tasks.outputs import Output
from npu_core.tasks.score import Score, Scorecard

if TYPE_CHECKING:
    from npu_core.tasks.heads import Head

Truth = Any
"""The labels of some samples: an array with a leading sample axis, or a list with the `Boxes` of each image."""


@dataclass(frozen=True)
class Batch:
    """Real values with a leading sample axis."""

    outputs: Sequence[Array]
    truth: Truth = None
    inputs: Sequence[Array] = ()
    """Given only to a task that `needs_inputs`."""


class Task:
    """What a model's outputs mean. This base class is a model whose task is not known, and which has no labels.

    Outputs can be far larger than memory, so a task reduces each batch to a small tally, and scores the tallies.
    """

    name: ClassVar[str] = "unknown"
    part_noun: ClassVar[str] = "class"
    metrics: tuple[Metric, ...] = ()
    """Those that it can measure against labels. The first is the usual one."""
    chosen: Metric | None = None
    """The one that budgets apply to, if it is not the usual one."""
    head: "Head | None" = None
    needs_inputs: bool = False

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs = tuple(outputs)

    def tally(self, batch: Batch) -> Any:
        raise NotImplementedError

    def score(self, tallies: Sequence[Any]) -> Scorecard:
        raise NotImplementedError

    def check_original(self, score: Score) -> None:
        """Raises InputError if the original's score shows that the metric cannot be what it seems."""

    def comparer(self) -> Comparer | None:
        """Compares answers with the original's. None if the outputs can only be compared as numbers."""
        return None
