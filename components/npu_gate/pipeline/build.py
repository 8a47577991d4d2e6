"""Loads a model and takes it through the stages. Every front door comes here."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from npu_core.vela import VelaRejection
from npu_gate.advice import advise
from npu_gate.checks.accuracy import check_evaluation
from npu_gate.pipeline.effects import refuse_building_settings, refuse_idle_settings
from npu_gate.pipeline.timings import correct_timing
from npu_gate.report.model import Report
from npu_gate.settings import GROUPS, Settings
from npu_gate.settings.fields import STAGES, StageName
from npu_gate.stages.compile import compile_model
from npu_gate.stages.compress import compress
from npu_gate.stages.gate import gate, verdict_files
from npu_gate.stages.quantise import quantise
from npu_gate.workspace.artifact import ModelArtifact, sha256
from npu_gate.workspace.context import Context
from npu_gate.workspace.load import load
from npu_gate.workspace.output import OutputFolder
from npu_gate.workspace.terms import Terms
from npu_gate.workspace.verdict import write_verdict


@dataclass(frozen=True)
class Built:
    """A model after its last stage, with the verdict if that was the gate."""

    artifact: ModelArtifact
    report: Report | None = None

    @property
    def verdict(self) -> Report:
        """`report`, of a build that is known to have been gated."""
        assert self.report is not None
        return self.report


@contextmanager
def open_context(settings: Settings) -> Iterator[Context]:
    """A context whose downloads last until it is closed."""
    with ExitStack() as stack:
        context = Context(settings, stack, correct_timing)
        stack.callback(context.cache.trim)
        yield context


def run_stages(
    model: str | Path | ModelArtifact,
    context: Context,
    stages: Collection[StageName] = STAGES,
    out: OutputFolder | None = None,
) -> Built:
    """Runs `stages` in their order, after quantising a model that needs it. The gate writes its verdict to `out`.

    A file that came compiled passes through the stages before the gate.
    """
    loaded = model if isinstance(model, ModelArtifact) else load(model, context)
    earlier = Terms()
    if isinstance(loaded, ModelArtifact):
        # The terms are set aside while the stages run, so that they are no part of a stage's cache key.
        context, earlier = context.continuing(loaded.history), loaded.history.terms or earlier
        loaded = loaded.with_history(terms=None)
    artifact = quantise(loaded, context)
    if artifact.model is None and {"compress", "compile"} & {*stages}:
        refuse_building_settings(_unused(context.settings, artifact), artifact.history.source.name)
    if "compile" in stages and "gate" in stages:
        check_evaluation(artifact, context)
    try:
        if artifact.model is not None and "compress" in stages:
            artifact = compress(artifact, context)
        if (artifact.model is not None or artifact.is_tosa) and "compile" in stages:
            artifact = compile_model(artifact, context)
    except VelaRejection as error:
        raise error.located() from error
    if "gate" not in stages:
        return Built(artifact.with_history(terms=_terms(earlier, context)))
    context = context.judging(artifact.history, earlier)
    return _gate(artifact.with_history(terms=_terms(earlier, context)), context, out)


def _unused(settings: Settings, artifact: ModelArtifact) -> Settings:
    """The settings, but for those that Vela takes when it compiles a TOSA graph."""
    used = GROUPS["compile"].model_fields.keys() - {"skip_rewrites"} if artifact.is_tosa else set()
    return Settings.from_mapping({name: value for name, value in settings.given().items() if name not in used})


def _terms(earlier: Terms, context: Context) -> Terms:
    settings = context.settings
    terms = earlier.updated(settings.given(), unset=settings.model_fields_set)
    correction = context.timing_correction if context.has_target else None
    return terms.model_copy(update={"timing_correction": correction}) if correction else terms


def _gate(artifact: ModelArtifact, context: Context, out: OutputFolder | None) -> Built:
    refuse_idle_settings(context.settings)
    verdict, evidence = gate(artifact, context)
    if not evidence.mismatches or evidence.compiled.npu is None:
        verdict = verdict.model_copy(update={"advice": advise(artifact, verdict, context)})
    artifact = artifact.with_history(terms=(artifact.history.terms or Terms()).after(verdict))
    if out is not None:
        files = verdict_files(verdict, replace(evidence, artifact=artifact))
        verdict = verdict.model_copy(update={"artifacts": {name: sha256(data) for name, data in files.items()}})
        write_verdict(out, verdict, files)
    return Built(artifact, verdict)
