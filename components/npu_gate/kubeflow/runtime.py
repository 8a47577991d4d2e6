"""What the components do once they run: artifacts become paths, and reports become artifacts."""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar

from npu_core.support.errors import NpuGateError
from npu_gate.pipeline.steps import BranchStage, Step
from npu_gate.report.html.summary import render_matrix_html
from npu_gate.report.markdown import as_text, render_matrix_markdown
from npu_gate.report.model import Report
from npu_gate.settings import Settings
from npu_gate.stages import publish as publishing
from npu_gate.workspace.branches import Branch, name_models, plan_branches
from npu_gate.workspace.summary import read_report, read_verdict
from npu_gate.workspace.verdict import GateFailed

P = ParamSpec("P")
T = TypeVar("T")


class Artifact(Protocol):
    path: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Views:
    """The artifacts that Kubeflow's pages show."""

    metrics: Artifact
    html: Artifact
    markdown: Artifact

    def show_pages(self, html: str, markdown: str) -> None:
        for artifact, text in ((self.html, html), (self.markdown, markdown)):
            Path(artifact.path).parent.mkdir(parents=True, exist_ok=True)
            Path(artifact.path).write_text(text, encoding="utf-8")

    def show_report(self, report: Report, folder: Path) -> None:
        self.show_pages(*((folder / name).read_text(encoding="utf-8") for name in ("report.html", "summary.md")))
        self.metrics.metadata |= report.figures.model_dump(exclude_none=True) | {"passed": int(report.passed)}


def _with_exit_status(function: Callable[P, T]) -> Callable[P, T]:
    """Gives a message and the command's exit status, in place of a traceback."""

    @functools.wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except NpuGateError as error:
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(error.exit_status) from None

    return run


def _content(artifact: Artifact) -> str:
    """The path to read. An artifact's has no suffix, so a training step often makes it a folder around one file."""
    path = Path(artifact.path)
    inside = list(path.iterdir()) if path.is_dir() else []
    # An ONNX model's weights may lie beside it, under its name.
    inside = [file for file in inside if not (file.suffix == ".data" and file.with_suffix("") in inside)]
    return str(inside[0] if len(inside) == 1 and inside[0].is_file() else path)


def _branches(*texts: str) -> tuple[Branch, ...]:
    return tuple(Branch(**json.loads(text)) for text in texts if text)


@_with_exit_status
def settings_of(config: str, calibration: Artifact | None = None, evaluation: Artifact | None = None) -> Settings:
    data = {"calibration": calibration, "evaluation": evaluation}
    return Settings.from_text(config, **{name: _content(artifact) for name, artifact in data.items() if artifact})


@_with_exit_status
def quantise(
    model: Artifact | None, urls: Sequence[str], out: Artifact, config: str, calibration: Artifact | None
) -> list[str]:
    settings, models = settings_of(config, calibration), [*([_content(model)] if model else []), *filter(None, urls)]
    Step("quantise", tuple(models), out.path, settings).run()
    branches = plan_branches(list(name_models(models)), settings) if settings.target else []
    # A loop over nothing succeeds. One branch with no name goes on to fail for want of a target.
    return [json.dumps(asdict(branch)) for branch in branches] or [""]


@_with_exit_status
def transform(stage: BranchStage, model: Artifact, out: Artifact, settings: Settings, branch: str) -> None:
    Step(stage, (model.path if branch else _content(model),), out.path, settings, _branches(branch)).run()


@_with_exit_status
def gate(model: Artifact, out: Artifact, views: Views, settings: Settings, branch: str, *, check: bool) -> None:
    chosen = _branches(branch)
    result = Step("gate", (model.path if chosen else _content(model),), out.path, settings, chosen).run()
    folder = Path(out.path, *(entry.folder for entry in chosen))
    if not result:
        message = "This optional target ended in an error. The verdict gives it."
        views.show_pages(f"<p>{message}</p>", as_text(message))
        return
    report = read_report(folder)
    views.show_report(report, folder)
    out.metadata |= {"passed": report.passed, "sha256": report.sha256, "target": report.target.name}
    if check and not report.passed and all(entry.required for entry in chosen):
        raise GateFailed([report])


@_with_exit_status
def verdict(judged: Sequence[Artifact], branches: Sequence[str], out: Artifact, views: Views, config: str) -> None:
    sources = tuple(artifact.path for artifact in judged)
    Step("verdict", sources, out.path, settings_of(config), _branches(*branches)).run()
    result = read_verdict(Path(out.path))
    out.metadata["passed"] = result.passed
    if result.is_single:
        views.show_report(result.report, Path(out.path))
        return
    views.show_pages(render_matrix_html(result.matrix, links=False), render_matrix_markdown(result.matrix))
    rows = result.matrix.rows
    views.metrics.metadata |= {
        "passed": int(result.passed),
        "builds": len(rows),
        "builds_passed": sum(row.passed for row in rows),
    }


@_with_exit_status
def enforce(model: Artifact) -> None:
    read_verdict(Path(model.path)).check()


@_with_exit_status
def publish(model: Artifact, config: str) -> list[str]:
    url = settings_of(config).publish
    if url is None:
        print("The config has no `publish`, so nothing is published.")
        return []
    return [entry.location for entry in publishing.publish(model.path, url)]
