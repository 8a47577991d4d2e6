"""A data set: a choice of samples from a source, and the rules for feeding them to a model."""

import hashlib
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from npu_core.data.arrays import ArraySource
from npu_core.data.feed import Feed
from npu_core.data.images import SUFFIXES, ImageSource, visible_files
from npu_core.data.labels import check_labels, class_indices
from npu_core.data.names import input_columns
from npu_core.data.source import Array, Source, reading
from npu_core.graph import Graph, Tensor
from npu_core.support.errors import InputError

logger = logging.getLogger(__name__)

_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?)\b", re.IGNORECASE)
#: The range of the data is judged on a spread of at most this many samples, and fewer if they are large.
_PROBE_SAMPLES, _PROBE_VALUES = 128, 1 << 21


def open_dataset(path: Path | str, input_scale: float = 1.0) -> "Dataset":
    """Open an .npz, .npy or TFRecord file, or a folder of images or TFRecord shards.

    The stored values, times `input_scale`, are what the float model takes.
    """
    if not (math.isfinite(input_scale) and input_scale > 0):
        raise InputError(f"--input-scale is {input_scale}. Give a number above zero.")
    with reading(Path(path), "data"):
        source = _open_source(Path(path))
    if source.count == 0:
        raise InputError(f"{path} is empty: it holds no samples. Supply real samples, stacked on the first axis.")
    return Dataset(source, np.arange(source.count), float(input_scale))


