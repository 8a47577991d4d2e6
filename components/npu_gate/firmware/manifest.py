"""bundle.json: what a tool needs to know of a bundle in order to build and check it."""

from typing import Annotated

from pydantic import Field

from npu_gate.report.model.record import Record

FOLDER = "firmware"
MANIFEST = "bundle.json"

Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class ManifestModel(Record):
    """One model of a bundle."""

    name: Identifier
    file: str = Field(description="The compiled file, from the folder that holds the bundle's folder.")
    sha256: str
    constants_port: int
    runs_from_sram: bool


class Manifest(Record):
    """A bundle's models, and the memory system that they were compiled for."""

    prefix: Identifier
    arena_port: int
    cache_port: int
    flashes_raw_model: bool
    models: tuple[ManifestModel, ...] = Field(min_length=1)
