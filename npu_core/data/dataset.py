"""A data set: a choice of samples from a source, and the rules for feeding them to a model."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.data.feed import Feed
from npu_core.data.formats import open_source
from npu_core.data.labels import check_labels, class_indices
from npu_core.data.names import input_columns, is_description
from npu_core.data.options import DataOptions
from npu_core.data.preprocessing import Preprocessing
from npu_core.data.source import Array, Source, reading
from npu_core.graph import Graph, Tensor
from npu_core.support.errors import InputError

#: The range of the data is judged on a spread of at most this many samples, and fewer if they are large.
_PROBE_SAMPLES, _PROBE_VALUES = 128, 1 << 21
LEAST_TO_HOLD_BACK = 8
_MOST_HELD_BACK = 256


def open_dataset(
    path: Path | str, preprocessing: Preprocessing | float = 1.0, options: DataOptions | None = None
) -> "Dataset":
    """Open a data set in any of the formats. A number for `preprocessing` is its scale alone."""
    options = options or DataOptions()
    if not isinstance(preprocessing, Preprocessing):
        preprocessing = Preprocessing(float(preprocessing))
    with reading(Path(path), "data"):
        source = open_source(Path(path), options)
    if source.count == 0:
        raise InputError(f"{path} is empty: it holds no samples. Supply real samples, stacked on the first axis.")
    return Dataset(source, np.arange(source.count), preprocessing, source.class_names or options.class_names)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples stay on disk until they are asked for, and always come in file order."""

    source: Source
    indices: NDArray[np.int64]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    class_names: tuple[str, ...] = ()
    accepts_quantised: bool = True
    #: The inputs that the data is known to suit, shared with its subsets so that each is probed once.
    _suited: set[str] = field(default_factory=set, repr=False)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def annotation(self) -> str | None:
        """Either "boxes" or "masks", if the labels are places in the images."""
        return self.source.annotation

    @property
    def has_labels(self) -> bool:
        return self.annotation is not None or self._stored_targets is not None

    @cached_property
    def _stored_targets(self) -> Array | None:
        stored = self.source.targets()
        if stored is not None and not np.isfinite(stored).all():
            raise InputError(f"The labels of {self.path} contain NaN or infinity. Remove those samples or label them.")
        return stored

    @cached_property
    def targets(self) -> Array | None:
        """The expected answers as they are stored, whatever the task."""
        return None if self._stored_targets is None else self._stored_targets[self.indices]

    @cached_property
    def labels(self) -> NDArray[np.int64] | None:
        """A class index for each sample, or None if the data has none."""
        labels = None if self._stored_targets is None else class_indices(self._stored_targets)
        return None if labels is None else labels[self.indices]

    @cached_property
    def digest(self) -> str:
        """SHA-256 of all that decides the samples and labels, and not of where the files are."""
        scale, more = self.preprocessing.scale, self.source.choices
        more += () if self.preprocessing == Preprocessing(scale) else (self.preprocessing,)
        total = hashlib.sha256(repr((scale, self.accepts_quantised, self.source.class_names, *more)).encode())
        total.update(self.indices.astype("<i8").tobytes())
        for file in self.source.files:
            with reading(file, "data"), file.open("rb") as stream:
                total.update(self.source.identity(file) + hashlib.file_digest(stream, "sha256").digest())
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

    def hold_back(self) -> tuple["Dataset", "Dataset"]:
        """The samples that may shape a model, and the rest, on which it is then checked. A tiny set has no rest."""
        if len(self) < LEAST_TO_HOLD_BACK:
            return self, replace(self, indices=self.indices[:0])
        held_back, used = self.split(min(max(len(self) // 4, LEAST_TO_HOLD_BACK), len(self) // 2, _MOST_HELD_BACK))
        return used, held_back

    def without(self, other: "Dataset", inputs: Sequence[Tensor]) -> "Dataset":
        """The samples that `other` does not have."""
        is_shared = np.isin(self.fingerprints(inputs), other.fingerprints(inputs))
        return replace(self, indices=self.indices[~is_shared]) if is_shared.any() else self

    def fingerprints(self, inputs: Sequence[Tensor]) -> NDArray[np.uint64]:
        """A hash of each sample as the model is fed it, whichever file holds it."""
        samples = (sample for batch in self.batches(inputs, 64) for sample in zip(*batch, strict=True))
        digests = (hashlib.blake2b(b"".join(x.tobytes() for x in each), digest_size=8).digest() for each in samples)
        return np.frombuffer(b"".join(digests), np.uint64)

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

    def truths(self, tensor: Tensor, size: int) -> Iterator[Any]:
        """Yield the labels of each of `batches`: targets as stored, or masks or `Boxes` as they lie on `tensor`."""
        if self.annotation is None:
            targets = self.targets
            yield from (None if targets is None else targets[at : at + size] for at in range(0, len(self), size))
            return
        each = self.source.annotations(self.indices.tolist(), tensor.shape, self.preprocessing.resize)
        while batch := list(islice(each, size)):
            yield np.stack(batch) if self.annotation == "masks" else batch

    def check(self, graph: Graph) -> None:
        """Raise InputError unless the samples suit the graph's inputs, and the labels its output if it classifies."""
        self.check_inputs(graph)
        shape = graph.outputs[0].shape
        is_autoencoder = graph.outputs[0].size == graph.inputs[0].size
        if len(graph.outputs) == 1 and math.prod(shape) == max(shape, default=1) > 1 and not is_autoencoder:
            self.check_classes(math.prod(shape))

    def check_classes(self, classes: int) -> None:
        if self.labels is not None:
            check_labels(self.labels, self.class_names, classes, self.path)

    def check_nothing_unread(self, graph: Graph) -> None:
        """Raise InputError if the data set has no labels, but holds something that may be meant as labels."""
        if self.has_labels:
            return
        if self.source.unread_labels:
            raise InputError(self.source.unread_labels)
        fed = input_columns(self.path, self.source.columns, [tensor.name for tensor in graph.inputs])
        spare = [name for name in self.source.columns if name not in fed and not is_description(name)]
        if spare := list(filter(self.source.is_per_sample, spare)):
            raise InputError(
                f"{self.path} also holds {', '.join(spare)}, which the model does not take. If that is the labels, "
                "name it y or give it with --label-columns. If not, remove it."
            )

    def check_inputs(self, graph: Graph) -> None:
        self._check_inputs(graph.inputs)
        entries = {op.inputs[0]: op.outputs[0] for op in graph.operators if op.kind == "QUANTIZE"}
        inner = [entries.get(tensor, tensor) if tensor.dtype.kind == "f" else tensor for tensor in graph.inputs]
        if inner != list(graph.inputs):  # a float input that is quantised at once has that range all the same
            renamed = [replace(behind, name=outer.name) for behind, outer in zip(inner, graph.inputs, strict=True)]
            self.as_real_values()._check_inputs(renamed)

    def _feeds(self, inputs: Sequence[Tensor]) -> list[Feed]:
        if len(inputs) > 1 and self.preprocessing.normalises:
            raise InputError(
                f"The model has {len(inputs)} inputs, so it is not clear which --input-mean and --input-std are for. "
                "Apply them before you save the samples."
            )
        return [Feed(self.path, tensor, self.preprocessing, self.accepts_quantised) for tensor in inputs]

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
        self._suited.add(key)

    def _stored_batches(self, feeds: Sequence[Feed], size: int) -> Iterator[list[Array]]:
        columns = input_columns(self.path, self.source.columns, [feed.tensor.name for feed in feeds])
        indices, resize = self.indices.tolist(), self.preprocessing.resize
        streams = [self.source.read(c, indices, f.tensor.shape, resize) for c, f in zip(columns, feeds, strict=True)]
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