def _open_source(path: Path) -> Source:
    if not path.exists():
        raise InputError(f"The data set {path} does not exist. Check the path.")
    if path.is_file() and path.suffix.lower() in (".npz", ".npy"):
        return ArraySource(path)
    files = [file for file in (visible_files(path) if path.is_dir() else [path]) if file.is_file()]
    if path.is_dir() and (images := [file for file in files if file.suffix.lower() in SUFFIXES]):
        return ImageSource(path, images)
    if shards := [file for file in files if _RECORD_NAME.search(file.name)]:
        from npu_core.data.tfrecord import RecordSource

        return RecordSource(path, shards)
    raise InputError(
        f"{path} is not a data set that can be read. Give an .npz, .npy or .tfrecord file, or a folder of images "
        "or of .tfrecord files. Pickles are never loaded, as they can run code."
    )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples stay on disk until they are asked for, and always come in file order."""

    source: Source
    indices: NDArray[np.int64]
    input_scale: float = 1.0
    accepts_quantised: bool = True
    #: The inputs that the data is known to suit, shared with its subsets so that each is probed once.
    _suited: set[str] = field(default_factory=set, repr=False)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def path(self) -> Path:
        return self.source.path

    @cached_property
    def targets(self) -> Array | None:
        """The expected answers as they are stored, whatever the task."""
        stored = self.source.targets()
        return None if stored is None else stored[self.indices]

    @cached_property
    def labels(self) -> NDArray[np.int64] | None:
        """A class index for each sample, or None if the data has none."""
        stored = self.source.targets()
        labels = None if stored is None else class_indices(stored, self.path)
        return None if labels is None else labels[self.indices]

    @cached_property
    def digest(self) -> str:
        """SHA-256 of all that decides the samples and labels, and not of where the files are."""
        total = hashlib.sha256(repr((self.input_scale, self.accepts_quantised, self.source.class_names)).encode())
        total.update(self.indices.astype("<i8").tobytes())
        for file in self.source.files:
            with reading(file, "data"), file.open("rb") as stream:
                total.update(bytes(file.relative_to(self.path)) + hashlib.file_digest(stream, "sha256").digest())
        return total.hexdigest()

    def subset(self, limit: int | None) -> "Dataset":
        """At most `limit` samples: a seeded pick from each of `limit` equal stretches, as files are often sorted."""
        if limit is None or limit >= len(self):
            return self
        edges = np.arange(limit + 1) * len(self) // limit
        return replace(self, indices=self.indices[np.random.default_rng(0).integers(edges[:-1], edges[1:])])

    def split(self, count: int) -> tuple["Dataset", "Dataset"]:
        """`subset(count)` and all the other samples."""
        first = self.subset(count)
        return first, replace(self, indices=np.setdiff1d(self.indices, first.indices))

    def as_real_values(self) -> "Dataset":
        """The same data for a model that came as float, for which no stored integer can be a quantised one."""
        return replace(self, accepts_quantised=False)

    def batches(self, inputs: Sequence[Tensor], size: int, limit: int | None = None) -> Iterator[list[Array]]:
        """Yield the samples of `subset(limit)`: for each input, up to `size` of them in its own type and shape."""
        self._check_inputs(inputs)
        feeds = self._feeds(inputs)
        for stored in self.subset(limit)._stored_batches(feeds, size):
            yield [feed.convert(values) for feed, values in zip(feeds, stored, strict=True)]

    def arrays(self, inputs: Sequence[Tensor], limit: int | None = None) -> list[Array]:
        """All of `batches` at once, for a `limit` that fits in memory."""
        return [np.concatenate(parts) for parts in zip(*self.batches(inputs, 64, limit), strict=True)]

    def check(self, graph: Graph) -> None:
        """Raise InputError unless the samples suit the graph's inputs, and the labels its output if it classifies."""
        self._check_inputs(graph.inputs)
        entries = {op.inputs[0]: op.outputs[0] for op in graph.operators if op.kind == "QUANTIZE"}
        inner = [entries.get(tensor, tensor) if tensor.dtype.kind == "f" else tensor for tensor in graph.inputs]
        if inner != list(graph.inputs):  # a float input that is quantised at once has that range all the same
            renamed = [replace(behind, name=outer.name) for behind, outer in zip(inner, graph.inputs, strict=True)]
            self.as_real_values()._check_inputs(renamed)
        shape = graph.outputs[0].shape
        if self.labels is not None and len(graph.outputs) == 1 and math.prod(shape) == max(shape, default=1) > 1:
            check_labels(self.labels, self.source.class_names, math.prod(shape), self.path)

    def _feeds(self, inputs: Sequence[Tensor]) -> list[Feed]:
        return [Feed(self.path, tensor, self.input_scale, self.accepts_quantised) for tensor in inputs]

    def _check_inputs(self, inputs: Sequence[Tensor]) -> None:
        key = repr((self.accepts_quantised, [(t.name, t.shape, t.dtype, t.quantisation) for t in inputs]))
        if key in self._suited:
            return
        feeds, values_per_sample = self._feeds(inputs), sum(math.prod(tensor.shape) for tensor in inputs)
        count = min(_PROBE_SAMPLES, max(4, _PROBE_VALUES // max(values_per_sample, 1)))
        (probe,) = replace(self, indices=np.arange(self.source.count)).subset(count)._stored_batches(feeds, count)
        for feed, stored in zip(feeds, probe, strict=True):
            # Beside other inputs, a constant one is a recurrent state at rest.
            feed.check_range(stored, may_be_constant=len(feeds) > 1)
            if feed.is_ready(stored) and self.input_scale != 1:
                logger.warning("%s is already quantised (%s), so --input-scale is not applied", self.path, stored.dtype)
        self._suited.add(key)

    def _stored_batches(self, feeds: Sequence[Feed], size: int) -> Iterator[list[Array]]:
        columns = input_columns(self.path, self.source.columns, [feed.tensor.name for feed in feeds])
        indices = self.indices.tolist()
        streams = [self.source.read(name, indices, f.tensor.shape) for name, f in zip(columns, feeds, strict=True)]
        for start in range(0, len(self), size):
            count = min(size, len(self) - start)
            batch = [
                np.stack([feed.shaped(next(stream), self.source.count) for _ in range(count)])
                for feed, stream in zip(feeds, streams, strict=True)
            ]
            if start + count == len(self):  # readers verify their checksums as they finish
                for stream in streams:
                    next(stream, None)
            yield batch
