"""What the float model does on the calibration data, gathered in streamed passes."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_core.data import Dataset
from npu_core.graph import Array, Graph, Model, Tensor, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.quantise.gates import gate_floors
from npu_core.quantise.kernels import is_real
from npu_core.support.errors import InputError
from npu_core.support.limits import jobs
from npu_core.support.threads import in_parallel

logger = logging.getLogger(__name__)

#: Ranges settle within a few hundred samples; large inputs get there with fewer.
_MOST_SAMPLES, _LEAST_SAMPLES, _ENOUGH_VALUES = 512, 128, 1 << 24
_BATCH_BYTES = 64 << 20
_ROWS_END_TO_END = 960
#: A logit this far below the largest of its row, and the logarithm of their number further, has no share to speak of.
_SOFTMAX_REACH = 7.0


@dataclass(frozen=True)
class Observations:
    """Statistics of each float activation."""

    lows: dict[Tensor, Array]
    """The least value in each sample."""
    highs: dict[Tensor, Array]
    """The greatest value in each sample."""
    means: dict[Tensor, Array]
    """The mean of each channel, which is an index along the last axis."""


def calibration_subset(calibration: Dataset, inputs: Sequence[Tensor]) -> Dataset:
    enough = _ENOUGH_VALUES // max(sum(tensor.size for tensor in inputs), 1)
    return calibration.subset(min(_MOST_SAMPLES, max(_LEAST_SAMPLES, enough)))


def one_by_one(samples: Dataset, inputs: Sequence[Tensor]) -> Iterator[list[Array]]:
    for batch in samples.batches(inputs, 32):
        yield from map(list, zip(*batch, strict=True))


def with_outputs(model: Model, outputs: Sequence[Tensor]) -> Model:
    """A view of the model that gives these tensors. It shares the model's operators."""
    return Model([replace(model.graph, outputs=list(outputs)), *model.subgraphs[1:]])


def float_runner(model: Model) -> ReferenceRunner:
    return ReferenceRunner(write_model(model), optimised=True, delegated=True)


def activations(model: Model, wanted: Sequence[Tensor], samples: Dataset) -> Iterator[dict[Tensor, Array]]:
    """The values of the wanted tensors of a float model, a few samples at a time."""
    wanted = list(dict.fromkeys(wanted))
    data = write_model(with_outputs(model, wanted))
    size = int(np.clip(_BATCH_BYTES // max(sum(tensor.nbytes for tensor in wanted), 1), 1, 64))

    def run(batch: list[Array]) -> dict[Tensor, Array]:
        return dict(zip(wanted, ReferenceRunner(data, optimised=True, delegated=True).run(batch), strict=True))

    return in_parallel(run, samples.batches(model.graph.inputs, size), ahead=jobs())


def visible_activations(model: Model, wanted: Sequence[Tensor], samples: Dataset) -> Iterator[dict[Tensor, Array]]:
    """`activations`, with the values that close a gate or get no share of a softmax raised to where that begins."""
    graph, floors = model.graph, gate_floors(model.graph)
    readers, edges = graph.consumers(), {*graph.inputs, *graph.outputs}
    reaches = {
        x: (_SOFTMAX_REACH + math.log(x.shape[-1])) / op.options.beta
        for op in graph.operators
        if op.kind == "SOFTMAX" and readers[x := op.inputs[0]] == [op] and x not in edges and op.options.beta > 0
    }
    for values in activations(model, wanted, samples):
        for tensor in floors.keys() & values:
            values[tensor] = np.maximum(values[tensor], floors[tensor])
        for tensor in reaches.keys() & values:
            values[tensor] = np.maximum(values[tensor], values[tensor].max(axis=-1, keepdims=True) - reaches[tensor])
        yield values


def channels_last(tensor: Tensor, values: Array) -> Array:
    """A batch of a tensor's values as [rows, channels]."""
    return values.reshape(-1, tensor.shape[-1] if tensor.shape else 1)


def reduce_rows(operation: np.ufunc, rows: Array) -> Array:
    """One value for each channel of [rows, channels]. NumPy is slow along short rows, so many are laid end to end."""
    count = math.gcd(len(rows), _ROWS_END_TO_END)
    parts = operation.reduce(rows.reshape(-1, count * rows.shape[1])).astype(float)
    return np.asarray(operation.reduce(parts.reshape(count, -1)))


def observe(model: Model, samples: Dataset) -> Observations:
    graph = model.graph
    computed = [*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs)]
    tensors = [tensor for tensor in computed if is_real(tensor) and tensor.size]
    lows, highs, sums, done = [], [], [], 0
    for values in visible_activations(model, tensors, samples):
        count = len(values[tensors[0]])
        flat = [values[tensor].reshape(count, -1) for tensor in tensors]
        lows.append([each.min(axis=1) for each in flat])
        highs.append([each.max(axis=1) for each in flat])
        rows = [channels_last(tensor, values[tensor]) for tensor in tensors]
        sums.append([reduce_rows(np.add, each) * (count / len(each)) for each in rows])
        if (done + count) // 128 > done // 128:
            logger.info("Calibrated on %d of %d samples", done + count, len(samples))
        done += count
    observations = Observations(
        dict(zip(tensors, np.concatenate(lows, axis=1), strict=True)),
        dict(zip(tensors, np.concatenate(highs, axis=1), strict=True)),
        {tensor: np.sum(parts, axis=0) / done for tensor, *parts in zip(tensors, *sums, strict=True)},
    )
    _check(observations, graph, samples)
    return observations


def _check(seen: Observations, graph: Graph, samples: Dataset) -> None:
    if all(tensor in seen.lows and seen.lows[tensor].min() == seen.highs[tensor].max() for tensor in graph.inputs):
        raise InputError(f"Every value of {samples.path} is the same, so it shows no ranges. Supply real samples.")
    for tensor in seen.lows:
        if not np.isfinite([seen.lows[tensor], seen.highs[tensor]]).all():
            raise InputError(
                f"On {samples.path}, the float model computes NaN or infinity at {tensor.name}. "
                "Check the preprocessing and --input-scale."
            )
