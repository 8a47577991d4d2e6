"""A folder of images, labelled by its sub-folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from npu_core.data.source import Array, Shape, Source, reading
from npu_core.support.errors import InputError

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".tif", ".tiff"}
#: Pillow goes by content, and for some other formats it starts external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM", "TIFF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, through links to folders but not round their loops, in a fixed order."""
    files, pending = [], [(folder, frozenset({folder.resolve()}))]
    while pending:
        current, ancestors = pending.pop()
        for entry in current.iterdir():
            if _hidden(entry):
                continue
            if not entry.is_dir():
                files.append(entry)
            elif entry.resolve() not in ancestors:
                pending.append((entry, ancestors | {entry.resolve()}))
    return sorted(files)


def _hidden(entry: Path) -> bool:
    return entry.name.startswith(".") or entry.name == "__MACOSX"


def decode_image(file: Path | IO[bytes], wanted: Shape, origin: Path) -> Array:
    """Pixels from 0 to 255, resized to the model's input and in its channel order."""
    from PIL import Image

    shape = wanted[1:] if len(wanted) > 2 and wanted[0] == 1 else wanted
    shape = (*shape, 1) if len(shape) == 2 else shape
    channels_first = len(shape) == 3 and shape[2] not in _MODES and shape[0] in _MODES
    if len(shape) != 3 or not (channels_first or shape[2] in _MODES) or wanted[:-1] == (1,):
        raise InputError(
            f"{origin} gives images, but the model's input has shape {list(wanted)}, which is not an image. "
            "Preprocess the samples as in training and save them as x in an .npz file."
        )
    height, width, channels = (*shape[1:], shape[0]) if channels_first else shape
    with reading(origin, "an image"), Image.open(file, formats=_FORMATS) as image:
        if image.mode.startswith(("I", "F")):
            raise InputError(f"{origin} has more than 8 bits to a channel. Save such samples as x in an .npz file.")
        resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized).reshape(height, width, channels)
    return pixels.transpose(2, 0, 1) if channels_first else pixels


class ImageSource(Source):
    columns = ("x",)

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path, self.files, self.count = path, files, len(files)
        loose = [file for file in files if file.parent == path]
        if 0 < len(loose) < len(files):
            raise InputError(
                f"{path} has images both in sub-folders and beside them, such as {loose[0].name}. "
                "Put each image in its class's sub-folder, or all of them in one folder."
            )
        # An empty folder is still a class: leaving it out would shift the labels after it.
        folders = [] if loose else sorted(e.name for e in path.iterdir() if e.is_dir() and not _hidden(e))
        self._classes: dict[str, int] = {}
        if all(name.isdecimal() and len(name) < 10 for name in folders):
            self._classes = {name: int(name) for name in folders}
        elif len(folders) > 1:
            self._classes = {name: index for index, name in enumerate(folders)}
            self.class_names = tuple(folders)

    def targets(self) -> Array | None:
        if not self._classes:
            return None
        return np.array([self._classes[file.relative_to(self.path).parts[0]] for file in self.files])

    def read(self, column: str, indices: Sequence[int], wanted: Shape) -> Iterator[Array]:
        for index in indices:
            yield decode_image(self.files[index], wanted, self.files[index])
