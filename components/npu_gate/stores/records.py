"""What a registry keeps beside the files. Fields may be added within a format; none changes its meaning."""

import hashlib
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationError

from npu_core.support.errors import InputError, ToolError
from npu_gate.report.model import Record

FORMAT = 1


def is_inside(name: str) -> bool:
    """Whether `name` stays below the folder that it is relative to."""
    return all(part not in ("", ".", "..") for part in re.split(r"[/\\]", name))


def _inside(name: str) -> str:
    if not is_inside(name):
        raise ValueError(f"{name!r} leads out of its folder")
    return name


RelativePath = Annotated[str, AfterValidator(_inside)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Stored(Record):
    format: int = FORMAT

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def parse(cls, data: bytes | str, origin: str) -> Self:
        try:
            if (found := _Stored.model_validate_json(data).format) > FORMAT:
                raise InputError(f"{origin} has format {found}, and this npu-gate reads up to {FORMAT}. Upgrade it.")
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise ToolError(f"{origin} is damaged: {error.errors()[0]['msg']}.") from None


class StoredFile(Record):
    path: RelativePath = Field(description="Relative to the manifest.")
    sha256: Sha256
    size_bytes: int

    @classmethod
    def of(cls, path: str, data: bytes) -> Self:
        return cls(path=path, sha256=hashlib.sha256(data).hexdigest(), size_bytes=len(data))

    def holds(self, data: bytes | None) -> bool:
        return data is not None and hashlib.sha256(data).hexdigest() == self.sha256


class Manifest(_Stored):
    """The description of one published version, which exists once its manifest does."""

    version: Sha256 = Field(description="The SHA-256 of the compiled model.")
    file: RelativePath = Field(default="model_vela.tflite", description="Which of `files` that is.")
    target: str
    npu: str
    source: str = Field(description="The name of the model that it was made from.")
    published_at: str = Field(description="In ISO 8601, in UTC.")
    figures: dict[str, int | float | None]
    conditions: dict[str, str] = Field(description="What the figures depend on, besides the model.")
    waived: tuple[str, ...] = Field(default=(), description="The proofs that the user waived, and that did not hold.")
    profile: str | None = Field(default=None, description="The digest of a target that is named after its file.")
    training_run: str | None = None
    files: dict[RelativePath, StoredFile]


class Latest(_Stored):
    """The pointer to a target's latest version."""

    version: Sha256
    earlier: tuple[Sha256, ...] = Field(default=(), description="What rolling back returns to, the last one first.")
