"""Finds out what a path or a URL holds: a trained model, a compiled one, or an earlier stage's folder."""

from dataclasses import dataclass
from pathlib import Path

from npu_core.executorch.program import is_pte
from npu_core.graph.read import is_tflite
from npu_core.importers import model_files
from npu_core.support.cache import content_key
from npu_core.support.errors import InputError
from npu_core.tosa.read import is_tosa, read_tosa
from npu_gate.report.model import Source
from npu_gate.workspace.artifact import HISTORY, History, ModelArtifact, program_view, read_input, sha256
from npu_gate.workspace.context import Context
from npu_gate.workspace.examine import examine_tflite


@dataclass(frozen=True)
class TrainedModel:
    """A model as its framework saved it, which no stage has worked on yet."""

    path: Path
    sha256: str


def load(model: str | Path, context: Context) -> ModelArtifact | TrainedModel:
    """Formats are told by their content. A damaged .tflite, .pte or .tosa is refused here."""
    path = context.local(model)
    if (path / HISTORY).is_file():
        return ModelArtifact.load(path)
    if path.is_dir():
        files = sorted(file for file in path.glob("*") if file.suffix == ".pb") + sorted(path.glob("variables/*"))
        return TrainedModel(path, _digest(files))
    data = read_input(path)

    def history(format_name: str) -> History:
        return History(source=Source(name=path.name, sha256=sha256(data), format=format_name))

    if is_pte(data):
        return ModelArtifact(history("pte"), None, None, program_view(data), given=data)
    if is_tosa(data):
        read_tosa(data)
        return ModelArtifact(history("tosa"), None, None, given=data)
    if is_tflite(data):
        is_compiled = examine_tflite(data, context)
        return ModelArtifact(history("compiled"), None, None, data) if is_compiled else TrainedModel(path, sha256(data))
    if (suffix := path.suffix.lower()) in (".pte", ".tosa"):
        raise InputError(f"{path.name} does not start as a {suffix} file does. It is damaged, or in another format.")
    files = model_files(path)
    return TrainedModel(path, _digest(files) if len(files) > 1 else sha256(data))


def _digest(files: list[Path]) -> str:
    return content_key(*(part for file in files for part in (file.name, read_input(file))))
