"""Sets the timings from the user's board against our estimates of the same models."""

from pathlib import Path

from npu_core.errors import InputError
from npu_core.estimate.calibration import Calibration, calibrate, read_timings
from npu_core.target.profiles import read_text
from npu_core.vela import VelaOptions
from npu_gate.stages.context import Context, opened
from npu_gate.stages.evidence import gather_evidence
from npu_gate.stages.quantise import quantise


def calibrate_target(location: str, context: Context) -> Calibration:
    """All of a timing is put down to the NPU. That errs on the slow side for a model with CPU operators."""
    path = context.local(location)
    if path.is_dir():  # a remote table needs its models beside it
        path /= "measurements.csv"
    # Of the run's settings only the target's apply: these models were built before it.
    kept = {"target", "system_config", "memory_mode", "vela_config", "vela_executable", "cache", "compile_timeout"}
    settings = context.settings.from_mapping({k: v for k, v in context.settings.given().items() if k in kept})
    with opened(settings, context.uncalibrated_target) as plain:
        text, clock_hz = read_text(path, "a table of timings"), plain.target.system.clock_hz
        return calibrate(read_timings(text, path, clock_hz, lambda model: _npu_cycles(model, plain)))


def _npu_cycles(model: Path, context: Context) -> int:
    work = quantise(model, context)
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
