"""Class indices from the ways in which labels are stored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from npu_core.data.source import Array
from npu_core.support.errors import InputError


def class_indices(targets: Array, path: Path) -> NDArray[np.int64] | None:
    """Whole numbers or one-hot rows as indices; None for other targets, such as boxes, masks or quantities."""
    if not np.isfinite(targets).all():
        raise InputError(f"The labels of {path} contain NaN or infinity. Remove those samples or label them.")
    if sum(size > 1 for size in targets.shape[1:]) > 1:
        return None
    rows = targets.reshape(len(targets), -1)
    if rows.shape[1] == 1:
        values = rows[:, 0].astype(np.float64)
        return values.astype(np.int64) if (values == values.round()).all() and abs(values).max() < 2**53 else None
    one_hot = ((rows == 1).sum(axis=1) == 1).all() and np.count_nonzero(rows) == len(rows)
    return rows.argmax(axis=1).astype(np.int64) if one_hot else None


def check_labels(labels: NDArray[np.int64], class_names: Sequence[str], classes: int, path: Path) -> None:
    low, high = int(labels.min()), int(labels.max())
    if class_names and len(class_names) != classes:
        raise InputError(
            f"{path} has {len(class_names)} class folders, but the model has {classes} classes. "
            "Give it one folder for each class, even if empty, or name the folders by class index."
        )
    if low < 0 or high >= classes:
        remedy = "They seem to count from 1: subtract 1." if (low, high) == (1, classes) else "Use the model's indices."
        raise InputError(
            f"The labels of {path} run from {low} to {high}, but the model's classes are 0 to {classes - 1}. {remedy}"
        )
