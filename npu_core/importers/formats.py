"""Recognises a model file by its content, since an orchestrator's artifact has no suffix."""

import zipfile
from pathlib import Path
from typing import Literal

from npu_core.support import limits
from npu_core.support.errors import InputError

ImportFormat = Literal["onnx", "pt2"]

EXPORT_LINES = (
    '    program = torch.export.export(model.eval(), (example_input,))\n    torch.export.save(program, "model.pt2")'
)
_HEAD_BYTES = 512
# A model starts with its IR version, then a tag of the producer, domain, version, description, graph or operator sets.
_ONNX_VERSIONS, _ONNX_TAGS = range(3, 64), b"\x12\x1a\x22\x28\x32\x3a\x42"


def import_format(path: Path) -> ImportFormat | None:
    """None if the path holds neither. A PyTorch file that holds no graph is refused, with the way to export one."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if head.startswith(b"PK\x03\x04"):
        return _archive_format(path, head)
    if is_onnx(head):
        return "onnx"
    if len(head) > 3 and head[0] == 0x80 and 2 <= head[1] <= 5 and head[2:4] != b"\0\0":  # else a flatbuffer's offset
        raise _needs_export(path, "a pickle, which is never loaded, since it can run code")
    if head[8:10] == b'{"' and int.from_bytes(head[:8], "little") < path.stat().st_size:
        raise _needs_export(path, "a safetensors file, which holds weights but no graph")
    return None


def is_onnx(head: bytes) -> bool:
    return len(head) > 2 and head[0] == 0x08 and head[1] in _ONNX_VERSIONS and head[2] in _ONNX_TAGS


def _archive_format(path: Path, head: bytes) -> ImportFormat | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        if path.suffix.lower() in {".pt2", ".pt", ".pth"} or b"/data/weights/" in head or b"/data.pkl" in head:
            raise InputError(f"{path} is a damaged or truncated PyTorch archive. Copy or export it again.") from error
        return None
    if "archive_format" in names:
        return "pt2"
    if "serialized_exported_program.json" in names:
        raise pickled_weights(path)
    if "constants.pkl" in names:
        raise _needs_export(path, "a TorchScript archive, which is never loaded, since it holds pickles")
    if "data.pkl" in names:
        raise _needs_export(path, "a state dict or a pickled model from torch.save, which holds no graph")
    return None


def _needs_export(path: Path, what: str) -> InputError:
    return InputError(f"{path} is {what}. Load it in PyTorch, and export the model:\n{EXPORT_LINES}")


def pickled_weights(path: Path) -> InputError:
    return InputError(
        f"{path} keeps weights in a pickle, which is never loaded, since it can run code. "
        f"Export a model of plain tensors with PyTorch 2.9 or later, or to ONNX:\n{EXPORT_LINES}"
    )


def read_whole(path: Path) -> bytes:
    try:
        if (size_bytes := path.stat().st_size) > limits.MAX_MODEL_BYTES:
            raise InputError(f"{path} has {size_bytes:,} bytes; the limit is {limits.MAX_MODEL_BYTES:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
