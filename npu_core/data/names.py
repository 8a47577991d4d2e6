"""Which of a file's named columns holds the labels, and which feeds each model input."""

import re
from collections.abc import Sequence
from pathlib import Path

from npu_core.support.errors import InputError

_LABEL_WORDS = {"y", "ys", "label", "labels", "target", "targets", "class", "classes", "gt", "truth"}
#: These name the labels only where none of the above does.
_RARER_LABEL_WORDS = {"category", "categories", "cls", "lbl", "mask", "masks", "boxes"}
_INPUT_WORDS = {"x", "xs", "input", "inputs", "image", "images", "img", "imgs", "data", "features", "samples"}
#: Words that mark a description of the samples or classes, as in `target_names` and `image/height`.
_METADATA_WORDS = {"name", "names", "filename", "text", "synset", "format", "height", "width", "channels", "object"}
_HARMLESS_WORDS = {"filename", "filenames", "file", "files", "path", "paths", "id", "ids", "key", "sha", "timestamp"}
_HARMLESS_WORDS |= {"timestamps", "format", "height", "width", "channels", "depth", "colorspace", "shape"}


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _named_like(names: Sequence[str], vocabulary: set[str]) -> list[str]:
    return [
        name for name in names if vocabulary.intersection(_words(name)) and _METADATA_WORDS.isdisjoint(_words(name))
    ]


def is_description(name: str) -> bool:
    """Whether a column says where a sample came from or how it is stored, and so is no label."""
    return bool(_words(name)) and (_HARMLESS_WORDS | _INPUT_WORDS | {"source", "sample"}).issuperset(_words(name))


def label_column(path: Path, names: Sequence[str], chosen: Sequence[str] = ()) -> str | None:
    """`chosen` is what the user named with --label-columns."""
    if chosen:
        if len(chosen) > 1 or (chosen[0] not in names and len(names) > 1):
            raise InputError(f"--label-columns must name one of the arrays of {path}: {', '.join(names)}.")
        return chosen[0] if len(names) > 1 else None
    if len(names) == 1:
        return None
    rarer = [name for name in names if name.lower() in _RARER_LABEL_WORDS and "x" in names]
    found = [name for name in names if name == "y"] or _named_like(names, _LABEL_WORDS) or rarer
    if len(found) > 1:
        raise InputError(
            f"{path} has several arrays that could be the labels: {', '.join(found)}. "
            "Save one split to a file, with the samples as x and the labels as y, or give --label-columns."
        )
    return found[0] if found else None


def plain_name(tensor_name: str) -> str:
    """The input's name in the framework, before the converter decorated it."""
    return re.sub(r"^serving_default_|:\d+$", "", tensor_name)


def input_columns(path: Path, columns: Sequence[str], tensor_names: Sequence[str]) -> list[str]:
    """One column for each model input, in the model's order."""
    count, plain = len(tensor_names), [plain_name(name) for name in tensor_names]
    numbered = [[f"{prefix}{i}" for i in range(count)] for prefix in ("input_", "x_", "x")]
    for choice in (list(tensor_names), plain, *numbered):
        if len(set(choice) & set(columns)) == count:
            return choice
    if count > 1:
        raise InputError(
            f"The model has {count} inputs, and {path} holds {', '.join(columns)}. "
            f"Save one array for each, named {', '.join(plain)} or, in that order, {', '.join(numbered[0])}."
        )
    found = list(columns) if len(columns) == 1 else _named_like(columns, _INPUT_WORDS)
    found = ["x"] if "x" in found else found
    if len(found) != 1:
        raise InputError(
            f"It is not clear which array of {path} is the model's input: it holds {', '.join(columns)}. "
            "Name the samples x and the labels y."
        )
    return found
