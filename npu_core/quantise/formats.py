"""Which kind of model a path holds."""

import zipfile
from pathlib import Path
from typing import Literal

from npu_core.graph.read import is_tflite
from npu_core.importers import import_format
from npu_core.support import limits
from npu_core.support.errors import InputError

SourceFormat = Literal["tflite", "h5", "keras", "saved_model", "onnx", "pt2"]

_SUPPORTED = "Give a .tflite, .h5, .keras, .onnx or .pt2 file, or a SavedModel folder."


def source_format(path: Path) -> SourceFormat:
    if not path.exists():
        raise InputError(f"The model {path} does not exist. Check the path.")
    if (path / "saved_model.pb").is_file():
        return "saved_model"
    if not path.is_file():
        raise InputError(f"{path} is not a model file, nor a folder with a saved_model.pb. {_SUPPORTED}")
    if (size_bytes := path.stat().st_size) > limits.MAX_MODEL_BYTES:
        raise InputError(f"{path} has {size_bytes:,} bytes; the limit is {limits.MAX_MODEL_BYTES:,}.")
    try:
        with path.open("rb") as file:
            head = file.read(8)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if is_tflite(head):
        return "tflite"
    if head == b"\x89HDF\r\n\x1a\n":
        return "h5"
    if head.startswith(b"PK\x03\x04") and (path.suffix.lower() == ".keras" or _holds_keras_model(path)):
        return "keras"
    if path.name == "saved_model.pb":
        raise InputError(f"{path} is part of a SavedModel. Give its folder, {path.parent}.")
    if head == b"version ":
        raise InputError(f"{path} seems to be a Git LFS pointer, not the model. Run: git lfs pull")
    if imported := import_format(path):
        return imported
    raise InputError(f"{path} is {'not a model in a format that can be read' if head else 'empty'}. {_SUPPORTED}")


def _holds_keras_model(path: Path) -> bool:
    """Whether a file is a Keras archive, by its content, since Kubeflow's artifacts have no suffix."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
