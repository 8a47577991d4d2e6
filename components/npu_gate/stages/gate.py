"""Stage four: the verdict, as a list of proofs about the compiled bytes."""

from npu_core.estimate.subgraphs import profile_subgraphs
from npu_core.estimate.timing_correction import KNOWN_ERROR_PERCENT, STREAM_ERROR_PERCENT
from npu_core.graph import read_model
from npu_core.vela.options import command_arguments
from npu_gate.checks.evidence import Evidence, gather_evidence
from npu_gate.checks.notes import notes_on
from npu_gate.checks.proofs import PROOFS, check_waivers
from npu_gate.describe.layer_costs import describe_layers
from npu_gate.describe.memory import describe_memory
from npu_gate.describe.system import describe_edges, describe_figures, describe_target
from npu_gate.report import model as report
from npu_gate.settings import Settings
from npu_gate.version import __version__
from npu_gate.workspace.artifact import ModelArtifact, sha256
from npu_gate.workspace.cache import installed_version
from npu_gate.workspace.context import Context
from npu_gate.workspace.samples import preprocessing_of

VELA_INI = "vela.ini"


def gate(artifact: ModelArtifact, context: Context) -> tuple[report.Report, Evidence]:
    """The verdict, whether it is a pass or not, and the evidence that it was worked out from."""
    check_waivers(context.settings)
    evidence = gather_evidence(artifact, context)
    draft = _describe(evidence)
    for proof in PROOFS:
        draft = proof.enter(evidence, draft)
    notes = (*artifact.history.notes, *notes_on(evidence, draft.accuracy))
    return draft.model_copy(update={"passed": not draft.violations, "notes": notes}), evidence


def verdict_files(verdict: report.Report, evidence: Evidence) -> dict[str, bytes]:
    """The models that were judged and, on a pass, what the firmware needs."""
    files = evidence.artifact.files() | {evidence.shipment.file: evidence.shipment.data}
    system = evidence.context.target.system
    if verdict.passed:
        files |= evidence.bundle(verdict)
    return files | ({} if system.is_arms else {VELA_INI: system.ini().encode()})


def _describe(evidence: Evidence) -> report.Report:
    """The report before any proof, which does not pass."""
    context, history, compiled, build = evidence.context, evidence.artifact.history, evidence.compiled, evidence.build
    target, correction = context.target, context.timing_correction
    options, given = evidence.options, evidence.artifact.unscheduled
    profiles = profile_subgraphs(build, context.judge.compiler) if build else ()
    published = KNOWN_ERROR_PERCENT if options else STREAM_ERROR_PERCENT
    return report.Report(
        passed=False,
        sha256=sha256(evidence.shipment.data),
        file=evidence.shipment.file,
        runtime=target.firmware.runtime,
        figures=describe_figures(evidence.figures, has_cycles=evidence.npu_cycles is not None),
        violations=(),
        budgets=(),
        target=describe_target(target, context.named_target),
        compiler=report.Compiler(
            version=context.judge.compiler.version if options else _stated_version(evidence),
            arguments=tuple(command_arguments(target, options, VELA_INI)) if options else (),
        ),
        estimate=report.Estimate(
            method=evidence.method,
            npu_cycles=evidence.npu_cycles,
            cpu_cycles=evidence.figures.cpu_cycles,
            known_error_percent=round(100 * correction.error, 1) if correction else published,
            calibration=str(correction) if correction else None,
        ),
        memory=describe_memory(compiled, evidence.figures, profiles),
        inputs=describe_edges(compiled.model.graph.inputs, compiled),
        outputs=describe_edges(compiled.model.graph.outputs, compiled),
        layers=describe_layers(compiled, profiles, target, read_model(given) if given else None),
        preprocessing=preprocessing_of(context.settings, context.calibration, context.evaluation),
        stages=history.stages,
        quantisation=history.quantisation,
        compression=history.compression,
        schedule=history.schedule,
        verification=report.Verification(status="not simulated", summary="The compiled model was not run."),
        provenance=_provenance(history.source, context.settings),
    )


def _stated_version(evidence: Evidence) -> str:
    return evidence.compiled.model.metadata.get("vela_version", b"unknown").decode(errors="replace")


def _provenance(source: report.Source, settings: Settings) -> report.Provenance:
    versions = {"npu-gate": __version__} | {
        name: installed_version(name) for name in ("ethos-u-vela", "ai-edge-litert")
    }
    # A URL may carry a password or a signed query, and where things were is no part of the verdict.
    given = {name: value for name, value in settings.given().items() if "://" not in str(value)}
    return report.Provenance(source=source, versions=versions, settings=given)
