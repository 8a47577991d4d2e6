"""What the user says of a data set besides where it is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Role = Literal["calibration", "evaluation"]

SPLITS: dict[Role, tuple[str, ...]] = {
    "calibration": ("calibration", "calib", "train", "training"),
    "evaluation": ("evaluation", "eval", "val", "valid", "validation", "test", "testing"),
}
"""The names of the part of a data set that each role takes, in order of preference."""


@dataclass(frozen=True)
class DataOptions:
    role: Role = "evaluation"
    class_names: tuple[str, ...] = ()
    """In the order of the model's classes."""
    label_columns: tuple[str, ...] = ()
    window_rows: int | None = None
    """How many rows of a CSV file make one sample."""
    fetch: Callable[[Path], Path] = Path
    """Gives the local copy of a file or a folder of the data set's store: a path that is missing if that is."""
