"""Stage four: the verdict."""

import marshal
from pathlib import Path

import npu_gate
from npu_core.estimate.calibration import KNOWN_ERROR_PERCENT, STREAM_ERROR_PERCENT
from npu_core.vela.options import command_arguments
from npu_gate.firmware import bundle_files, operator_violations
from npu_gate.report import model as report
from npu_gate.settings import Settings
from npu_gate.stages import describe
from npu_gate.stages.advice import advise
from npu_gate.stages.budgets import blame_for, list_budgets, violation_of
from npu_gate.stages.context import Context, opened
from npu_gate.stages.evidence import Evidence, gather_evidence
from npu_gate.stages.notes import notes_on
from npu_gate.stages.quantise import quantise
from npu_gate.stages.reuse import installed_version, reused, reused_bytes
from npu_gate.stages.verdict import GateFailed, write_verdict
from npu_gate.stages.work import Work, sha256

VELA_INI = "vela.ini"


def gate(
    model: str | Path | Work, settings: Settings | Context, out: str | Path | None = None, *, check: bool = True
) -> report.Report:
    """Judge a compiled model or a stage's folder, and write the verdict and its artifacts to `out`.

    Raises `GateFailed` when the gate says no, unless `check` is false.
    """
    work = quantise(model, settings)
    with opened(settings, work.history.target) as context:
        evidence = gather_evidence(work, context)
        verdict = _judge(work, evidence, context, Path(out or ".").absolute() / VELA_INI)
        verdict = _against_baseline(verdict, context.settings)
        if not evidence.mismatches or evidence.compiled.npu is None:
            verdict = verdict.model_copy(update={"advice": advise(work, verdict, context)})
        if out is not None:
            artifacts = work.files() | (_firmware(evidence, verdict, context) if verdict.passed else {})
            if not context.target.system.is_arms:
                artifacts[VELA_INI] = context.target.system.ini().encode()
            verdict = verdict.model_copy(update={"artifacts": {name: sha256(data) for name, data in artifacts.items()}})
            write_verdict(out, verdict, artifacts)
    if check and not verdict.passed:
        raise GateFailed([verdict])
    return verdict


def _judge(work: Work, evidence: Evidence, context: Context, ini_path: Path) -> report.Report:
    history, target, compiled, build = work.history, context.target, evidence.compiled, evidence.build
    verification = history.verification or _verification(evidence, context)
    accuracy = _accuracy(work, evidence, verification, context)
    figures = describe.describe_figures(
        evidence.figures, accuracy.value if accuracy else None, has_cycles=evidence.npu_cycles is not None
    )
    calibration = context.timing_calibration
    published = KNOWN_ERROR_PERCENT if build else STREAM_ERROR_PERCENT
    estimate = report.Estimate(
        method=evidence.method,
        npu_cycles=evidence.npu_cycles,
        cpu_cycles=evidence.figures.cpu_cycles,
        known_error_percent=round(100 * calibration.error, 1) if calibration else published,
        calibration=str(calibration) if calibration else None,
    )
    system = describe.describe_target(target)
    memory = describe.describe_memory(compiled, evidence.figures, build, evidence.graph)
    layers = describe.describe_layers(compiled, build, evidence.graph, target)
    budgets = list_budgets(context, figures, accuracy, estimate.known_error_percent)
    violations = [*evidence.mismatches]
    violations += [
        violation_of(
            budget,
            _why_unknown(budget.budget, evidence),
            blame_for(budget.budget, evidence.figures, memory, layers, system),
        )
        for budget in budgets
        if not budget.met
    ]
    violations += operator_violations(compiled, context.settings.firmware_operators)
    if verification.status == "faulty":
        violations.append(report.Violation(budget="simulation", message=verification.summary))
    return report.Report(
        passed=not violations,
        sha256=sha256(evidence.data),
        figures=figures,
        violations=tuple(violations),
        budgets=tuple(budgets),
        target=system,
        compiler=report.Compiler(
            version=context.judge.compiler.version if build else _stated_version(evidence),
            arguments=tuple(command_arguments(target, build.options, str(ini_path))) if build else (),
        ),
        estimate=estimate,
        memory=memory,
        inputs=describe.describe_edges(compiled.model.graph.inputs, compiled),
        outputs=describe.describe_edges(compiled.model.graph.outputs, compiled),
        layers=layers,
        stages=history.stages,
        accuracy=accuracy,
        compression=history.compression,
        schedule=history.schedule,
        verification=verification,
        notes=(*history.notes, *notes_on(work, evidence, accuracy, context)),
        provenance=_provenance(history.source, context.settings),
    )


def _against_baseline(verdict: report.Report, settings: Settings) -> report.Report:
    if settings.baseline is None:
        return verdict
    from npu_gate.stages.baseline import compare_with_baseline

    baseline, budgets, violations = compare_with_baseline(settings, verdict)
    added = {"budgets": (*verdict.budgets, *budgets), "violations": (*verdict.violations, *violations)}
    return verdict.model_copy(update=added | {"baseline": baseline, "passed": verdict.passed and not violations})


def _firmware(evidence: Evidence, verdict: report.Report, context: Context) -> dict[str, bytes]:
    source = evidence.build.model if evidence.build else None
    facts = verdict.model_dump_json(include={"target", "compiler", "memory", "verification"})
    prefix = context.settings.symbol_prefix
    inputs = ("firmware", evidence.data, source or b"", facts, prefix)
    files: dict[str, bytes] = marshal.loads(
        reused_bytes(context, inputs, lambda: marshal.dumps(bundle_files(evidence.data, verdict, source, prefix)))
    )
    return files


def _verification(evidence: Evidence, context: Context) -> report.Verification:
    """Of a file that no earlier stage has run."""
    if not context.settings.verify or evidence.mismatches:
        return report.Verification(status="not simulated", summary="The compiled model was not run.")
    from npu_gate.stages.verify import verify_compiled

    data, figures = evidence.data, evidence.figures
    return reused(context, report.Verification, ("verify", data, figures), lambda: verify_compiled(data, figures))


def _accuracy(
    work: Work, evidence: Evidence, verification: report.Verification, context: Context
) -> report.Accuracy | None:
    if context.evaluation is None or evidence.mismatches:
        return None
    from npu_gate.stages.measure import Meter

    meter = Meter(context, context.evaluation, work)
    if work.model is None or verification.status == "differs":
        return meter.record(evidence.data, compiled=True)
    return meter.record(work.model)


def _why_unknown(name: str, evidence: Evidence) -> str:
    if name.startswith("accuracy"):
        return "It could not be measured on this file."
    if evidence.figures.uncosted:
        return f"There is no cost model for {', '.join(evidence.figures.uncosted)} on the CPU."
    return "The file does not give it."


def _stated_version(evidence: Evidence) -> str:
    return evidence.compiled.model.metadata.get("vela_version", b"unknown").decode(errors="replace")


def _provenance(source: report.Source, settings: Settings) -> report.Provenance:
    versions = {"npu-gate": npu_gate.__version__} | {
        name: installed_version(name) for name in ("ethos-u-vela", "ai-edge-litert")
    }
    # A URL may carry a password or a signed query, and where things were is no part of the verdict.
    given = {name: value for name, value in settings.given().items() if "://" not in str(value)}
    return report.Provenance(source=source, versions=versions, settings=given)
