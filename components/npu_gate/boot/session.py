"""Boots a bundle, and says what the firmware did."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from npu_core.simulate import Fault
from npu_core.support.cache import Cache
from npu_core.support.errors import InputError
from npu_core.support.integers import round_up
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_gate.boot.build import build_firmware
from npu_gate.boot.device import Device
from npu_gate.boot.emulator import FLASHED_FILES, Ddr, TimeLimitReached, serial_lines
from npu_gate.boot.library import RuntimeSource, runtime_library
from npu_gate.boot.tools import BuildError, require_tools
from npu_gate.firmware.manifest import FOLDER, MANIFEST, Manifest
from npu_gate.report.model.boot import Boot, OperatorCount

log = logging.getLogger(__name__)

_FLASH_PAGE_BYTES = 4096
_QUOTED_LINES = 4

Models = Mapping[str, tuple[bytes, CompiledModel]]


@dataclass
class Transcript:
    """What the firmware has reported so far."""

    ticks_per_million: int = 1
    least_arena_bytes: int | None = None
    arenas: list[int] = field(default_factory=list)
    """The size of each arena that it tried the self-test in: the declared one, then the least."""
    allocated: int = 0
    passed: list[int] = field(default_factory=list)
    """The inferences of each self-test that passed."""
    operator_ticks: list[int] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    failure: str | None = None


def boot_files(files: Mapping[str, bytes], source: RuntimeSource, cache: Cache, time_limit_s: float) -> Boot:
    """Boots the bundle among `files`, which are those of an output folder by name, the compiled models included."""
    return _record(*run_firmware(files, source, cache, time_limit_s), source)


def run_firmware(
    files: Mapping[str, bytes], source: RuntimeSource, cache: Cache, time_limit_s: float
) -> tuple[Transcript, Models]:
    """Builds and runs the firmware. Failures of the firmware are in the transcript; others are raised."""
    manifest = read_manifest(files)
    models = _read_models(files, manifest)
    npu = next(iter(models.values()))[1].npu
    if npu is None:
        raise InputError("Nothing in this model runs on the NPU, so there is no driver to boot it with.")
    require_tools()
    library, transcript = runtime_library(source, cache), Transcript()
    with tempfile.TemporaryDirectory(prefix="npu-gate-boot-") as name:
        folder = Path(name)
        for path in (path for path in files if path.startswith(f"{FOLDER}/")):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(files[path])
        ddr = Ddr(folder / "ddr")
        flashed = _flash(ddr, models) if manifest.flashes_raw_model else {}
        log.info("Building the firmware")
        try:
            elf = build_firmware(folder, manifest, npu, source, library, flashed)
        except BuildError as error:
            transcript.failure = f"The firmware does not build: {str(error).replace(f'{folder}/', '')}"
            return transcript, models
        log.info("Booting the firmware")
        device = Device(ddr, manifest, models)
        try:
            with serial_lines(elf, ddr, time_limit_s) as lines:
                _follow(lines, device, transcript)
        except Fault as error:
            transcript.failure = f"The NPU cannot run the job that the firmware gave it: {str(error).rstrip('.')}."
        except TimeLimitReached:
            transcript.failure = (
                f"The firmware was still running after {time_limit_s:g} s. --boot-timeout allows longer."
            )
    return transcript, models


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


def _follow(lines: Iterator[str], device: Device, transcript: Transcript) -> None:
    for line in lines:
        match line.split():
            case ["@npu"]:
                device.run_job()
            case ["@operator", ticks]:
                transcript.operator_ticks.append(int(ticks))
            case ["@clock", ticks]:
                transcript.ticks_per_million = int(ticks)
            case ["@cache", address, size]:
                device.set_working_area("cache", int(address), int(size))
            case ["@least", size]:
                transcript.least_arena_bytes = int(size) or None
            case ["@arena", address, size]:
                device.set_working_area("arena", int(address), int(size))
                transcript.arenas.append(int(size))
            case ["@model", name, address]:
                device.set_model(name, int(address))
            case ["@allocated"]:
                transcript.allocated += 1
            case ["@passed", inferences]:
                transcript.passed.append(int(inferences))
            case ["@crash", *cause]:
                transcript.printed.append(f"The firmware crashed: {' '.join(cause)}.")
                return
            case ["@done"]:
                return
            case [_, *_]:
                transcript.printed.append(line.strip())


def _failure(transcript: Transcript) -> str | None:
    """Why the firmware did not pass in the declared arena, if it did not."""
    if transcript.failure and len(transcript.arenas) < 2:
        return transcript.failure
    if len(transcript.arenas) == 2:
        return None
    said = " ".join(line.removeprefix("# ").rstrip(".") + "." for line in transcript.printed[-_QUOTED_LINES:])
    if not transcript.arenas:
        return f"The firmware stopped while starting the driver. {said}"
    declared, least = transcript.arenas[0], transcript.least_arena_bytes
    if not transcript.allocated and least is None:
        return f"The runtime refuses the model, whatever the arena. {said}"
    if not transcript.allocated:
        return f"The tensors do not allocate in the declared arena of {declared:,} bytes. They need {least:,}."
    return f"The self-test failed. {said}"


def _record(transcript: Transcript, models: Models, source: RuntimeSource) -> Boot:
    failure = _failure(transcript)
    declared, least = next(iter(transcript.arenas), None), transcript.least_arena_bytes
    if failure is None and len(transcript.passed) < 2:
        least = None  # the tensors allocate in it, but the outputs are wrong
    inferences = next(iter(transcript.passed), 0)
    success = "" if failure else f"The firmware boots, and {inferences} inferences in its arena of {declared:,} bytes "
    success += "give the golden outputs." + (f" The least arena that works is {least:,} bytes." if least else "")
    return Boot(
        passed=failure is None,
        summary=(failure or success).strip(),
        runtime_sha256=source.sha256,
        inferences=inferences,
        arena_bytes=declared,
        least_arena_bytes=least,
        operators=() if failure else tuple(_operator_counts(transcript, models)),
    )


def _operator_counts(transcript: Transcript, models: Models) -> Iterator[OperatorCount]:
    operators = [(name, op) for name, (_, compiled) in models.items() for op in compiled.model.graph.operators]
    for (name, operator), ticks in zip(operators, transcript.operator_ticks, strict=True):
        instructions = round(ticks * 10**6 / transcript.ticks_per_million)
        yield OperatorCount(model=name, layer=operator.layer, kind=operator.label, instructions=instructions)
