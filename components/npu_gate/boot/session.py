"""Boots a bundle, and says what the firmware did."""

import hashlib
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from npu_core.support.cache import Cache
from npu_core.support.errors import InputError
from npu_core.support.integers import round_up
from npu_core.vela.compiled import read_compiled
from npu_gate.boot.build import build_firmware
from npu_gate.boot.device import Device, Models
from npu_gate.boot.emulator import FLASHED_FILES, Ddr
from npu_gate.boot.library import RuntimeSource, runtime_library
from npu_gate.boot.tools import BuildError, require_tools
from npu_gate.boot.transcript import Transcript, run_firmware
from npu_gate.firmware.manifest import FOLDER, MANIFEST, Manifest
from npu_gate.report.model.boot import Boot, OperatorCount

log = logging.getLogger(__name__)

_FLASH_PAGE_BYTES = 4096


def boot_files(files: Mapping[str, bytes], source: RuntimeSource, cache: Cache, time_limit_s: float) -> Boot:
    """Boots the bundle among `files`, which are those of an output folder by name, the compiled models included."""
    manifest = read_manifest(files)
    models = _read_models(files, manifest)
    npu = next((compiled.npu for _, compiled in models.values() if compiled.npu), None)
    if npu is None:
        raise InputError("Nothing in this model runs on the NPU, so there is no driver to boot it with.")
    require_tools()
    library = runtime_library(source, cache)
    with tempfile.TemporaryDirectory(prefix="npu-gate-boot-") as name:
        folder = Path(name)
        ddr = Ddr(folder / "ddr")
        flashed = _flash(ddr, models) if manifest.flashes_raw_model else {}
        log.info("Building the firmware")
        try:
            elf = build_firmware(folder, files, manifest, npu, source, library, flashed)
        except BuildError as error:
            summary = f"The firmware does not build: {str(error).replace(f'{folder}/', '')}"
            return Boot(passed=False, summary=summary, runtime_sha256=source.sha256)
        log.info("Booting the firmware")
        return _record(run_firmware(elf, ddr, Device(ddr, manifest, models), time_limit_s), models, source)


def read_manifest(files: Mapping[str, bytes]) -> Manifest:
    try:
        return Manifest.model_validate_json(files[f"{FOLDER}/{MANIFEST}"])
    except ValidationError as error:
        raise InputError(
            f"{FOLDER}/{MANIFEST} is damaged. Run `npu-gate gate` on the folder to write it again."
        ) from error


def _read_models(files: Mapping[str, bytes], manifest: Manifest) -> Models:
    for model in manifest.models:
        if hashlib.sha256(files.get(model.file, b"")).hexdigest() != model.sha256:
            raise InputError(f"{model.file} is missing, or is not the file that the bundle was made for.")
    return {model.name: (files[model.file], read_compiled(files[model.file])) for model in manifest.models}


def _flash(ddr: Ddr, models: Models) -> dict[str, int]:
    """Writes each compiled file to the board's flash, and gives their addresses."""
    addresses, address = {}, FLASHED_FILES
    for name, (data, _) in models.items():
        ddr.at(address, len(data)).data[:] = data
        addresses[name], address = address, address + round_up(len(data), _FLASH_PAGE_BYTES)
    return addresses


def _record(transcript: Transcript, models: Models, source: RuntimeSource) -> Boot:
    declared, least = next(iter(transcript.arenas), None), transcript.least_arena_bytes
    if failure := transcript.failure:
        return Boot(
            passed=False,
            summary=failure.strip(),
            runtime_sha256=source.sha256,
            arena_bytes=declared,
            least_arena_bytes=None if transcript.has_allocated else least,
        )
    inferences, least = transcript.passed[0], least if len(transcript.passed) > 1 else None
    summary = (
        f"The firmware boots, and {inferences} inferences in its arena of {declared:,} bytes give the golden outputs."
    )
    operators = [(name, op) for name, (_, compiled) in models.items() for op in compiled.model.graph.operators]
    # A TFLM that is built without its error strings has no profiler, and counts nothing.
    counts = zip(operators, transcript.instructions, strict=False)
    return Boot(
        passed=True,
        summary=summary + (f" The least arena that works is {least:,} bytes." if least else ""),
        runtime_sha256=source.sha256,
        inferences=inferences,
        arena_bytes=declared,
        least_arena_bytes=least,
        operators=tuple(
            OperatorCount(model=name, layer=op.layer, kind=op.label, instructions=count) for (name, op), count in counts
        ),
    )
