"""An Ultralytics data.yaml, which names a data set's splits and classes."""

import os
from pathlib import Path

from npu_core.data.class_names import listed_names, read_text, read_yaml
from npu_core.data.images import images_in
from npu_core.data.options import SPLITS, DataOptions
from npu_core.data.source import Source
from npu_core.data.yolo import YoloSource
from npu_core.support.errors import InputError


def beside(images: Path, name: str) -> Path | None:
    """The path with its last folder called `images` replaced by `name`, which is where the labels are kept."""
    parts = list(images.parts)
    places = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages", "imgs")]
    return Path(*parts[: places[-1]], name, *parts[places[-1] + 1 :]) if places else None


def open_ultralytics(place: Path, options: DataOptions) -> Source:
    """Calibration takes the `train` images, and evaluation the `val` ones. A `download` script is never run."""
    path = options.fetch(place)
    content, key = read_yaml(path, "an Ultralytics data set"), "train" if options.role == "calibration" else "val"
    content = content if isinstance(content, dict) else {}
    given = [content.get(split) for split in SPLITS[options.role] if not split.startswith("test")]
    named: object = next((entry for entry in given if entry and entry not in ("null", "~")), [])
    entries = [entry for entry in (named if isinstance(named, list) else [named]) if isinstance(entry, str)]
    if not entries:
        raise InputError(f"{path} has no `{key}` that names a folder of images or a list of them.")
    labels: dict[Path, Path] = {}
    for entry in entries:
        labels |= _labelled(_located(place, str(content.get("path", "")), entry, options), options)
    if not labels:
        raise InputError(f"The `{key}` of {path}, {', '.join(entries)}, holds no images.")
    names = listed_names(content["names"], path) if "names" in content else ()
    return YoloSource(path, labels, options, names, has_keypoints="kpt_shape" in content)


def _joined(*parts: str | Path) -> Path:
    return Path(os.path.normpath(Path(*(str(part).strip().replace("\\", "/") for part in parts))))


def _located(place: Path, root: str, entry: str, options: DataOptions) -> Path:
    """`path` is often that of another machine, and Roboflow writes `../train/images` for a folder beside the file."""
    roots = [(root,), (), (_joined(root).name,)]
    candidates = [_joined(place.parent, *start, name) for name in (entry, entry.removeprefix("../")) for start in roots]
    if entry.startswith("../") and not root:
        candidates.reverse()
    for candidate in dict.fromkeys(candidates):
        if options.fetch(candidate).exists():
            return candidate
    raise InputError(
        f"{place} names {entry}, but {_joined(place.parent, root, entry)} does not exist. Check its `path`."
    )


def _labelled(place: Path, options: DataOptions) -> dict[Path, Path]:
    """Each image of a folder or of a list, with where its label file would be."""
    local, fetch = options.fetch(place), options.fetch
    if local.is_dir():
        labels = fetch(beside(place, "labels") or place)
        labels = labels if labels.is_dir() or not any(local.glob("*.txt")) else local
        return {image: (labels / image.relative_to(local)).with_suffix(".txt") for image in images_in(local)}
    found = {}
    for line in filter(str.strip, read_text(local, "a list of images").splitlines()):
        image = _joined(place.parent, line)
        if not (copy := fetch(image.parent) / image.name).is_file():
            raise InputError(f"{local} lists {line.strip()}, but {image} does not exist.")
        found[copy] = fetch(beside(image.parent, "labels") or image.parent) / image.with_suffix(".txt").name
    return found
