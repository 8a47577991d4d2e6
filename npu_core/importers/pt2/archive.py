"""The zip archive that `torch.export.save` writes: a program in JSON, and raw tensors."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from npu_core.graph import Array
from npu_core.importers.formats import pickled_weights
from npu_core.support import limits
from npu_core.support.errors import InputError

MAX_PROGRAM_BYTES = 64 * 2**20
_BFLOAT16 = 13
_TYPES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 6: "f2", 7: "f4", 8: "f8", 12: "?", _BFLOAT16: "f4", 28: "u2"}
"""By the number that the schema gives each ScalarType."""


def numpy_type(code: int) -> np.dtype[Any]:
    if code not in _TYPES:
        raise InputError(f"The model has tensors of PyTorch's type number {code}, such as complex or 8-bit float ones.")
    return np.dtype(_TYPES[code])


class Archive:
    """Refuses to unpack more than a model may hold, whatever the archive's own size."""

    def __init__(self, path: Path, file: zipfile.ZipFile) -> None:
        self.path, self._file = path, file
        self._entries = {entry.filename.partition("/")[2] or entry.filename: entry for entry in file.infolist()}
        self._left_bytes = limits.MAX_MODEL_BYTES
        self._storages: dict[str, bytes] = {}
        programs = [name for name in self._entries if name.startswith("models/") and name.endswith(".json")]
        if len(programs) != 1:
            raise InputError(f"{path} holds {len(programs)} exported programs. Save one with torch.export.save.")
        if "byteorder" in self._entries and self._read("byteorder") != b"little":
            raise InputError(f"{path} was saved on a big-endian machine. Export it on a little-endian one.")
        self.program = self._json(programs[0])
        stem = programs[0].removeprefix("models/").removesuffix(".json")
        self._tensors: dict[str, tuple[str, Any]] = {}
        for folder in ("weights", "constants"):
            listing = f"data/{folder}/{stem}_{folder}_config.json"
            if listing in self._entries:
                self._tensors |= {name: (folder, entry) for name, entry in self._json(listing)["config"].items()}
            elif f"data/{folder}/{stem}.pt" in self._entries:
                raise pickled_weights(path)

    def tensor(self, name: str) -> Array:
        """A parameter, buffer or constant. Several may be strided views of one storage."""
        folder, entry = self._tensors[name]
        if entry["use_pickle"]:
            raise pickled_weights(self.path)
        meta, file = entry["tensor_meta"], f"data/{folder}/{entry['path_name']}"
        shape, strides = ([int(each["as_int"]) for each in meta[field]] for field in ("sizes", "strides"))
        dtype, is_bfloat = numpy_type(meta["dtype"]), meta["dtype"] == _BFLOAT16
        if file not in self._storages:
            self._storages[file] = self._read(file)
        stored = np.dtype("u2") if is_bfloat else dtype
        if math.prod(shape) * 4 > limits.MAX_MODEL_BYTES:
            raise self._too_large()
        if not math.prod(shape):
            return np.zeros(shape, dtype)
        offset_bytes = int(meta["storage_offset"]["as_int"]) * stored.itemsize
        # numpy refuses a shape and strides that reach outside the buffer.
        values: Array = np.ndarray(
            shape, stored, self._storages[file], offset_bytes, [step * stored.itemsize for step in strides]
        )
        if is_bfloat:
            return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32) if dtype == np.float16 else values

    def _read(self, name: str) -> bytes:
        entry = self._entries[name]
        self._left_bytes -= entry.file_size
        if self._left_bytes < 0:
            raise self._too_large()
        with self._file.open(entry) as stream:
            return stream.read(entry.file_size + 1)  # reading to the end checks its checksum

    def _json(self, name: str) -> Any:
        if (size_bytes := self._entries[name].file_size) > MAX_PROGRAM_BYTES:
            raise InputError(f"In {self.path}, {name} has {size_bytes:,} bytes; the limit is {MAX_PROGRAM_BYTES:,}.")
        return json.loads(self._read(name))

    def _too_large(self) -> InputError:
        return InputError(f"{self.path} unpacks to more than the limit of {limits.MAX_MODEL_BYTES:,} bytes.")
