"""The stages as an orchestrator runs them: each in a process of its own, from a path or URL to another."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from npu_core.support.errors import InputError, NpuGateError
from npu_gate.pipeline.build import open_context, run_stages
from npu_gate.pipeline.outputs import open_output
from npu_gate.pipeline.products import conclude, quantise_all
from npu_gate.pipeline.run import check_early
from npu_gate.report.matrix import render_matrix_text
from npu_gate.report.model import Report
from npu_gate.report.terminal import render_stages, render_summary
from npu_gate.settings import Settings
from npu_gate.stages.publish import publish
from npu_gate.stores.urls import joined, redacted
from npu_gate.workspace.artifact import ModelArtifact, parse_record
from npu_gate.workspace.branches import Branch, name_models, plan_branches
from npu_gate.workspace.output import REPORT, OutputFolder
from npu_gate.workspace.summary import Verdict, reserve_summary

log = logging.getLogger(__name__)

BranchStage = Literal["compress", "compile", "gate"]
_ERROR = "error.txt"
"""Stands in for the output of an optional branch that ended in an error, and is handed on to the verdict."""


def _quantise_step(models: Sequence[str], out: str, settings: Settings) -> None:
    named, folder = name_models(models), open_output(out, models, settings)
    branches = plan_branches(list(named), settings) if settings.target or settings.together else []
    if branches:
        check_early(branches, settings)
    with open_context(settings) as context:
        for name, work in quantise_all(named, branches, context, settings).items():
            _save(work, folder.within(name))


def _branch_step(stage: BranchStage, source: str, out: str, settings: Settings, branch: Branch | None) -> Report | None:
    """Gives the gate's report, whatever its verdict. Without `branch`, `source` may be any model."""
    if branch:
        source = joined(source, branch.model if stage == "compress" else branch.folder)
        out, settings = joined(out, branch.folder), branch.narrow(settings)
    folder = open_output(out, [source], settings)
    with open_context(settings) as context:
        model = context.local(source)
        try:
            if branch and (model / _ERROR).is_file():
                raise InputError((model / _ERROR).read_text(encoding="utf-8"))
            built = run_stages(model, context, [stage], folder)
        except NpuGateError as error:
            if branch is None or branch.required:
                raise
            log.warning("The optional target %s ended in an error: %s", branch.target, error)
            folder.write({_ERROR: str(error).encode()})
            return None
    if built.report:
        _log_lines(render_summary(built.report))
    else:
        _save(built.artifact, folder)
    return built.report


def _save(work: ModelArtifact, out: OutputFolder) -> None:
    out.write(work.files())
    _log_lines(render_stages(work.history.stages[-1:]))


def _verdict_step(sources: Sequence[str], out: str, settings: Settings, branches: Sequence[Branch]) -> Verdict:
    """Gathers the branches' gates into the folder that `run` would have written. A missing one is an error."""
    results: list[tuple[Branch, Report | str]] = []
    folder = open_output(out, sources, settings)
    reserve_summary(folder, branches)
    for branch in branches:
        files = _files_of(branch, sources)
        folder.within(branch.folder).write(files)
        results.append(
            (branch, files[_ERROR].decode() if _ERROR in files else parse_record(Report, files[REPORT], REPORT))
        )
    if not any(branch.required for branch in branches):
        raise InputError("There is no required build to give a verdict on.")
    with open_context(settings) as context:
        verdict = conclude(results, folder, context, settings)
    _log_lines(render_matrix_text(verdict.matrix))
    return verdict


def _files_of(branch: Branch, sources: Sequence[str]) -> dict[str, bytes]:
    for source in sources:
        files = OutputFolder(joined(source, branch.folder)).read_all()
        if REPORT in files or _ERROR in files:
            return files
    raise InputError(f"The gate left no verdict for {branch.folder or branch.target}. Run its steps again.")


def _log_lines(text: str) -> None:
    for line in filter(None, text.splitlines()):
        log.info("%s", line)


@dataclass(frozen=True)
class Step:
    """One stage as data, to run here or to send to a container."""

    stage: Literal["quantise", "compress", "compile", "gate", "verdict", "publish"]
    sources: tuple[str, ...]
    out: str
    settings: Settings
    branches: tuple[Branch, ...] = ()
    """The one that a branch's stage works on, or all that the verdict sums up."""

    def to_json(self) -> str:
        """The step as a container's argument. Many can read that, so credentials are refused."""
        for text in (*self.sources, self.out, *map(str, self.settings.given().values())):
            if redacted(text) != text:
                raise InputError(f"{redacted(text)} holds credentials. Give them to the pod from a Secret instead.")
        parts = {"settings": self.settings.given(), "branches": [asdict(branch) for branch in self.branches]}
        return json.dumps({"stage": self.stage, "sources": self.sources, "out": self.out} | parts)

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            parts = json.loads(text)
            settings, branches = Settings.from_mapping(parts["settings"]), [Branch(**b) for b in parts["branches"]]
            return cls(parts["stage"], tuple(parts["sources"]), parts["out"], settings, tuple(branches))
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"This is no step of this version of npu-gate ({error!r}). Match the image's.") from None

    def run(self) -> dict[str, Any]:
        """Runs the stage, and gives a small result in JSON's types. A gate that says no is a result too."""
        match self.stage:
            case "quantise":
                _quantise_step(self.sources, self.out, self.settings)
                return {}
            case "compress" | "compile" | "gate":
                report = _branch_step(
                    self.stage, self.sources[0], self.out, self.settings, next(iter(self.branches), None)
                )
                if report is None:
                    return {}
                reasons = _briefly([violation.message for violation in report.violations])
                return report.model_dump(include={"passed", "sha256", "figures"}) | {"reasons": reasons}
            case "verdict":
                matrix = _verdict_step(self.sources, self.out, self.settings, self.branches).matrix
                reasons = [f"{row.label}: {reason}" for row in matrix.rows if row.required for reason in row.reasons]
                return {"passed": matrix.passed, "reasons": _briefly(reasons)}
            case "publish":
                done = publish(self.sources[0], self.out)
                return {"versions": {"/".join(filter(None, (p.model, p.target))): p.version[:12] for p in done}}
        raise InputError(f"There is no step {self.stage!r}.")


def _briefly(reasons: list[str]) -> list[str]:
    """The first reasons, cut short: Kubernetes keeps 4 KiB of a container's result."""
    return [reason[:200] for reason in reasons[:3]]
