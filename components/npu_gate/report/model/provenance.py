"""The records of where a build came from."""

from typing import Any

from pydantic import Field

from npu_gate.report.model.record import Record
from npu_gate.report.model.verdict import Figures


class Compiler(Record):
    version: str
    arguments: tuple[str, ...] = Field(description="With these, `vela model.tflite` gives the compiled file again.")


class Stage(Record):
    """What the model was like after a stage. Before `compile`, figures are those of stock Vela's best build."""

    name: str
    description: str
    figures: Figures | None = None


class Source(Record):
    name: str
    sha256: str
    format: str


class Provenance(Record):
    source: Source
    versions: dict[str, str]
    settings: dict[str, Any]
