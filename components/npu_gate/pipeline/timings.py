"""Sets the timings from the user's board against our estimates of the same models."""

from pathlib import Path

from npu_core.estimate.timing_correction import TimingCorrection, fit_correction, read_timings
from npu_core.support.errors import InputError
from npu_core.target.profiles import read_text
from npu_core.vela import VelaOptions
from npu_gate.checks.evidence import gather_evidence
from npu_gate.pipeline.outputs import measurements_table
from npu_gate.settings import GROUPS, Settings
from npu_gate.stages.quantise import quantise
from npu_gate.workspace.context import Context
from npu_gate.workspace.load import load


def correct_timing(location: str, context: Context) -> TimingCorrection:
    """The correction from a table of timings. All of a timing is put down to the NPU, which errs on the slow side."""
    path = measurements_table(context.local(location))
    # Of the run's settings only the target's apply: these models were built before it.
    kept = {*GROUPS["target"].model_fields, *GROUPS["general"].model_fields, "runtime"} - {"measurements"}
    settings = Settings.from_mapping({k: v for k, v in context.settings.given().items() if k in kept})
    plain = context.changed(settings, target=context.named_target, timing_correction=None, weights_in_sram=False)
    text, clock_hz = read_text(path, "a table of timings"), plain.target.system.clock_hz
    return fit_correction(read_timings(text, path, clock_hz, lambda model: _npu_cycles(model, plain)))


def _npu_cycles(model: Path, context: Context) -> int:
    work = quantise(load(model, context), context)
    if work.compiled is None:
        cycles: int | None = context.judge.compiler.compile(work.uncompiled, VelaOptions()).cycles
    else:
        evidence = gather_evidence(work, context)
        for mismatch in evidence.mismatches:
            raise InputError(f"The timing of {model} cannot calibrate {context.target.name}. {mismatch.message}")
        cycles = evidence.npu_cycles
    if not cycles:
        raise InputError(f"There is no estimate of the NPU's cycles for {model}. Take it out of the measurements.")
    return cycles
