"""A model on its way through the stages, in memory or as a folder that the next stage reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import ValidationError

from npu_core.estimate import Limits
from npu_core.executorch.program import is_pte
from npu_core.graph import read_model
from npu_core.support import limits
from npu_core.support.errors import InputError
from npu_core.target import Target
from npu_core.vela import VelaOptions
from npu_gate.report import model as report
from npu_gate.workspace.output import HISTORY, REPORT, OutputFolder, sha256, write_whole
from npu_gate.workspace.terms import Terms

if TYPE_CHECKING:
    from npu_core.data import Dataset

__all__ = [
    "COMPILED",
    "HISTORY",
    "MODEL",
    "MODELS",
    "ORIGINAL",
    "PROGRAM",
    "History",
    "ModelArtifact",
    "Share",
    "program_view",
    "read_input",
    "sha256",
]

MODEL, ORIGINAL, COMPILED = "model.tflite", "original.tflite", "model_vela.tflite"
PROGRAM, TOSA = "model.pte", "model.tosa"
Stored = TypeVar("Stored", bound=report.Record)
MODELS = (MODEL, COMPILED, PROGRAM, TOSA)
"""The files that a run may replace."""
_UNSCHEDULED, _PREBUILT = "unscheduled.tflite", "build/"


@dataclass(frozen=True)
class Share:
    """One model's part of the budgets that several have together. It steers the searches, and not the gate."""

    limits: Limits
    weights_in_sram: bool = False


class History(report.Record):
    """What the stages so far did."""

    format: Literal[1] = 1
    source: report.Source
    stages: tuple[report.Stage, ...] = ()
    notes: tuple[str, ...] = ()
    quantisation: report.Quantisation | None = None
    compression: report.Compression | None = None
    schedule: report.Schedule | None = None
    verification: report.Verification | None = None
    target: Target | None = None
    options: VelaOptions | None = None
    weights_in_sram: bool = False
    """Whether the build is for firmware that copies the model to SRAM."""
    unscheduled: str | None = None
    """The file that holds `ModelArtifact.unscheduled`, which is often one of the other models."""
    shares: dict[str, Share] = {}  # noqa: RUF012 (pydantic copies it)
    """By the target's name."""
    terms: Terms | None = None
    prebuilt_key: str | None = None
    """The cache key of the build in `ModelArtifact.prebuilt`."""
    files: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)


