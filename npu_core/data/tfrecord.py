"""TFRecord files of tf.train.Example messages, one sample to a record."""

import gzip
import io
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from npu_core.data.example import TENSOR_TYPES, message_class
from npu_core.data.images import decode_image
from npu_core.data.names import label_column
from npu_core.data.options import DataOptions
from npu_core.data.source import Array, Resize, Shape, Source, check_read_size, reading
from npu_core.support.errors import InputError

_KIND = "a TFRecord file"
_IMAGE_SIGNATURES = (
    b"\x89PNG\r\n",
    b"\xff\xd8\xff\xe0",
    b"\xff\xd8\xff\xe1",
    b"\xff\xd8\xff\xdb",
    b"GIF87a",
    b"GIF89a",
)


def masked_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def starts_with_record(start: bytes) -> bool:
    return start[8:12] == masked_checksum(start[:8])


def _open(file: Path) -> IO[bytes] | gzip.GzipFile:
    with file.open("rb") as stream:
        start = stream.read(12)
    return gzip.open(file) if start.startswith(b"\x1f\x8b") and not starts_with_record(start) else file.open("rb")


def _records(file: Path) -> Iterator[bytes]:
    """Each record is its length, that length's checksum, its bytes and their checksum."""
    with reading(file, _KIND), _open(file) as stream:
        while length := stream.read(8):
            if stream.read(4) != masked_checksum(length):
                raise ValueError("a record's length fails its checksum")
            size_bytes = int.from_bytes(length, "little")
            check_read_size(size_bytes, f"One record of {file}")
            record = stream.read(size_bytes)
            if stream.read(4) != masked_checksum(record):
                raise ValueError("a record fails its checksum")
            yield record


def _features(record: bytes) -> dict[str, Any]:
    return {entry.key.decode(): entry.value for entry in message_class("Example").FromString(record).features.feature}


def _serialised_tensor(data: bytes) -> Array | None:
    """What tf.io.serialize_tensor wrote, if that is what the bytes are."""
    try:
        tensor = message_class("Tensor").FromString(data)
    except DecodeError:
        return None
    if tensor.dtype not in TENSOR_TYPES or not tensor.content:
        return None
    return np.frombuffer(tensor.content, TENSOR_TYPES[tensor.dtype]).reshape([dim.size for dim in tensor.shape.dim])


class RecordSource(Source):
    def __init__(self, path: Path, files: Sequence[Path], options: DataOptions) -> None:
        self.path, self.files = path, files
        self.count = sum(1 for _ in self._all_records())
        with reading(path, _KIND):
            names = sorted(_features(next(self._all_records(), b"")))
        if self.count and not names:
            raise InputError(f"The records of {path} have no features. Write each sample as a tf.train.Example.")
        self._label = label_column(path, names, options.label_columns)
        self.choices = options.label_columns
        self.columns = tuple(name for name in names if name != self._label)

    def targets(self) -> Array | None:
        if self._label is None:
            return None
        with reading(self.path, _KIND):
            labels = self.read(self._label, range(self.count), (), "stretch")
            return np.stack([np.atleast_1d(value.squeeze()) for value in labels])

    def read(self, column: str, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Array]:
        chosen = set(indices)
        with reading(self.path, _KIND):
            for index, record in enumerate(self._all_records()):
                if index in chosen:
                    feature = _features(record).get(column)
                    if feature is None:
                        raise InputError(f"Record {index} of {self.path} has no {column}. Give it to every record.")
                    yield self._decode(column, feature, wanted, resize)

    def _all_records(self) -> Iterator[bytes]:
        for file in self.files:
            yield from _records(file)

    def _decode(self, column: str, feature: Any, wanted: Shape, resize: Resize) -> Array:
        values: Array
        if feature.bytes_list.value:
            data = feature.bytes_list.value[0]
            if data.startswith(_IMAGE_SIGNATURES):
                return decode_image(io.BytesIO(data), wanted, resize, self.path)
            if (tensor := _serialised_tensor(data)) is not None:
                return tensor
            if not column.lower().startswith(("image", "img")) or len(data) != math.prod(wanted):
                raise InputError(
                    f"The feature {column} of {self.path} holds bytes of unknown type. Store it as a list of "
                    "numbers, a PNG or JPEG image, or with tf.io.serialize_tensor."
                )
            values = np.frombuffer(data, np.uint8)
        elif feature.float_list.value:
            values = np.array(feature.float_list.value, np.float32)
        else:
            values = np.array(feature.int64_list.value, np.int64)
        return values.reshape(wanted) if values.size == math.prod(wanted) else values
