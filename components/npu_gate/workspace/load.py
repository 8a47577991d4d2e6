"""Finds out what a path or a URL holds: a trained model, a compiled one, or an earlier stage's folder."""

from dataclasses import dataclass
from pathlib import Path

from npu_core.graph.read import is_tflite
from npu_core.support.cache import content_key
from npu_gate.report.model import Source
from npu_gate.workspace.artifact import HISTORY, History, ModelArtifact, read_input, sha256
from npu_gate.workspace.context import Context
from npu_gate.workspace.examine import examine_tflite


@dataclass(frozen=True)
class TrainedModel:
    """A model as its framework saved it, which no stage has worked on yet."""

    path: Path
    sha256: str


def load(model: str | Path, context: Context) -> ModelArtifact | TrainedModel:
    path = context.local(model)
    if (path / HISTORY).is_file():
        return ModelArtifact.load(path)
    if path.is_dir():
        files = sorted(file for file in path.glob("*") if file.suffix == ".pb") + sorted(path.glob("variables/*"))
        return TrainedModel(path, content_key(*(part for file in files for part in (file.name, read_input(file)))))
    data = read_input(path)
    if is_tflite(data) and examine_tflite(data, context):
        source = Source(name=path.name, sha256=sha256(data), format="compiled")
        return ModelArtifact(History(source=source), None, None, data)
    return TrainedModel(path, sha256(data))
