"""All five stages, for each model on each target."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.support.errors import NpuGateError
from npu_gate.checks.proofs import check_waivers
from npu_gate.pipeline.build import open_context, run_stages
from npu_gate.pipeline.effects import refuse_idle_settings
from npu_gate.pipeline.outputs import open_output
from npu_gate.pipeline.products import check_together, conclude, quantise_all
from npu_gate.report.model import Report
from npu_gate.settings import Settings
from npu_gate.workspace.artifact import MODELS, ModelArtifact
from npu_gate.workspace.branches import Branch, name_models, plan_branches, refuse_repeats
from npu_gate.workspace.context import Context
from npu_gate.workspace.output import REPORT, OutputFolder
from npu_gate.workspace.summary import Verdict, reserve_summary

if TYPE_CHECKING:
    from npu_gate.stages.publish import Published

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome(Verdict):
    """A run's verdict, and what it published."""

    published: "tuple[Published, ...]" = ()


def run(
    model: str | Path | Sequence[str | Path], out: str | Path, settings: Settings, *, check: bool = True
) -> Outcome:
    """Takes each model through every stage, for each target.

    Raises `GateFailed` when the gate says no, unless `check` is false. The report is written either way.

    With several models or targets, each build has a folder within `out`, and nothing is published unless every
    required one passes.
    """
    sources = [model] if isinstance(model, str | os.PathLike) else list(model)
    verdict = _build_all(sources, open_output(out, sources, settings), settings)
    if check:
        verdict.check()
    if not (verdict.passed and settings.publish):
        return Outcome(verdict.matrix, verdict.reports, verdict.products)
    from npu_gate.stages.publish import publish

    return Outcome(
        verdict.matrix, verdict.reports, verdict.products, publish(out, settings.publish, expecting=verdict.matrix)
    )


def check_early(branches: Sequence[Branch], settings: Settings) -> None:
    """Refuses a mistake in the settings, a target or a registry, before the slow stages."""
    check_waivers(settings)
    refuse_idle_settings(settings)
    check_together(list(dict.fromkeys(branch.model for branch in branches)), settings)
    names = []
    for branch in branches:
        narrowed = branch.narrow(settings)
        with open_context(narrowed.changed(cache=False)) as context:
            names.append(f"{branch.model} {context.judge.target.name}".strip())
        for url in {narrowed.baseline, narrowed.publish} - {None}:
            from npu_gate.stores.open import open_registry

            open_registry(str(url))
    refuse_repeats(names, "targets")


def _build_all(sources: list[str | Path], folder: OutputFolder, settings: Settings) -> Verdict:
    models = name_models(sources)
    branches = plan_branches(list(models), settings)
    for branch in branches:
        folder.within(branch.folder).refuse_to_replace(*MODELS, REPORT)
    check_early(branches, settings)
    results: list[tuple[Branch, Report | str]] = []
    with open_context(branches[0].narrow(settings)) as shared:
        _ = shared.evaluation
        works = quantise_all(models, branches, shared, settings)
        reserve_summary(folder, branches)
        for branch in branches:
            context = shared if branch is branches[0] else shared.changed(branch.narrow(settings))
            results.append((branch, _build(works[branch.model], branch, context, folder.within(branch.folder))))
        return conclude(results, folder, shared, settings)


def _build(work: ModelArtifact, branch: Branch, context: Context, out: OutputFolder) -> Report | str:
    if branch.folder:
        log.info("Building %s", branch.folder)
    try:
        return run_stages(work, context, out=out).verdict
    except NpuGateError as error:
        if branch.required:
            raise
        return str(error)
