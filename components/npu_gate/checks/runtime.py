"""The proof that the firmware can run the operators that are left on the CPU, and take the inputs and outputs."""

from collections.abc import Iterator

from npu_gate.checks.evidence import Evidence
from npu_gate.checks.proof import Finding, Proof
from npu_gate.firmware.operators import violation
from npu_gate.report import model as report


def _prove(evidence: Evidence, draft: report.Report) -> Finding:
    violations = (*evidence.runtime.missing_kernels(evidence.shipment, evidence.context), *_refused_edges(evidence))
    return Finding("The firmware has a kernel for each operator, in its types and within its limits.", violations)


def _refused_edges(evidence: Evidence) -> Iterator[report.Violation]:
    target, graph = evidence.context.target, evidence.compiled.model.graph
    allowed = target.firmware.io_types
    for side, tensors in (("Input", graph.inputs), ("Output", graph.outputs)):
        for position, tensor in enumerate(tensors):
            if allowed is not None and tensor.dtype.name not in allowed:
                yield violation(
                    f"{side} {position} is {tensor.dtype}, and the firmware of {target.name} takes only "
                    f"{', '.join(allowed)}. Change the model, or set io_types in a profile."
                )


PROOFS = (Proof("runtime", "The runtime has every kernel that the model needs.", _prove),)
