"""All five stages."""

from dataclasses import dataclass
from pathlib import Path

from npu_gate.report.model import Report
from npu_gate.settings import Settings
from npu_gate.stages.compile import compile_model
from npu_gate.stages.compress import compress
from npu_gate.stages.context import opened
from npu_gate.stages.folder import REPORT, OutputFolder
from npu_gate.stages.gate import gate
from npu_gate.stages.quantise import quantise
from npu_gate.stages.verdict import GateFailed
from npu_gate.stages.work import COMPILED, MODEL


@dataclass(frozen=True)
class Outcome:
    reports: tuple[Report, ...]
    passed: bool

    @property
    def report(self) -> Report:
        return self.reports[0]


def run(model: str | Path, out: str | Path, settings: Settings, *, check: bool = True) -> Outcome:
    """Raises `GateFailed` when the gate says no, unless `check` is false. The report is written either way."""
    folder = OutputFolder(out)
    folder.clear(model)
    folder.refuse_to_replace(MODEL, COMPILED, REPORT, source=model)
    with opened(settings) as context:
        _ = context.judge, context.evaluation  # a mistake in either should not wait for the slow stages
        work = quantise(model, context)
        if work.model is not None:
            work = compile_model(compress(work, context), context)
        report = gate(work, context, out, check=False)
    if check and not report.passed:
        raise GateFailed([report])
    return Outcome((report,), report.passed)
