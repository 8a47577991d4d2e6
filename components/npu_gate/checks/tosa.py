"""The comparison of a compiled .tosa with what the TOSA specification says that its graph computes."""

import numpy as np

from npu_core.graph import read_model
from npu_core.simulate.probes import probes
from npu_core.simulate.verify import verify
from npu_core.support.errors import InputError
from npu_core.tosa.read import read_tosa
from npu_core.tosa.reference import run_reference
from npu_gate.report import model as report


def compare_with_tosa(tosa: bytes, compiled: bytes, checked: report.Verification) -> report.Verification:
    """Adds the comparison to `checked`, the record of the simulator's own checks. TOSA allows no rounding error."""
    if checked.status != "checked":
        return checked
    graph, edges = read_tosa(tosa), read_model(compiled).graph
    for ours, theirs in ((edges.inputs, graph.inputs), (edges.outputs, graph.outputs)):
        if [tensor.size for tensor in ours] != [np.prod(tensor.shape) for tensor in theirs]:
            return report.Verification(status="faulty", summary="Vela changed the TOSA graph's inputs or outputs.")
    inputs = probes(edges)
    try:
        results = zip(*(run_reference(graph, sample) for sample in zip(*inputs, strict=True)), strict=True)
    except InputError as error:
        return report.Verification(status="not simulated", summary=f"There is nothing to compare with. {error}")
    expected = [np.stack(values).astype(tensor.dtype) for values, tensor in zip(results, edges.outputs, strict=True)]
    run = verify(None, compiled, inputs, expected=expected)
    if run.identical:
        finding = "gave the outputs that the TOSA specification defines, bit for bit"
    elif run.ran:
        worst = max(run.differences, key=lambda difference: difference.largest)
        finding = f"differs from the TOSA specification: output {worst.tensor!r} by up to {worst.largest:g}"
    else:
        finding = f"did not finish. {run.fault or run.not_simulated}".removesuffix(".")
    return report.Verification(
        status="identical" if run.identical else "faulty",
        summary=f"Simulated on {run.samples} inputs, the compiled model {finding}.",
        samples=run.samples,
        largest_difference=run.largest_difference if run.ran else None,
    )
