"""The samples, and how they become the model's inputs."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from npu_core.support import units
from npu_gate.settings.fields import Count, Group, Names, Option, Text, choice


def _positive(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(value <= 0 for value in values):
        raise ValueError("a deviation must be above zero")
    return values


Numbers = Annotated[tuple[float, ...], BeforeValidator(units.parse_numbers)]


class DataSettings(Group):
    title: ClassVar[str] = "data"

    calibration: Annotated[
        Text | None,
        Option("PATH", ".npz, .npy, CSV, TFRecord, data.yaml, COCO JSON or a folder of images.", names="path"),
    ] = None
    evaluation: Annotated[
        Text | None, Option("PATH", "Other samples, which only judge accuracy.", ("compress", "gate"), "path")
    ] = None
    resize: Annotated[
        Annotated[Literal["stretch", "crop", "letterbox"], choice("stretch", "crop", "letterbox")] | None,
        Option("stretch|crop|letterbox", "How images reach the input's size. Letterbox for a YOLO head, or stretch."),
    ] = None
    input_scale: Annotated[
        float,
        BeforeValidator(units.parse_ratio),
        Field(gt=0),
        Option("X", "Stored values times this are the model's input: 1/255."),
    ] = 1.0
    input_mean: Annotated[Numbers, Option("X[,X...]", "Subtracted after scaling: one, or one for each channel.")] = ()
    input_std: Annotated[Numbers, AfterValidator(_positive), Option("X[,X...]", "What is then divided by.")] = ()
    class_names: Annotated[
        Text | None, Option("PATH", "A file that lists the model's classes, in its order.", names="path")
    ] = None
    label_columns: Annotated[
        Names, Option("NAMES", "The columns of a CSV file, or the array of an .npz, that hold the labels.")
    ] = ()
    window: Annotated[
        Annotated[Count, Field(ge=1)] | None, Option("ROWS", "How many rows of a CSV file make one sample.")
    ] = None
