"""Gives each free axis of a model's inputs a size, since an Ethos-U needs them all fixed."""

import re
from collections.abc import Sequence

from npu_core.importers.lowering.view import Unsupported, checked_shape
from npu_core.importers.source import SourceInput
from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest

Shape = tuple[int, ...]
_BATCH, _TIME = re.compile(r"batch|^[nb]$|^bs$", re.I), re.compile(r"seq|time|len|frame|step|^[tl]$", re.I)


def fixed_shapes(inputs: Sequence[SourceInput], settings: Sequence[str]) -> tuple[list[Shape], list[str]]:
    """Each input's shape, and notes. A setting is `1x3x224x224`, `INPUT=1x3x224x224` or `AXIS=224`."""
    given, axes = _parse(inputs, settings)
    for each in inputs:
        if each.name in given and each.shape is not None:
            _bind(each, given[each.name], axes)
    shapes, notes = [], []
    for each in inputs:
        sizes = given.get(each.name) or [
            axes.get(size, size) if isinstance(size, str) else size for size in each.shape or ()
        ]
        batch = _batch_axis(sizes)
        shape = [1 if place == batch else size for place, size in enumerate(sizes)]
        if any(isinstance(size, str) for size in shape) or (each.shape is None and not shape):
            example = "x".join("SIZE" if isinstance(size, str) else str(size) for size in shape) or "1x3x224x224"
            raise InputError(
                f"The model's input {each.name} has the shape {_shown(each)}, but an Ethos-U needs every size to be "
                f"fixed. Give them in the file's own order: --input-shape {each.name}={example}"
            )
        if batch is not None:
            notes.append(f"The free axis {batch} of the input {each.name} was taken for the batch, and fixed at 1.")
        shapes.append(_checked(each, [int(size) for size in shape]))
    return shapes, notes


def _shown(source: SourceInput) -> str:
    return "?" if source.shape is None else f"[{', '.join(str(size) or '?' for size in source.shape)}]"


def _parse(inputs: Sequence[SourceInput], settings: Sequence[str]) -> tuple[dict[str, Shape], dict[str, int]]:
    names = [each.name for each in inputs]
    free = [size for each in inputs for size in each.shape or () if isinstance(size, str) and size]
    given: dict[str, Shape] = {}
    for setting in settings:
        name, _, text = setting.rpartition("=")
        if not re.fullmatch(r"[0-9]+(x[0-9]+)*", text):
            raise InputError(f"--input-shape {setting} is not a shape, such as 1x3x224x224.")
        if not name and len(names) > 1:
            raise InputError(f"The model has the inputs {', '.join(names)}. Name one: --input-shape {names[0]}={text}")
        name, sizes = name or names[0], tuple(map(int, text.split("x")))
        if name not in names and (name not in free or len(sizes) > 1):
            advice = suggest(name, [*names, *dict.fromkeys(free if len(sizes) == 1 else [])])
            raise InputError(f"--input-shape names {name!r}, which is not an input or a free axis. {advice}")
        if given.setdefault(name, sizes) != sizes:
            raise InputError(f"--input-shape gives {name} two shapes.")
    return given, {name: sizes[0] for name, sizes in given.items() if name not in names}


def _bind(source: SourceInput, sizes: Shape, axes: dict[str, int]) -> None:
    """A size for a named axis holds for the other inputs too."""
    declared = source.shape or ()
    fits = len(declared) == len(sizes) and all(
        size == (axes.setdefault(axis, size) if isinstance(axis, str) else axis)
        for axis, size in zip(declared, sizes, strict=True)
        if axis != ""
    )
    if not fits:
        raise InputError(
            f"--input-shape gives {source.name} the shape {list(sizes)}, which does not fit the file's "
            f"{_shown(source)}. Only free axes can be set, in the file's own order, and axes of one name have one size."
        )


def _batch_axis(sizes: Sequence[int | str]) -> int | None:
    """The free axis that is named as a batch, or else a free first axis that is not named as time."""
    named = [place for place, size in enumerate(sizes) if isinstance(size, str) and _BATCH.search(size)]
    first_is_free = len(sizes) > 1 and isinstance(sizes[0], str) and not _TIME.search(sizes[0])
    return named[0] if named else 0 if first_is_free else None


def _checked(source: SourceInput, shape: Sequence[int]) -> Shape:
    try:
        for axis, sizes in source.allowed.items():
            if shape[axis] not in sizes:
                raise Unsupported(f"its axis {axis} was exported for {sizes[0]} to {sizes[-1]}, and not {shape[axis]}")
        if 0 in shape:
            raise Unsupported("it is empty")
        return checked_shape(shape)
    except Unsupported as error:
        raise InputError(f"The model's input {source.name} cannot be imported: {error}.") from error
