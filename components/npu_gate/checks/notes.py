"""What a reader of the verdict might otherwise take for granted."""

from collections.abc import Iterator

from npu_gate.checks.evidence import Evidence
from npu_gate.firmware.bundle import shared_edges
from npu_gate.report.model import Accuracy
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.context import Context

_UNLABELLED = {"agreement": "agreement with the original's answers", "signal": "closeness to the original's outputs"}


def notes_on(work: ModelArtifact, evidence: Evidence, accuracy: Accuracy | None, context: Context) -> Iterator[str]:
    settings, target, compiled_for = context.settings, context.target, work.history.target
    if written := target.system.renamed_from:
        yield (
            f"The section {written} is given to Vela as {target.system.system_config}, because Vela takes the width of "
            "the memory ports from the name. Figures differ from those of Vela run on your file as it is."
        )
    if compiled_for and compiled_for.cycles_scale != 1 and settings.measurements is None:
        yield "The build was chosen with --measurements, but this verdict is not calibrated. Give them here too."
    if accuracy and accuracy.metric in _UNLABELLED and settings.min_accuracy is not None:
        yield f"The evaluation data gives no class labels, so --min-accuracy judges {_UNLABELLED[accuracy.metric]}."
    if (
        accuracy
        and context.calibration
        and context.evaluation
        and context.calibration.digest == context.evaluation.digest
    ):
        yield "The calibration and evaluation data are the same, so the accuracy may be better than on new samples."
    if shared := shared_edges(evidence.compiled):
        yield f"Output {shared[0][1]} shares memory with input {shared[0][0]}: read it before writing the next input."
