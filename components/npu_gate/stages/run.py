"""All five stages, for each model on each target."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.errors import NpuGateError
from npu_gate.report.model import Report
from npu_gate.settings import Settings
from npu_gate.stages.branches import Branch, name_models, plan_branches, refuse_repeats
from npu_gate.stages.compile import compile_model
from npu_gate.stages.compress import compress
from npu_gate.stages.context import Context, opened
from npu_gate.stages.folder import REPORT, OutputFolder
from npu_gate.stages.gate import gate
from npu_gate.stages.matrix import RunFolder, Verdict, combine
from npu_gate.stages.quantise import quantise
from npu_gate.stages.remote import output_at
from npu_gate.stages.work import COMPILED, MODEL, Work

if TYPE_CHECKING:
    from npu_gate.stages.publish import Published

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome(Verdict):
    published: "tuple[Published, ...]" = ()


def run(
    model: str | Path | Sequence[str | Path], out: str | Path, settings: Settings, *, check: bool = True
) -> Outcome:
    """Raises `GateFailed` when the gate says no, unless `check` is false. The report is written either way.

    With several models or targets, each build has a folder within `out`, and nothing is published unless every
    required one passes.
    """
    sources = [model] if isinstance(model, str | os.PathLike) else list(model)
    with output_at(out) as path:
        verdict = _judge_all(sources, RunFolder(path), settings)
    if check:
        verdict.check()
    if not (verdict.passed and settings.publish):
        return Outcome(verdict.matrix, verdict.reports)
    from npu_gate.stages.publish import publish

    return Outcome(verdict.matrix, verdict.reports, publish(out, settings.publish, expecting=verdict.matrix))


def check_early(branches: Sequence[Branch], settings: Settings) -> None:
    """A mistake in a target or a registry should not wait for the slow stages."""
    names = []
    for branch in branches:
        narrowed = branch.narrow(settings)
        with opened(narrowed.changed(cache=False)) as context:
            names.append(f"{branch.model} {context.judge.target.name}".strip())
        for url in {narrowed.baseline, narrowed.publish} - {None}:
            from npu_gate.stores.registry import open_registry

            open_registry(str(url))
    refuse_repeats(names, "targets")


def _judge_all(sources: list[str | Path], folder: RunFolder, settings: Settings) -> Verdict:
    folder.clear(*sources)
    models = name_models(sources)
    branches = plan_branches(list(models), settings)
    for branch in branches:
        place = OutputFolder(folder.path / branch.folder)
        place.refuse_to_replace(MODEL, COMPILED, REPORT, source=models[branch.model])
    check_early(branches, settings)
    results: list[tuple[Branch, Report | str]] = []
    with opened(branches[0].narrow(settings)) as shared:
        _ = shared.evaluation
        works = {name: quantise(source, shared) for name, source in models.items()}
        folder.reserve(branches)
        for branch in branches:
            with opened(shared if branch is branches[0] else branch.narrow(settings)) as context:
                if context is not shared:
                    context.calibration, context.evaluation = shared.calibration, shared.evaluation
                results.append((branch, _judge(works[branch.model], branch, context, folder.path / branch.folder)))
    verdict = combine(results)
    folder.summarise(verdict)
    return verdict


def _judge(work: Work, branch: Branch, context: Context, out: Path) -> Report | str:
    if branch.folder:
        log.info("Building %s", branch.folder)
    try:
        if work.model is not None:
            work = compile_model(compress(work, context), context)
        return gate(work, context, out, check=False)
    except NpuGateError as error:
        if branch.required:
            raise
        return str(error)
