"""Opens the data sets that the settings name."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from npu_core.support.errors import InputError
from npu_gate.report.model.accuracy import Preprocessing
from npu_gate.settings import Settings

if TYPE_CHECKING:
    from npu_core.data import Dataset

_NEED_EVALUATION = ("min_accuracy", "max_error", "max_accuracy_drop", "metric", "show_images")
_NEED_DATA = ("task", "head", "class_names", "label_columns", "window")
_LETTERBOXED_HEADS = ("yolov8", "yolo11", "yolov5", "yolox")
_URL = re.compile(r"([a-z][\w+.-]*://[^/?#]*)(/[^?#]*)")


def open_samples(
    role: Literal["calibration", "evaluation"], settings: Settings, local: Callable[[str], Path]
) -> "Dataset | None":
    """`local` gives a path to read for a path or a URL."""
    location = getattr(settings, role)
    if location is None:
        if role == "evaluation":
            _refuse_idle_settings(settings)
        return None
    from npu_core import data
    from npu_core.data.class_names import read_class_names

    names = read_class_names(local(settings.class_names)) if settings.class_names else ()
    place, fetch = _place(location, local)
    preprocessing = data.Preprocessing(settings.input_scale, settings.input_mean, settings.input_std, _resize(settings))
    options = data.DataOptions(role, names, settings.label_columns, settings.window, fetch)
    return data.open_dataset(place, preprocessing, options)


def preprocessing_of(settings: Settings, *data: "Dataset | None") -> Preprocessing | None:
    """What firmware must do to a raw sample. None if neither the settings nor the data sets say anything of that."""
    is_resized = settings.resize is not None or any(each.source.has_images for each in data if each)
    if not (is_resized or settings.input_scale != 1 or settings.input_mean or settings.input_std):
        return None
    return Preprocessing(
        resize=_resize(settings) if is_resized else None,
        scale=settings.input_scale,
        mean=settings.input_mean or (0.0,),
        std=settings.input_std or (1.0,),
    )


def _resize(settings: Settings) -> Literal["stretch", "crop", "letterbox"]:
    return settings.resize or ("letterbox" if settings.head in _LETTERBOXED_HEADS else "stretch")


def _refuse_idle_settings(settings: Settings) -> None:
    given = settings.given()
    for name in (*_NEED_EVALUATION, *(() if settings.calibration else _NEED_DATA)):
        if name in given:
            raise InputError(f"--{name.replace('_', '-')} needs samples to measure on. Give them with --evaluation.")


def _place(location: str, local: Callable[[str], Path]) -> tuple[Path, Callable[[Path], Path]]:
    """The data set's path in its store, and what fetches the files of that store."""
    match = _URL.match(location)
    if match is None or location.startswith("file://") or "::" in location:
        return local(location), Path
    return Path(match[2]), _Store(match[1], {Path(match[2]): local(location)}, local).fetch


class _Store:
    """Downloads the folders that a data.yaml or a COCO file names, each once, and only when it is asked for."""

    def __init__(self, root: str, copies: dict[Path, Path], local: Callable[[str], Path]) -> None:
        self._root, self._copies, self._local = root, copies, local
        self._missing = next(iter(copies.values())).parent / "missing from the store"

    def fetch(self, place: Path) -> Path:
        for known in (place, *place.parents):
            if known in self._copies:
                return self._copies[known] / place.relative_to(known)
        if self._root.startswith("http"):
            raise InputError(
                "This data set names folders of images, and a web server cannot list a folder. "
                "Download it first, or keep it in a store such as S3."
            )
        try:
            self._copies[place] = self._local(f"{self._root}{place}")
        except InputError:
            self._copies[place] = self._missing / place.name
        return self._copies[place]
