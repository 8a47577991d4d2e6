"""Regression: real-valued targets for each of a model's values."""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array
from npu_core.support.metrics import MAE, R2, RMSE
from npu_core.tasks.fidelity import PREPROCESSING
from npu_core.tasks.outputs import Output
from npu_core.tasks.ranking import mean_of_known
from npu_core.tasks.score import PartScore, Score, Scorecard
from npu_core.tasks.task import Batch, Task

_MOST_COLUMNS = 256
_LEAST_R2 = 10.0


class Regress(Task):
    """Each value along an output's last axis is a quantity of its own, and the metrics are means over those.

    With several outputs, a sample's targets are theirs, flattened, one after another.
    """

    name = "regress"
    part_noun = "output"
    metrics = (R2, MAE, RMSE)

    def tally(self, batch: Batch) -> Array:
        """By statistic, sample and quantity: the means of the error's size, its square, the target and its square."""
        count = len(batch.outputs[0])
        ends = np.cumsum([output.size for output in self.outputs])[:-1]
        targets = np.split(np.reshape(batch.truth, (count, -1)).astype(np.float64), ends, axis=1)
        sums = []
        for output, values, wanted in zip(self.outputs, batch.outputs, targets, strict=True):
            wanted = wanted.reshape(count, -1, _columns(output))
            error = values.reshape(wanted.shape) - wanted
            sums.append(np.stack([each.mean(axis=1) for each in (np.abs(error), error**2, wanted, wanted**2)]))
        return np.concatenate(sums, axis=2)

    def score(self, tallies: Sequence[Array]) -> Scorecard:
        sums = np.concatenate(tallies, axis=1)
        samples = sums.shape[1]

        def by_column(weights: Array) -> dict[str, Array]:
            absolute, squared, mean, power = weights @ sums / weights.sum()
            variance = np.where(power - mean**2 > 1e-13 * power, power - mean**2, np.nan)
            return {R2.name: 100 * (1 - squared / variance), MAE.name: absolute, RMSE.name: np.sqrt(squared)}

        r2 = Score.bootstrapped(R2, lambda weights: mean_of_known(by_column(weights)[R2.name]), samples)
        rmse = Score.bootstrapped(RMSE, lambda weights: float(by_column(weights)[RMSE.name].mean()), samples)
        columns = by_column(np.ones(samples))
        parts = {
            index: PartScore({name: float(values[index]) for name, values in columns.items()}, samples)
            for index in range(sums.shape[2])
        }
        doubt = (
            f"The model as it was given has an R² of {r2.value:.1f}%, and always answering the targets' mean would "
            f"give 0%. Check that the targets have the units and the order of the model's outputs. {PREPROCESSING}"
        )
        scores = (r2, Score.mean(MAE, sums[0].mean(axis=1)), rmse)
        return Scorecard(scores, samples, 0.0, parts, None if r2.value >= _LEAST_R2 else doubt)


def _columns(output: Output) -> int:
    last = output.shape[-1] if output.shape else 1
    return last if last <= _MOST_COLUMNS else 1
