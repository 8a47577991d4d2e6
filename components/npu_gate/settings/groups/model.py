"""How the trained model is read."""

from typing import Annotated, ClassVar

from npu_gate.settings.fields import Group, Option, Text


class ModelSettings(Group):
    title: ClassVar[str] = "model"

    custom_objects: Annotated[
        Text | None, Option("MODULE", "Defines the model's custom Keras layers.", ("quantise",), "code")
    ] = None
    allow_code: Annotated[bool, Option("", "Run code stored in the model file (Lambda layers).", ("quantise",))] = False
