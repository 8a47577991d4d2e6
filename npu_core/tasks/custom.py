"""The user's own metric."""

import math
from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array
from npu_core.support.errors import InputError
from npu_core.support.metrics import PERCENT, Metric
from npu_core.tasks.fidelity import Comparer
from npu_core.tasks.score import Score, Scorecard
from npu_core.tasks.task import Batch, Task, Truth
from npu_core.tasks.user_code import UserFunction

_GROUPS = 10


class Custom(Task):
    """The function takes all the outputs and labels at once, and gives one value or one for each sample.

    Its attributes `title`, `unit` and `higher_is_better` describe it. Without them it is a percentage.
    """

    name = "custom"

    def __init__(self, function: UserFunction, known: Task) -> None:
        """`known` is what else is known of the outputs. It compares them with the original's and, if it has metrics,
        says whether the original is at chance."""
        super().__init__(known.outputs)
        self.function, self.known, self.head, own = function, known, known.head, function.function
        title, unit = (str(getattr(own, *pair)) for pair in (("title", "by your metric"), ("unit", PERCENT)))
        higher_is_better = getattr(own, "higher_is_better", True)
        if not isinstance(higher_is_better, bool):
            raise InputError(f"{function.name}.higher_is_better is {higher_is_better!r}. Set it to True or False.")
        self.metrics = (Metric("custom", title, unit, higher_is_better),)

    def tally(self, batch: Batch) -> Batch:
        return batch

    def score(self, tallies: Sequence[Batch]) -> Scorecard:
        outputs = [np.concatenate(parts) for parts in zip(*(batch.outputs for batch in tallies), strict=True)]
        truth, samples = _joined([batch.truth for batch in tallies]), len(outputs[0])
        values, (metric,) = self._call(outputs, truth, np.arange(samples)), self.metrics
        usual = self.known.score([self.known.tally(Batch(outputs, truth))]) if self.known.metrics else None
        doubt = usual.doubt if usual and not usual.blames_labels else None
        if values.size > 1:
            return Scorecard((Score.mean(metric, values),), samples, doubt=doubt)

        def resample() -> Array:
            """The method of batch means, which costs one more pass of a function that may be slow."""
            groups = np.array_split(np.random.default_rng(0).permutation(samples), _GROUPS)
            try:
                found = np.concatenate([self._call(outputs, truth, np.sort(group)) for group in groups])
            except InputError:  # it may well need all the samples
                return np.zeros(0)
            return np.asarray(found / math.sqrt(_GROUPS))

        can_split = truth is not None and samples >= 2 * _GROUPS
        score = Score(metric, float(values[0]), resample=resample if can_split else None)
        return Scorecard((score,), samples, doubt=doubt)

    def check_original(self, score: Score) -> None:
        values = score.value if score.per_sample is None else score.per_sample
        if not hasattr(self.function.function, "unit") and np.abs(values).max() <= 1:
            raise InputError(
                f"{self.function.name} gives {score.value:.3g} for the model as it was given, which looks like a share "
                "and not a percentage. Multiply it by 100, or give the function a unit, as in `score.unit = 'mm'`."
            )

    def _call(self, outputs: Sequence[Array], truth: Truth, chosen: Array) -> Array:
        """The function gets copies, so whatever it changes in place, the next call does not see."""
        labels = [truth[i] for i in chosen] if isinstance(truth, list) else None if truth is None else truth[chosen]
        result = self.function([output[chosen] for output in outputs], labels)
        try:
            values = np.atleast_1d(np.asarray(result))
            values = (
                values * 100.0 if values.dtype == bool and self.metrics[0].unit == PERCENT else values.astype(float)
            )
        except (TypeError, ValueError):
            values = np.zeros(0)
        if values.shape not in ((1,), (len(chosen),)) or result is None:
            raise InputError(f"{self.function.name} must give one number, or one for each sample, not {result!r:.80}.")
        return values

    def comparer(self) -> Comparer | None:
        return self.known.comparer()


def _joined(parts: Sequence[Truth]) -> Truth:
    if parts[0] is None:
        return None
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else [entry for part in parts for entry in part]
