"""NumPy's .npy and .npz files, read a sample at a time and never unpickled."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from npu_core.data.class_names import index_classes
from npu_core.data.names import label_column
from npu_core.data.options import DataOptions
from npu_core.data.source import Array, Resize, Shape, Source, check_read_size, reading
from npu_core.support.errors import InputError

_SKIP_BYTES = 1 << 20


@dataclass(frozen=True)
class _Header:
    shape: Shape
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def count(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def _read_header(stream: IO[bytes]) -> _Header:
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return _Header(*read(stream))


class ArraySource(Source):
    def __init__(self, path: Path, options: DataOptions, *, zipped: bool) -> None:
        self.path, self.files, self._zipped = path, [path], zipped
        self._headers = {name: self._header(name, size) for name, size in self._sizes().items()}
        if not self._headers:
            raise InputError(f"{path} holds no arrays. Save the samples with numpy.savez(path, x=samples, y=labels).")
        self._label = label_column(path, list(self._headers), options.label_columns) or self._unnamed_label()
        self.choices = options.label_columns
        self.columns = tuple(name for name in self._headers if name != self._label)
        # Small arrays such as class names or a mean often ride along, so the largest one counts the samples.
        self.count = max((self._headers[name] for name in self.columns), key=lambda h: math.prod(h.shape)).count
        self._named_labels: Array | None = None
        if self._label and self._headers[self._label].dtype.kind in "US":
            with self._open(self._label) as stream:
                names = self._read_whole(self._label, stream).astype(str).reshape(self.count).tolist()
            indices, self.class_names = index_classes(names, options.class_names, path)
            self._named_labels = np.array([indices[name] for name in names])

    def is_per_sample(self, column: str) -> bool:
        return self._headers[column].count == self.count

    def targets(self) -> Array | None:
        if self._label is None or self._named_labels is not None:
            return self._named_labels
        with self._open(self._label) as stream:
            return self._read_whole(self._label, stream)

    def read(self, column: str, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Array]:
        header = self._usable(column)
        check_read_size(header.sample_bytes, f"One sample of {self.path}")
        with self._open(column) as stream:
            if header.fortran_order:  # each sample is scattered over the whole file
                whole = self._read_whole(column, stream)
                yield from (whole[index] for index in indices)
                return
            _read_header(stream)
            position = 0
            for index in indices:
                self._skip(stream, (index - position) * header.sample_bytes)
                yield np.frombuffer(stream.read(header.sample_bytes), header.dtype).reshape(header.shape[1:])
                position = index + 1
            # A zip member's checksum is compared only once its last byte has been read.
            self._skip(stream, (self.count - position) * header.sample_bytes)

    def _skip(self, stream: IO[bytes], size_bytes: int) -> None:
        if not self._zipped:
            stream.seek(size_bytes, 1)
            return
        for done in range(0, size_bytes, _SKIP_BYTES):
            if not stream.read(min(_SKIP_BYTES, size_bytes - done)):
                raise EOFError("it ends early")

    def _read_whole(self, name: str, stream: IO[bytes]) -> Array:
        header = self._usable(name)
        check_read_size(header.count * header.sample_bytes, f"The array {name} of {self.path}")
        return np.lib.format.read_array(stream, allow_pickle=False)

    def _usable(self, name: str) -> _Header:
        header = self._headers[name]
        if header.dtype.kind not in ("biufUS" if name == self._label else "biuf"):
            held = "pickled objects, which can run code when loaded" if header.dtype.hasobject else header.dtype
            raise InputError(
                f"The array {name} of {self.path} holds {held}. "
                "Save it as one array of numbers, with classes as indices from 0."
            )
        if header.count != self.count:
            raise InputError(
                f"The array {name} of {self.path} has {header.count} entries for {self.count} samples. "
                "Give every array the same length on its first axis."
            )
        return header

    def _unnamed_label(self) -> str | None:
        """`numpy.savez(path, x, y)` names its arrays by position."""
        if set(self._headers) != {"arr_0", "arr_1"}:
            return None
        samples, labels = self._headers["arr_0"], self._headers["arr_1"]
        return "arr_1" if math.prod(labels.shape[1:]) == 1 < math.prod(samples.shape[1:]) else None

    def _sizes(self) -> dict[str, int]:
        if not self._zipped:
            return {"x": self.path.stat().st_size}
        with reading(self.path, "NumPy data"), zipfile.ZipFile(self.path) as archive:
            for member in archive.infolist():
                archive.open(member).close()  # compares the member's name with the index, which has no checksum
                if member.comment:  # a damaged length makes the rest of the index, labels and all, a comment
                    raise ValueError("its index is damaged")
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        return {member.filename.removesuffix(".npy"): member.file_size for member in members}

    def _header(self, name: str, size_bytes: int) -> _Header:
        with self._open(name) as stream:
            header = _read_header(stream)
            stored, described = size_bytes - stream.tell(), math.prod(header.shape) * header.dtype.itemsize
            if min(header.shape, default=0) < 0 or (stored != described and not header.dtype.hasobject):
                raise ValueError(f"{name} has {stored} bytes, but its shape {header.shape} needs {described}")
        return header

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        with reading(self.path, "NumPy data"):
            if self._zipped:
                with zipfile.ZipFile(self.path) as archive, archive.open(f"{name}.npy") as member:
                    yield member
            else:
                with self.path.open("rb") as file:
                    yield file
