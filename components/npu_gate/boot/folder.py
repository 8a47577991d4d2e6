"""Reads the bundle and the compiled models of an output folder."""

from pathlib import Path

from pydantic import ValidationError

from npu_core.support.errors import InputError
from npu_gate.boot.session import read_manifest
from npu_gate.firmware import bundle_files
from npu_gate.firmware.manifest import FOLDER, MANIFEST
from npu_gate.report.model import Report
from npu_gate.workspace.artifact import COMPILED
from npu_gate.workspace.output import REPORT


def read_bundle(folder: Path) -> dict[str, bytes]:
    """The files as they are now, so that the user's edits are what boots."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the --out of a run that passed.")
    if not (folder / FOLDER).is_dir():
        inner = sorted(str(path.parent) for path in folder.glob(f"*/{FOLDER}"))
        hint = f"Boot one of these: {', '.join(inner)}." if inner else "Only a run that passes the gate writes one."
        raise InputError(f"{folder} holds no firmware bundle. {hint}")
    try:
        paths = (path for path in (folder / FOLDER).rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        if f"{FOLDER}/{MANIFEST}" not in files:
            files = _completed(files, folder)
        names = (model.file for model in read_manifest(files).models)
        return files | {name: (folder / name).read_bytes() for name in names}
    except (OSError, ValidationError) as error:
        raise InputError(f"Cannot read the output folder {folder}: {error}") from error


def _completed(files: dict[str, bytes], folder: Path) -> dict[str, bytes]:
    """A bundle of npu-gate 0.1 has no build files. It is written anew from its verdict, with the arena it declared."""
    report = Report.model_validate_json((folder / REPORT).read_bytes())
    if report.runtime != "tflm":
        raise InputError(f"{folder} was judged for {report.runtime}. `npu-gate boot` runs only TFLM.")
    prefix = next((Path(name).name.removesuffix("_data.h") for name in files if name.endswith("_data.h")), "model")
    return bundle_files((folder / COMPILED).read_bytes(), report, None, prefix)
