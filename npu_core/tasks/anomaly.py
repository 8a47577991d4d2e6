"""Anomaly detection: a score that is higher for abnormal samples, which are labelled 1."""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array
from npu_core.support.metrics import AUC, F1
from npu_core.tasks.fidelity import PREPROCESSING
from npu_core.tasks.multilabel import LEAST_AUC
from npu_core.tasks.outputs import Output
from npu_core.tasks.ranking import Ranking
from npu_core.tasks.score import Score, Scorecard
from npu_core.tasks.task import Batch, Task


class Anomaly(Task):
    """The score is the model's one value or, for an autoencoder, the mean squared error of its reconstruction.

    It has no threshold of its own, so F1 is at the best one.
    """

    name = "anomaly"
    metrics = (AUC, F1)

    def __init__(self, output: Output) -> None:
        super().__init__([output])
        self.needs_inputs = output.size > 1

    def tally(self, batch: Batch) -> tuple[Array, Array]:
        values = batch.outputs[0].reshape(len(batch.outputs[0]), -1)
        if self.needs_inputs:
            values = np.square(values - batch.inputs[0].reshape(values.shape))
        return values.mean(axis=1, dtype=np.float64), np.reshape(batch.truth, len(values)) > 0.5

    def score(self, tallies: Sequence[tuple[Array, Array]]) -> Scorecard:
        scores, abnormal = (np.concatenate(parts) for parts in zip(*tallies, strict=True))
        ranking, samples = Ranking(scores, abnormal), len(scores)
        auc, f1 = Score.bootstrapped(AUC, ranking.auc, samples), Score.bootstrapped(F1, ranking.best_f1, samples)
        cause = "Label abnormal samples 1 and normal ones 0." if auc.value < 100 - LEAST_AUC else PREPROCESSING
        doubt = f"The model as it was given has an AUC of {auc.value:.1f}%, and chance would give 50%. {cause}"
        return Scorecard((auc, f1), samples, 50.0, doubt=None if auc.value >= LEAST_AUC else doubt)
