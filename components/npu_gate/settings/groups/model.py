"""How the trained model is read."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from npu_gate.settings.fields import Group, Option, Text


def _shapes(value: object) -> object:
    """Entries of the form `[NAME=]1x3x224x224`, from text, a list of sizes, a mapping, or a list of those."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={_sizes(sizes)}" for name, sizes in value.items())
    several = isinstance(value, list | tuple) and not any(isinstance(entry, int) for entry in value)
    entries = []
    for entry in value if several and isinstance(value, list | tuple) else [value]:
        name, equals, sizes = entry.rpartition("=") if isinstance(entry, str) else ("", "", entry)
        entries.append(f"{name.strip()}{equals}{_sizes(sizes)}")
    return tuple(entries)


def _sizes(value: object) -> str:
    parts = re.split(r"\s*[xX×,]\s*|\s+", str(value).strip().strip("[]()").strip(" ,"))
    if not all(part.isascii() and part.isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"{value!r} is not a shape. Write sizes above zero, as in 1x3x224x224 or images=1x3x224x224")
    return "x".join(str(int(part)) for part in parts)


class ModelSettings(Group):
    title: ClassVar[str] = "model"

    input_shape: Annotated[
        tuple[str, ...],
        BeforeValidator(_shapes),
        Option(
            "[NAME=]SHAPE",
            "Fixes the free axes of an ONNX or .pt2 model: 1x3x224x224, images=1x3x224x224 or frames=100.",
            ("quantise",),
            repeatable=True,
        ),
    ] = ()
    signature: Annotated[
        Text | None, Option("NAME", "The signature to take from a model that has several.", ("quantise",))
    ] = None
    custom_objects: Annotated[
        Text | None, Option("MODULE", "Defines the model's custom Keras layers.", ("quantise",), "code")
    ] = None
    allow_code: Annotated[bool, Option("", "Run code stored in the model file (Lambda layers).", ("quantise",))] = False
