"""What a reader of the verdict might otherwise take for granted."""

from collections.abc import Iterator

from npu_gate.checks.evidence import Evidence
from npu_gate.firmware.facts import shared_edges
from npu_gate.report.model import Accuracy


def notes_on(evidence: Evidence, accuracy: Accuracy | None) -> Iterator[str]:
    context, target = evidence.context, evidence.context.target
    if written := target.system.renamed_from:
        yield (
            f"The section {written} is given to Vela as {target.system.system_config}, because Vela takes the width of "
            "the memory ports from the name. Figures differ from those of Vela run on your file as it is."
        )
    if (
        accuracy
        and context.calibration
        and context.evaluation
        and context.calibration.digest == context.evaluation.digest
    ):
        yield "The calibration and evaluation data are the same, so the accuracy may be better than on new samples."
    if shared := shared_edges(evidence.compiled):
        yield f"Output {shared[0][1]} shares memory with input {shared[0][0]}: read it before writing the next input."
