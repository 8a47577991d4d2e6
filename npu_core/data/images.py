"""Image files: finding them, and decoding them to the size of a model's input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from npu_core.data.geometry import LETTERBOX_GREY, ImageLayout, Placement, image_layout
from npu_core.data.source import Array, Resize, Shape, Source, reading
from npu_core.support.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".tif", ".tiff"}
#: Pillow goes by content, and for some other formats it starts external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM", "TIFF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LABEL_SUFFIXES = {".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".labels", ".mat", ".xlsx"}
_NOTE_SUFFIXES = {".md", ".rst", ".pdf", ".html", ".log", ".yaml", ".yml", ".ini", ".db", ".cache", ".py", ".ipynb"}
_NOTE_NAMES = ("readme", "license", "licence", "notice", "copying", "classes")
_ORIENTATION_TAG, _SIDEWAYS = 0x112, (5, 6, 7, 8)


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, through links to folders but not round their loops, in a fixed order."""
    files, pending = [], [(folder, frozenset({folder.resolve()}))]
    while pending:
        current, ancestors = pending.pop()
        for entry in visible_entries(current):
            if not entry.is_dir():
                files.append(entry)
            elif entry.resolve() not in ancestors:
                pending.append((entry, ancestors | {entry.resolve()}))
    return sorted(files)


def visible_entries(folder: Path) -> list[Path]:
    return sorted(e for e in folder.iterdir() if not e.name.startswith(".") and e.name not in ("__MACOSX", "@eaDir"))


def is_note(file: Path) -> bool:
    """Whether a file is about the data set, and no part of it."""
    suffix = file.suffix.lower()
    return suffix in _NOTE_SUFFIXES or (file.name.lower().startswith(_NOTE_NAMES) and suffix in ("", ".txt"))


def is_image(file: Path) -> bool:
    """By its suffix or, where that says nothing, by its first bytes."""
    if file.suffix.lower() in _SUFFIXES:
        return True
    if file.suffix.lower() in LABEL_SUFFIXES or is_note(file):
        return False
    try:
        with opened(file, file):
            return True
    except InputError:
        return False


def images_in(folder: Path) -> list[Path]:
    """Refuses a file that could be a sample but cannot be read as one."""
    files = visible_files(folder)
    images = list(filter(is_image, files))
    for file in sorted(set(files) - set(images)) if images else ():
        if not is_note(file) and file.suffix.lower() not in LABEL_SUFFIXES:
            raise InputError(
                f"{file} lies among the images, but it is not a {', '.join(_FORMATS)} image. Convert it or remove it."
            )
    return images


@contextmanager
def opened(file: Path | IO[bytes], origin: Path) -> Iterator["Image.Image"]:
    from PIL import Image

    with reading(origin, "an image"), Image.open(file, formats=_FORMATS) as image:
        yield image


def upright(image: "Image.Image") -> "Image.Image":
    """As its EXIF orientation says that it is shown."""
    from PIL import ImageOps

    return ImageOps.exif_transpose(image) or image


def upright_size(file: Path) -> tuple[int, int]:
    with opened(file, file) as image:
        return (image.height, image.width) if image.getexif().get(_ORIENTATION_TAG) in _SIDEWAYS else image.size


def required_layout(wanted: Shape, origin: Path) -> ImageLayout:
    if (layout := image_layout(wanted)) is None:
        raise InputError(
            f"{origin} gives images, but the model's input has shape {list(wanted)}, which is not an image. "
            "Preprocess the samples as in training and save them as x in an .npz file."
        )
    return layout


def placed(pixels: Array, placement: Placement, fill: int) -> Array:
    """The pixels that fill part of the input, on a background that fills the rest."""
    (width, height), (left, top) = placement.input_size, placement.margin
    whole = np.full((height, width, *pixels.shape[2:]), fill, pixels.dtype)
    whole[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return whole


def decode_image(file: Path | IO[bytes], wanted: Shape, resize: Resize, origin: Path) -> Array:
    """Pixels from 0 to 255, upright, at the size of the model's input and in its channel order."""
    from PIL import Image

    layout = required_layout(wanted, origin)
    with opened(file, origin) as stored:
        if stored.mode.startswith(("I", "F")):
            raise InputError(f"{origin} has more than 8 bits to a channel. Save such samples as x in an .npz file.")
        image = upright(stored).convert(_MODES[layout.channels])
        placement = Placement.of(image.size, layout, resize)
        resized = image.resize(placement.filled_size, Image.Resampling.BILINEAR, placement.taken)
    pixels = placed(np.atleast_3d(np.asarray(resized)), placement, LETTERBOX_GREY)
    return pixels.transpose(2, 0, 1) if layout.channels_first else pixels


class ImageSource(Source):
    """Image files without labels."""

    columns = ("x",)
    has_images = True

    def __init__(self, path: Path, images: Sequence[Path]) -> None:
        self.path, self.images, self.files, self.count = path, images, images, len(images)

    def targets(self) -> Array | None:
        return None

    def read(self, column: str, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Array]:
        for index in indices:
            yield decode_image(self.images[index], wanted, resize, self.images[index])

    def identity(self, file: Path) -> bytes:
        return bytes(Path(file.name))
