"""Class indices from the ways in which labels are stored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from npu_core.data.source import Array
from npu_core.support.errors import InputError


def class_indices(targets: Array) -> NDArray[np.int64] | None:
    """Whole numbers or one-hot rows as indices; None for other targets, such as boxes, masks or quantities."""
    if sum(size > 1 for size in targets.shape[1:]) > 1:
        return None
    rows = targets.reshape(len(targets), -1)
    if rows.shape[1] == 1:
        return rows[:, 0].astype(np.int64) if is_whole(rows) else None
    return rows.argmax(axis=1).astype(np.int64) if is_one_hot(rows) else None


def is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == values.round()).all() and float(abs(values).max()) < 2**53)


def is_one_hot(rows: Array) -> bool:
    """Whether each row marks one class, with or without label smoothing."""
    low, high = float(rows.min()), float(rows.max())
    marked = rows > (low + high) / 2
    is_shared_out = low >= 0 and abs(high + low * (rows.shape[1] - 1) - 1) < 0.01
    return is_shared_out and bool((marked.sum(axis=1) == 1).all()) and np.allclose(rows, np.where(marked, high, low))


def check_labels(labels: NDArray[np.int64], class_names: Sequence[str], classes: int, path: Path) -> None:
    low, high = int(labels.min()), int(labels.max())
    if class_names and len(class_names) != classes:
        raise InputError(
            f"{path} goes with {len(class_names)} class names ({', '.join(class_names[:3])}"
            f"{', ...' * (len(class_names) > 3)}), but the model has {classes} classes. "
            "List all of the model's classes, in its order, with --class-names, or label by class index."
        )
    if low < 0 or high >= classes:
        remedy = "They seem to count from 1: subtract 1." if (low, high) == (1, classes) else "Use the model's indices."
        raise InputError(
            f"The labels of {path} run from {low} to {high}, but the model's classes are 0 to {classes - 1}. {remedy}"
        )