@dataclass(frozen=True)
class ModelArtifact:
    """A model on its way through the stages, with what they have done to it."""

    history: History
    model: bytes | None = field(repr=False)
    """The quantised model; after `compile_model`, what Vela was given. None for a vendor's compiled file."""
    original: bytes | None = field(repr=False)
    """The model as it was given, as a .tflite, which accuracy is measured against."""
    compiled: bytes | None = field(default=None, repr=False)
    prebuilt: "ModelArtifact | None" = field(default=None, repr=False)
    """The build of `model` that the compress stage found on its way, so that the compile stage need not search."""
    unscheduled: bytes | None = field(default=None, repr=False)
    """The model that the compile stage was given, before its exact rewrites. None in a folder of npu-gate 0.1."""
    given: bytes | None = field(default=None, repr=False)
    """The .pte or .tosa that the user gave. For a .pte, `compiled` is only a view of it, and is never saved."""

    @property
    def is_program(self) -> bool:
        """Whether the user gave an ExecuTorch program."""
        return self.given is not None and is_pte(self.given)

    @property
    def is_tosa(self) -> bool:
        return self.given is not None and not self.is_program

    @property
    def uncompiled(self) -> bytes:
        if self.is_tosa:
            raise InputError(f"{self.history.source.name} is TOSA. It can only be compiled and gated as it is.")
        if self.model is None:
            raise InputError(f"{self.history.source.name} is already compiled. It can only be gated or simulated.")
        return self.model

    @cached_property
    def came_as_float(self) -> bool:
        """Whether the scales are ours, in which case no array of the user's can be taken as already quantised."""
        return self.original is not None and not any(t.quantisation for t in read_model(self.original).graph.tensors())

    def dataset_for(self, data: "Dataset | None") -> "Dataset | None":
        """`data`, as this model is to be fed it."""
        return data.as_real_values() if data and self.came_as_float else data

    def after(
        self,
        stage: report.Stage,
        model: bytes,
        compiled: bytes | None = None,
        notes: tuple[str, ...] = (),
        **facts: Any,
    ) -> Self:
        """The work once `stage` has changed the model. What was known of an earlier build no longer holds."""
        stale = dict.fromkeys(("schedule", "verification", "options", "prebuilt_key")) | {"weights_in_sram": False}
        told = {"stages": (*self.history.stages, stage), "notes": (*self.history.notes, *notes)}
        unscheduled = (self.unscheduled or self.model) if compiled else None
        history = self.history.model_copy(update=stale | told | facts)
        return replace(self, history=history, model=model, compiled=compiled, prebuilt=None, unscheduled=unscheduled)

    def with_history(self, **facts: Any) -> Self:
        return replace(self, history=self.history.model_copy(update=facts))

    def noting(self, note: str) -> Self:
        return self.with_history(notes=(*self.history.notes, note))

    def files(self) -> dict[str, bytes]:
        parts = {
            MODEL: self.model,
            ORIGINAL: None if self.original == self.model else self.original,
            COMPILED: None if self.is_program else self.compiled,
            PROGRAM if self.is_program else TOSA: self.given,
        }
        files = {name: data for name, data in parts.items() if data is not None}
        holder = None
        if self.unscheduled:
            holder = next((name for name, data in files.items() if data == self.unscheduled), _UNSCHEDULED)
            files[holder] = self.unscheduled
        digests = {name: sha256(data) for name, data in files.items()}
        history = self.history.model_copy(update={"files": digests, "unscheduled": holder})
        files |= {_PREBUILT + name: data for name, data in (self.prebuilt.files() if self.prebuilt else {}).items()}
        return files | {HISTORY: history.model_dump_json(indent=1).encode()}

    def save(self, out: str | Path) -> None:
        """Writes a stage folder, or the latest model alone, if `out` ends in .tflite."""
        if Path(out).suffix.lower() == ".tflite":
            write_whole(Path(out), self.compiled or self.uncompiled)
        else:
            OutputFolder(out).write(self.files())

    @classmethod
    def from_files(cls, read: Callable[[str], bytes], origin: str) -> Self:
        history = parse_record(History, read(HISTORY), f"{origin}/{HISTORY}")
        names = (MODEL, ORIGINAL, COMPILED, _UNSCHEDULED, PROGRAM, TOSA)
        files = {name: read(name) for name in names if name in history.files}
        for name, data in files.items():
            if sha256(data) != history.files[name]:
                raise InputError(f"{origin}/{name} has changed since npu-gate wrote it. Run the earlier stages again.")
        prebuilt = cls.from_files(lambda name: read(_PREBUILT + name), origin) if history.prebuilt_key else None
        return cls(
            history,
            files.get(MODEL),
            files.get(ORIGINAL, files.get(MODEL)),
            program_view(files[PROGRAM]) if PROGRAM in files else files.get(COMPILED),
            prebuilt,
            files.get(history.unscheduled or ""),
            files.get(PROGRAM, files.get(TOSA)),
        )

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        found = cls.from_files(lambda name: read_input(Path(folder, name)), str(folder))
        # Leaving a model out of the list would leave the gate nothing to compare with.
        for name in (
            OutputFolder(folder).read_all().keys() & {MODEL, ORIGINAL, _UNSCHEDULED} - found.history.files.keys()
        ):
            raise InputError(f"{folder}/{HISTORY} no longer names {name}. Run the earlier stages again.")
        if found.history.terms is None and (verdict := Path(folder, REPORT)).is_file():
            return found.with_history(terms=Terms.of_report(parse_record(report.Report, read_input(verdict), verdict)))
        return found


def program_view(pte: bytes) -> bytes:
    """An ExecuTorch program as a compiled .tflite, to simulate."""
    from npu_core.executorch.graph_view import view_of

    return view_of(pte).tflite


def parse_record(kind: type[Stored], data: bytes, origin: str | Path) -> Stored:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise InputError(f"{origin} is damaged, or from a newer npu-gate: {error.errors()[0]['msg']}.") from None


def read_input(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        if (size := path.stat().st_size) > limits.MAX_MODEL_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit is {limits.MAX_MODEL_BYTES:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
