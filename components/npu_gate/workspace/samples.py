"""Opens the data sets that the settings name."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from npu_core.support.errors import InputError
from npu_gate.settings import Settings

if TYPE_CHECKING:
    from npu_core.data import Dataset


def open_samples(
    role: Literal["calibration", "evaluation"], settings: Settings, local: Callable[[str], Path]
) -> "Dataset | None":
    """`local` gives a path to read for a path or a URL."""
    location = getattr(settings, role)
    if location is None:
        for name in ("min_accuracy", "max_accuracy_drop", "metric") if role == "evaluation" else ():
            if getattr(settings, name) is not None:
                raise InputError(
                    f"--{name.replace('_', '-')} needs samples to measure on. Give them with --evaluation."
                )
        return None
    from npu_core.data import open_dataset

    return open_dataset(local(location), settings.input_scale)
