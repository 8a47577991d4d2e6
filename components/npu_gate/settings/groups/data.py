"""The samples, and how they become the model's inputs."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from npu_core.support import units
from npu_gate.settings.fields import Group, Option, Text


class DataSettings(Group):
    title: ClassVar[str] = "data"

    calibration: Annotated[Text | None, Option("PATH", ".npz, .npy, TFRecord or a folder of images.", names="path")] = (
        None
    )
    evaluation: Annotated[
        Text | None, Option("PATH", "Other samples, which only judge accuracy.", ("compress", "gate"), "path")
    ] = None
    input_scale: Annotated[
        float,
        BeforeValidator(units.parse_ratio),
        Field(gt=0),
        Option("X", "Stored values times this are the model's input: 1/255."),
    ] = 1.0
