"""The measurements that the proofs about accuracy share. Each is made once for a verdict, when it is first needed."""

from functools import cached_property
from typing import TYPE_CHECKING
from weakref import finalize

from npu_core.graph import read_model, write_model
from npu_core.graph.compare import interface_difference, same_outputs
from npu_core.graph.edges import drop_float_edges
from npu_core.support.errors import InputError
from npu_gate.checks.evidence import Evidence
from npu_gate.report import model as report
from npu_gate.workspace.cache import cached

if TYPE_CHECKING:
    from npu_core.data import Dataset
    from npu_core.tasks import Accuracy
    from npu_gate.workspace.accuracy import AccuracyEvaluator

_PROBES = 2
_BY_EVIDENCE: dict[int, "Measurement"] = {}


class Measurement:
    """Of what ships: the uncompiled model where the compiled file is known to compute the same, or else that file."""

    def __init__(self, evidence: Evidence, draft: report.Report) -> None:
        self.context, self.work, status = evidence.context, evidence.artifact, draft.verification.status
        is_same = status == "identical" or (status in ("checked", "not simulated") and evidence.build is not None)
        self.is_compiled = self.work.model is None or not is_same
        self.model = evidence.data if self.is_compiled else self.work.uncompiled

    @classmethod
    def of(cls, evidence: Evidence, draft: report.Report) -> "Measurement":
        if id(evidence) not in _BY_EVIDENCE:
            _BY_EVIDENCE[id(evidence)] = cls(evidence, draft)
            finalize(evidence, _BY_EVIDENCE.pop, id(evidence))
        return _BY_EVIDENCE[id(evidence)]

    @cached_property
    def evaluator(self) -> "AccuracyEvaluator":
        from npu_gate.workspace.accuracy import AccuracyEvaluator

        assert self.context.evaluation is not None
        return AccuracyEvaluator(self.context, self._unseen(self.context.evaluation), self.work)

    def _unseen(self, evaluation: "Dataset") -> "Dataset":
        """The evaluation samples that no training has learnt, since a model does better on the others."""
        work, compression = self.work, self.work.history.compression
        repairs = work.history.quantisation.repairs if work.history.quantisation else ()
        is_retrained = bool(self.context.settings.train_epochs) or any(r.name == "fine-tune" for r in repairs)
        # Fixed pruning and clustering move the other weights to make up for the error on those same samples.
        is_retrained |= bool(compression and compression.layers)
        calibration, fed = work.dataset_for(self.context.calibration), work.dataset_for(evaluation)
        # The compression search fits weights to the calibration samples, even where it does not fine-tune.
        is_fitted = bool(compression and (compression.fine_tuned or (compression.methods and compression.frontier)))
        if not (calibration and fed and (is_retrained or is_fitted)):
            return evaluation
        from npu_core.compress.separation import separate

        inputs = read_model(work.uncompiled).graph.inputs
        # Retraining has all the calibration samples that are not held back. Compression leaves out some shared ones.
        unseen = separate(calibration, fed, inputs)[1] if is_fitted else fed
        unseen = unseen.without(calibration.hold_back()[0], inputs) if is_retrained else unseen
        if not unseen:
            raise InputError(
                "The model was trained on all of the evaluation samples, so they cannot judge it. "
                "Give --evaluation other samples."
            )
        return unseen

    @property
    def evaluation(self) -> "Accuracy | None":
        """On the evaluation data, if there is any."""
        return self.evaluator.measure(self.model, compiled=self.is_compiled) if self.context.evaluation else None

    @property
    def is_judged_on_calibration(self) -> bool:
        calibration, evaluation = self.context.calibration, self.context.evaluation
        return bool(calibration and evaluation and calibration.digest == evaluation.digest)

    @cached_property
    def held_back(self) -> "Accuracy | None":
        """On the calibration samples that no stage learns from, if there are any."""
        data = self.context.calibration.hold_back()[1] if self.context.calibration else None
        if not data:
            return None
        from npu_gate.workspace.accuracy import AccuracyEvaluator

        evaluator = AccuracyEvaluator(self.context, data, self.work, is_calibration=True)
        return evaluator.measure(self.model, compiled=self.is_compiled)

    @cached_property
    def is_changed(self) -> bool:
        """Whether the model computes anything other than the one that was given.

        The folder's history can raise the suspicion, but only the two models can allay it. That the compile stage's
        rewrites are exact is for the simulation to prove.
        """
        work, model = self.work, self.work.unscheduled or self.work.model
        if model is None or work.original is None or model == work.original:
            return False
        if work.came_as_float or (work.history.compression and work.history.compression.methods):
            return True
        pair = (work.original, model)
        return not cached(self.context, bool, ("same function", *pair), lambda: _are_same_function(*pair))


def _are_same_function(first: bytes, second: bytes) -> bool:
    """Exact rewrites and `--io integer` change a file but not its integers."""
    models = [read_model(first), read_model(second)]
    for model in models:
        drop_float_edges(model.graph)
    if interface_difference(*(model.graph for model in models)):
        return False
    one, other = map(write_model, models)
    return one == other or same_outputs(one, other, _PROBES)
