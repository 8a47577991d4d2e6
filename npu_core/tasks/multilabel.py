"""Multi-label classification: a yes or a no for each of several labels."""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array
from npu_core.support.metrics import AUC, F1
from npu_core.tasks.fidelity import PREPROCESSING
from npu_core.tasks.outputs import Output
from npu_core.tasks.ranking import Ranking, f1_by_column, mean_of_known
from npu_core.tasks.score import PartScore, Score, Scorecard
from npu_core.tasks.task import Batch, Task

LEAST_AUC = 60.0
"""Scores that rank no better than this are near chance."""


class MultiLabel(Task):
    """Both metrics are means over the labels that some sample has. F1 is at a probability of one half."""

    name = "classify"
    metrics = (F1, AUC)

    def __init__(self, output: Output) -> None:
        super().__init__([output])

    def tally(self, batch: Batch) -> tuple[Array, Array]:
        (scores,) = batch.outputs
        return scores.reshape(len(scores), -1), np.reshape(batch.truth, (len(scores), -1)) > 0.5

    def score(self, tallies: Sequence[tuple[Array, Array]]) -> Scorecard:
        scores, positive = (np.concatenate(parts) for parts in zip(*tallies, strict=True))
        said, samples = scores > (0.5 if self.outputs[0].is_probability else 0), len(scores)
        present = np.flatnonzero(positive.any(axis=0))
        rankings = [Ranking(scores[:, label], positive[:, label]) for label in present]
        f1 = Score.bootstrapped(F1, lambda weights: mean_of_known(f1_by_column(said, positive, weights)), samples)
        auc = Score.bootstrapped(AUC, lambda w: mean_of_known(np.array([r.auc(w) for r in rankings])), samples)
        by_label = f1_by_column(said, positive, np.ones(samples))
        parts = {int(c): PartScore({F1.name: by_label[c]}, int(positive[:, c].sum())) for c in present}
        doubt = (
            f"The model as it was given has an AUC of {auc.value:.1f}%, and chance would give 50%. "
            f"Check the order of the labels. {PREPROCESSING}"
        )
        return Scorecard((f1, auc), samples, 0.0, parts, None if auc.value >= LEAST_AUC else doubt)
