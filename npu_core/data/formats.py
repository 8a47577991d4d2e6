"""Which format a file or a folder holds."""

import os
import re
from pathlib import Path

from npu_core.data.arrays import ArraySource
from npu_core.data.class_folders import ClassFolders
from npu_core.data.coco import CocoSource
from npu_core.data.images import (
    LABEL_SUFFIXES,
    ImageSource,
    images_in,
    is_image,
    is_note,
    visible_entries,
    visible_files,
)
from npu_core.data.masks import MaskSource
from npu_core.data.options import SPLITS, DataOptions
from npu_core.data.source import Source
from npu_core.data.table import TableSource
from npu_core.data.ultralytics import beside, open_ultralytics
from npu_core.data.yolo import YoloSource
from npu_core.support.errors import InputError

_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?)\b", re.IGNORECASE)
_SUFFIXES = {
    ".npz": "npz",
    ".npy": "npy",
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "coco",
    ".yaml": "yaml",
    ".yml": "yaml",
}
_SIGNATURES = {b"PK\x03\x04": "npz", b"\x93NUMPY": "npy", b"\x1f\x8b": "tfrecord"}
_YAML_KEY = re.compile(rb"^(train|val|names)\s*:", re.MULTILINE)
_LABEL_NAME = re.compile("label|annot|mask|segmentation|instances|truth|metadata", re.IGNORECASE)
_IMAGE_FOLDERS = ("images", "jpegimages", "imgs")
_MASK_FOLDERS = ("masks", "SegmentationClass", "annotations", "labels")
_ALL_SPLITS = {name for names in SPLITS.values() for name in names}


def open_source(place: Path, options: DataOptions) -> Source:
    """`place` is the data set's path in its store."""
    path = options.fetch(place)
    if not path.exists():
        raise InputError(f"The data set {place} does not exist. Check the path.")
    source = _open_folder(place, options) if path.is_dir() else _open_file(place, options)
    if source is None:
        raise InputError(
            f"{path} is not a data set that can be read. Give an .npz, .npy, .csv or .tfrecord file, a data.yaml, "
            "COCO JSON, or a folder of images or of .tfrecord files. Unpack an archive first. "
            "Pickles are never loaded, as they can run code."
        )
    return source


def _format_of(path: Path) -> str | None:
    """By the name or, since the artifacts of a pipeline have no suffix, by the first bytes."""
    if kind := _SUFFIXES.get(path.suffix.lower()) or ("tfrecord" if _RECORD_NAME.search(path.name) else None):
        return kind
    if not path.is_file() or path.suffix.lower() in (".zip", ".tgz", ".gz", ".xlsx", ".pt", ".pth"):
        return None
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if kind := next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None):
        return kind
    if b"\0" in start or start.startswith(b"\x80"):
        from npu_core.data.tfrecord import starts_with_record

        return "tfrecord" if starts_with_record(start) else None
    return "coco" if b"{" in start[:8] else "yaml" if _YAML_KEY.search(start) else "csv"


def _open_file(place: Path, options: DataOptions) -> Source | None:
    path = options.fetch(place)
    match _format_of(path):
        case "npz" | "npy" as kind:
            return ArraySource(path, options, zipped=kind == "npz")
        case "csv":
            return TableSource(path, options)
        case "coco":
            return CocoSource(place, options)
        case "yaml":
            return open_ultralytics(place, options)
        case "tfrecord":
            return _open_records(path, [path], options)
    return None


def _open_records(path: Path, shards: list[Path], options: DataOptions) -> Source:
    from npu_core.data.tfrecord import RecordSource

    return RecordSource(path, shards, options)


