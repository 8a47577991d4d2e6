"""The Python interface to single stages. Each takes a file, a SavedModel, a URL, or what an earlier stage gave."""

from pathlib import Path

from npu_gate.pipeline.build import Built, open_context, run_stages
from npu_gate.pipeline.outputs import open_output
from npu_gate.report.model import Report
from npu_gate.settings import Settings
from npu_gate.settings.fields import StageName
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.verdict import GateFailed

Model = str | Path | ModelArtifact


def run_stage(stage: StageName, model: Model, settings: Settings, out: str | Path | None = None) -> Built:
    with open_context(settings) as context:
        return run_stages(model, context, [stage], None if out is None else open_output(out, [model], settings))


def quantise(model: Model, settings: Settings) -> ModelArtifact:
    """Makes a full-integer model of a trained one. Quantised models pass through."""
    return run_stage("quantise", model, settings).artifact


def compress(model: Model, settings: Settings) -> ModelArtifact:
    """Shrinks the weights, if the settings give a sparsity, clusters or an accuracy to spare."""
    return run_stage("compress", model, settings).artifact


def compile_model(model: Model, settings: Settings) -> ModelArtifact:
    """Gives the build that best meets the budgets, or the nearest if none does. Only the gate says no."""
    return run_stage("compile", model, settings).artifact


def gate(model: Model, settings: Settings, out: str | Path | None = None, *, check: bool = True) -> Report:
    """Judges a compiled model or a stage's folder, and writes the verdict and its artifacts to `out`.

    Raises `GateFailed` when the gate says no, unless `check` is false.
    """
    verdict = run_stage("gate", model, settings, out).verdict
    if check and not verdict.passed:
        raise GateFailed([verdict])
    return verdict
