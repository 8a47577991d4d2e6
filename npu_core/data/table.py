"""CSV files: a row for each sample, or a window of rows."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from npu_core.data.class_names import index_classes
from npu_core.data.options import DataOptions
from npu_core.data.source import Array, Resize, Shape, Source, reading
from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest

_KIND = "CSV"
_LABEL = re.compile(r"(labels?|targets?)([ _]?\d+|[ _].+)?|class([ _]?(id|name))?|category|activity|gesture|y_true")
_NOT_A_FEATURE = re.compile(r"|unnamed: 0|id|index|date|(time|timestamp|datetime)([ _(\[]+[mun]?s[)\]]?)?")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_COULD_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class TableSource(Source):
    """Columns are the labels by their names, and otherwise the input's values in order. Times and ids are left out."""

    columns = ("x",)
    has_rows = True

    def __init__(self, path: Path, options: DataOptions) -> None:
        self.path, self.files, self._window = path, [path], options.window_rows or 1
        self._delimiter = self._find_delimiter()
        _, first = next(self._lines(), (0, []))
        self._has_header = _is_header(first)
        self._names = first if self._has_header else [str(number + 1) for number in range(len(first))]
        self._labels = _label_columns(path, self._names, options.label_columns)
        self.choices = (self._labels, self._window)
        rows, filled, numeric = self._scan()
        others = [c for c in filled if c not in self._labels and not _NOT_A_FEATURE.fullmatch(self._names[c].lower())]
        self._features = [column for column in others if column in numeric]
        if texts := [self._names[column] for column in others if column not in numeric]:
            self.unread_labels = (
                f"{path} has text in column {texts[0]}. If that is the labels, name it with --label-columns. "
                "If not, remove it."
            )
        self._targets = self._as_targets(rows, options) if self._labels and rows else None
        self._starts = self._window_starts(len(rows))
        self.count = len(self._starts)
        if rows and not self.count:
            raise InputError(f"{path} has no {self._window} rows in a row with one label, which --window asks for.")

    def targets(self) -> Array | None:
        return None if self._targets is None else self._targets[self._starts + self._window - 1]

    def read(self, column: str, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Array]:
        if self._window * len(self._features) != math.prod(wanted):
            raise InputError(self._misfit(wanted))
        rows, position = self._rows(), 0
        for start in self._starts[list(indices)]:
            for _ in range(start - position):
                next(rows)
            window = np.array([self._numbers(next(rows), self._features) for _ in range(self._window)], np.float32)
            position, axes = start + self._window, tuple(size for size in wanted if size > 1)
            yield (window.T if axes != window.shape and axes == window.T.shape else window).reshape(wanted)

    def _misfit(self, wanted: Shape) -> str:
        count, size = len(self._features), math.prod(wanted)
        names = ", ".join(self._names[column] for column in self._features[:8]) + ", ..." * (count > 8)
        remedy = "Name the columns of labels with --label-columns, and leave only those that the model takes."
        remedy += " Columns that are named like a time or an id are left out."
        if 0 < count <= size and size % count == 0:
            remedy = f"If consecutive rows make one sample, give --window {size // count}."
        return f"{self.path} has {count} columns of values ({names}), but the model's input is {list(wanted)}. {remedy}"

    def _find_delimiter(self) -> str:
        with reading(self.path, _KIND), self.path.open(encoding="utf-8-sig", newline="") as file:
            first = next((line for line in file if line.strip() and not line.startswith("#")), "")
        unquoted = re.sub('"[^"]*"', "", first)
        return next((mark for mark in "\t;|," if mark in unquoted.strip("\r\n")), ",")

    def _lines(self) -> Iterator[Row]:
        """Without empty lines, comments, and the empty cells that spreadsheets leave at the end of a row."""
        with reading(self.path, _KIND), self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=self._delimiter, skipinitialspace=True)
            for number, row in enumerate(reader):
                cells = [cell.strip().replace("−", "-") for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and cells[0].startswith("#") and number == 0 and len(cells) > 1:  # as numpy.savetxt writes it
                    cells[0] = cells[0].lstrip("# ")
                if cells and not cells[0].lower().startswith(("# ", "sep=") if len(cells) > 1 else ("#", "sep=")):
                    yield reader.line_num, cells

    def _rows(self) -> Iterator[Row]:
        lines = self._lines()
        header = next(lines, (0, []))[1] if self._has_header else None
        for number, cells in lines:
            if len(cells) > len(self._names):
                raise InputError(
                    f"Line {number} of {self.path} has {len(cells)} values, but the first line has {len(self._names)}. "
                    "Start the file with its header or its first sample."
                )
            if cells != header:  # logs that were joined repeat it
                yield number, cells + [""] * (len(self._names) - len(cells))

    def _scan(self) -> tuple[list[Row], list[int], set[int]]:
        """The cells of the labels, the columns that hold anything, and those that hold a number.

        A comma in a number is a decimal mark, if some number shows that it must be.
        """
        rows, doubtful, has_points, has_commas = [], None, False, False
        empty, unknown = set(range(len(self._names))), set(range(len(self._names)))
        used = [c for c, name in enumerate(self._names) if not _NOT_A_FEATURE.fullmatch(name.lower())]
        for number, cells in self._rows():
            rows.append((number, [cells[column] for column in self._labels]))
            empty -= {column for column in empty if cells[column]}
            unknown -= {column for column in unknown if _NUMBER.fullmatch(cells[column])}
            values = [cells[column] for column in used]
            has_points = has_points or any("." in value and _NUMBER.fullmatch(value) for value in values)
            for value in () if has_commas or "," not in "".join(values) else filter(_NUMBER.fullmatch, values):
                doubtful = doubtful or ((number, value) if "," in value else None)
                has_commas |= "," in value and not _COULD_BE_GROUPED.fullmatch(value)
        if doubtful and (has_points or not has_commas):
            raise InputError(
                f"The comma in {doubtful[1]!r}, on line {doubtful[0]} of {self.path}, could be a decimal mark or could "
                "group thousands. Write decimals with a point, and no marks between thousands."
            )
        columns = range(len(self._names))
        return rows, [column for column in columns if column not in empty], set(columns) - unknown

    def _numbers(self, row: Row, columns: Sequence[int]) -> list[float]:
        number, cells = row
        for column in columns:
            if not _NUMBER.fullmatch(cells[column]):
                raise InputError(
                    f"Line {number} of {self.path} has {cells[column]!r} in column {self._names[column]}, which is not "
                    "a number. Correct it or, if that column holds the labels, name it with --label-columns."
                )
        return [float(cells[column].replace(",", ".")) for column in columns]

    def _as_targets(self, rows: Sequence[Row], options: DataOptions) -> Array:
        texts = [cells[0] for _, cells in rows]
        numeric = sum(bool(_NUMBER.fullmatch(text)) for text in texts)
        if len(self._labels) == 1 and all(texts) and (numeric < len(texts) / 2 or set(texts) <= {*options.class_names}):
            indices, self.class_names = index_classes(texts, options.class_names, self.path)
            return np.array([indices[text] for text in texts])
        whole = [""] * len(self._names)
        targets = []
        for number, cells in rows:
            for column, cell in zip(self._labels, cells, strict=True):
                whole[column] = cell
            targets.append(self._numbers((number, whole), self._labels))
        return np.array(targets)

    def _window_starts(self, rows: int) -> Array:
        """Windows do not overlap, nor span a change of class. A regressor's target is that of the last row."""
        targets, edges = self._targets, [0, rows]
        if targets is not None and self._window > 1 and (targets % 1 == 0).all():
            changes = np.flatnonzero(np.diff(targets.reshape(rows, -1), axis=0).any(axis=1)) + 1
            if self.class_names or len(changes) * self._window < rows:  # not a count that changes all the time
                edges[1:1] = changes
        runs = pairwise(edges)
        return np.concatenate([np.arange(start, stop - self._window + 1, self._window) for start, stop in runs])


def _is_header(cells: Sequence[str]) -> bool:
    """A header has names where samples have numbers. pandas names columns 0, 1, 2 and so on unless told otherwise."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    is_counted = len(numbers) > 2 and numbers == [str(number) for number in range(len(numbers))]
    return is_counted or not numbers or any(_LABEL.fullmatch(cell.lower()) for cell in cells)


def _label_columns(path: Path, names: Sequence[str], chosen: Sequence[str]) -> tuple[int, ...]:
    lower = [name.lower() for name in names]
    if not chosen:
        is_an_axis = "x" in lower or "z" in lower
        return tuple(i for i, name in enumerate(lower) if _LABEL.fullmatch(name) or (name == "y" and not is_an_axis))
    for name in chosen:
        if name.lower() not in lower:
            raise InputError(f"--label-columns: {path} has no column {name!r}. {suggest(name, names[-30:])}")
    return tuple(lower.index(name.lower()) for name in chosen)