def _open_folder(place: Path, options: DataOptions) -> Source | None:
    """Goes down to the part that the role needs, so that a folder which is given one level too high is still read."""
    path = options.fetch(place)
    entries = visible_entries(path)
    folders = {entry.name.lower(): entry.name for entry in entries if entry.is_dir()}
    files = [entry for entry in entries if not entry.is_dir()]
    described = [file for file in files if _SUFFIXES.get(file.suffix.lower()) == "yaml"]
    if len(described := [file for file in described if _YAML_KEY.search(file.read_bytes())]) == 1 and folders:
        return open_ultralytics(place / described[0].name, options)
    if not any(map(is_image, files)):
        inner = next((folders[name] for name in _IMAGE_FOLDERS if name in folders), None)
        others = [path / name for key, name in folders.items() if name != inner and not _LABEL_NAME.search(key)]
        if inner and not any(is_image(file) for folder in others for file in visible_files(folder)):
            return _open_folder(place / inner, options)
        splits = {key.rstrip("0123456789"): name for key, name in folders.items() if key != "annotations"}
        if splits and set(splits) <= _ALL_SPLITS:
            chosen = next((name for name in SPLITS[options.role] if name in splits), None)
            if chosen is None and len(splits) > 1:
                raise InputError(f"{path} holds {', '.join(splits.values())}. Give the one for {options.role}.")
            return _open_folder(place / splits[chosen or min(splits)], options)
        if len(folders) == 1 and not any(map(is_image, visible_entries(path / (only := min(folders.values()))))):
            return _open_folder(place / only, options)
    if images := images_in(path):
        return _open_images(place, images, options)
    content = [file for file in visible_files(path) if file.is_file() and not is_note(file)]
    if shards := [file for file in content if _RECORD_NAME.search(file.name)]:
        return _open_records(path, shards, options)
    return _open_file(place / content[0].relative_to(path), options) if len(content) == 1 else None


def _open_images(place: Path, images: list[Path], options: DataOptions) -> Source:
    """The labels are files beside the images or in a folder parallel to theirs, or else the sub-folders."""
    path, whole = options.fetch(place), Path(os.path.abspath(place))  # noqa: PTH100 (a store has no links to resolve)
    is_near = any(part.lower() in _IMAGE_FOLDERS for part in whole.parts[-2:])
    parallel = {name: options.fetch(other) for name in _MASK_FOLDERS if is_near and (other := beside(whole, name))}
    parallel = {name: folder for name, folder in parallel.items() if folder.is_dir()}
    for labels in (*parallel.values(), path):
        files = {image: (labels / image.relative_to(path)).with_suffix(".txt") for image in images}
        if any(file.is_file() for file in files.values()):
            return YoloSource(path, files, options)
    if masks := next((folder for folder in parallel.values() if any(map(is_image, visible_files(folder)))), None):
        return MaskSource(path, images, masks)
    folders = [entry.name for entry in visible_entries(path) if entry.is_dir()]
    is_one_class = len(folders) == 1 and not (folders[0].isdecimal() or options.class_names)
    is_flat = all(image.parent == path for image in images)
    if not is_flat and not (is_one_class and all(image.parent != path for image in images)):
        return ClassFolders(path, images, options)
    homes = [path, *parallel.values(), *(_surroundings(whole, options) if is_near else ())]
    spare = [file for home in homes for file in visible_entries(home) if file.suffix.lower() in LABEL_SUFFIXES]
    spare = [file for file in spare if not is_note(file)]
    spare = [file for file in spare if file.parent == path or _LABEL_NAME.search(f"{file.parent.name}/{file.name}")]
    own = [file for file in spare if file.suffix.lower() == ".json" and b'"annotations"' in file.read_bytes()]
    own = [file for file in own if path.name in file.stem] or own
    if len(own) == 1 and options.role == "evaluation":
        coco = CocoSource(own[0], DataOptions(class_names=options.class_names), path)
        if set(coco.images) <= set(images):
            return coco
    source = ImageSource(path, images)
    if spare:
        source.unread_labels = (
            f"{spare[0]} may hold labels for the images of {path}, but not in a form that can be read. Sort the images "
            "into a folder for each class, or give a data.yaml or COCO JSON. If it holds no labels, move it away."
        )
    elif not is_flat:
        source.unread_labels = (
            f"{path} has one sub-folder, {folders[0]}. If that is a class, add the others. If the images have no "
            f"labels, give {path / folders[0]} itself."
        )
    return source


def _surroundings(images: Path, options: DataOptions) -> list[Path]:
    """The folder of annotations that lies beside the one called `images`, and on a local disk their parent."""
    root = (images if images.name.lower() in _IMAGE_FOLDERS else images.parent).parent
    found = [options.fetch(root / "annotations"), *([root] if options.fetch is Path else [])]
    return [folder for folder in found if folder.is_dir()]
